// What a simulated kernel and the simulator say to each other. Every kernel is compiled with it, so it
// includes nothing.
#pragma once

namespace nnpass::simulator {

/// In the order of ptx.cuh's Element.
enum class MatrixElement { f16, bf16, tf32, i8, u8 };

/// The GPU, as the running thread sees it. The functions mean what those of ptx.cuh and ptx_hopper.cuh do.
class Machine {
 public:
  /// The compiler calls this before each load and store.
  virtual void access(const void* pointer, unsigned long bytes, bool is_write) = 0;
  virtual void report_misaligned(const char* file, unsigned line) = 0;

  virtual float f16_to_float(unsigned short bits) = 0;
  virtual unsigned short float_to_f16(float value) = 0;
  virtual unsigned short float_to_bf16(float value) = 0;

  virtual void wait_for_previous_kernel() = 0;
  virtual void sync_warp() = 0;
  virtual unsigned long long shuffle(unsigned long long value, int from_lane) = 0;
  virtual void sync_block() = 0;
  virtual void named_barrier_sync(int number, int threads) = 0;

  virtual void* dynamic_shared() = 0;
  /// `declaration` tells one `__shared__` variable from another.
  virtual void* static_shared(const void* declaration, unsigned bytes, unsigned alignment) = 0;
  virtual unsigned shared_address(const void* pointer) = 0;

  virtual void copy_async(unsigned address, const void* from, int bytes) = 0;
  virtual void commit_copies() = 0;
  virtual void wait_for_copies(int pending) = 0;

  virtual void load_matrices(unsigned* to, unsigned address) = 0;
  virtual void mma(MatrixElement element, void* sum, const unsigned* a, unsigned b0, unsigned b1) = 0;

  virtual int cluster_rank() = 0;
  virtual void cluster_arrive() = 0;
  virtual void cluster_wait() = 0;
  virtual void store_distributed_shared(int rank, unsigned address, const void* from, unsigned barrier) = 0;

  virtual void fence_async_proxy() = 0;
  virtual void barrier_init(unsigned barrier, int arrivals) = 0;
  virtual void barrier_arrive(unsigned barrier, int expected_bytes) = 0;
  virtual void barrier_arrive_after_copies(unsigned barrier) = 0;
  virtual void barrier_wait(unsigned barrier, int parity) = 0;
  virtual void copy_bulk(unsigned address, const void* from, int bytes, unsigned barrier) = 0;

  virtual void wgmma_begin() = 0;
  virtual void wgmma(MatrixElement element, int columns, void* sum, unsigned long long a,
                     unsigned long long b) = 0;
  virtual void wgmma_commit() = 0;
  virtual void wgmma_wait(int pending) = 0;

 protected:
  ~Machine() = default;
};

struct Triple {
  unsigned x, y, z;
};

/// One in each compiled library. The simulator fills it in before it lets a thread run.
struct Registers {
  Machine* machine;
  Triple thread, block, block_size, grid_size;
  int lane;
};

/// What a compiled library exports for each kernel.
struct EntryPoint {
  /// Each parameter lies at the start of its 8 bytes.
  void (*call)(const unsigned long long* parameters);
  /// For each parameter, 'p' for a pointer or else the digit of its size.
  const char* signature;
  Registers* registers;
  /// The library's own memory, which holds its constants.
  const char* image_begin;
  const char* image_end;
};

}  // namespace nnpass::simulator
