#pragma once

#include <exception>
#include <string>
#include <vector>

#include "cuda/simulator/run_queue.h"
#include "cuda/simulator/state.h"

namespace nnpass::simulator {

/// The blocks that run together: one, unless the kernel has clusters. One cluster runs at a time.
///
/// Whatever is asynchronous happens as late as the kernel's waits allow, so that a missing wait gives a
/// wrong result. What a GPU would refuse, or hang on, is an Error.
class Cluster final : public Machine {
 public:
  Cluster(const Launch& launch, Triple first_block, bool highest_first);
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  ~Cluster() = default;

  void run();

 private:
  // cluster.cpp: taking turns.
  static void thread_main();
  void resume(Thread& thread);
  void exit_thread();
  void suspend_in(const char* instruction, int barrier = -1);
  void wake(std::vector<Thread*>& waiting);
  std::string describe_deadlock() const;

  // memory.cpp
  void access(const void* pointer, unsigned long bytes, bool is_write) override;
  void check_global(const char* user, const void* pointer, size_t bytes, bool is_write) const;
  void report_misaligned(const char* file, unsigned line) override;
  void wait_for_previous_kernel() override;
  void* dynamic_shared() override;
  void* static_shared(const void* declaration, unsigned bytes, unsigned alignment) override;
  unsigned shared_address(const void* pointer) override;
  void store_distributed_shared(int rank, unsigned address, const void* from, unsigned barrier) override;
  void fence_async_proxy() override;

  // barriers.cpp
  /// Waits for the warp's other lanes, and has `execute` called once for all.
  void gather(const char* instruction, void* operands, void (Cluster::*execute)(Warp&));
  void release_if_complete(Warp& warp);
  void sync_warp() override;
  unsigned long long shuffle(unsigned long long value, int from_lane) override;
  void execute_shuffle(Warp& warp);
  void sync_block() override;
  void named_barrier_sync(int number, int threads) override;
  void sync_on(int number, int threads);
  void release_if_complete(Block& block, NamedBarrier& barrier);
  int cluster_rank() override;
  void cluster_arrive() override;
  void cluster_wait() override;
  void release_cluster_if_complete();

  // copies.cpp
  void copy_async(unsigned address, const void* from, int bytes) override;
  void commit_copies() override;
  void wait_for_copies(int pending) override;
  void land_copies(Thread& thread, size_t end) const;
  void copy_bulk(unsigned address, const void* from, int bytes, unsigned barrier) override;
  void barrier_init(unsigned barrier, int arrivals) override;
  void barrier_arrive(unsigned barrier, int expected_bytes) override;
  void barrier_arrive_after_copies(unsigned barrier) override;
  void barrier_wait(unsigned barrier, int parity) override;
  MemoryBarrier& memory_barrier(unsigned address) const;
  void advance(MemoryBarrier& barrier, int arrivals, int bytes);
  /// Lands one thing in flight that a thread is waiting for, if there is any.
  bool land_awaited_event();

  // matrices.cpp
  float f16_to_float(unsigned short bits) override;
  unsigned short float_to_f16(float value) override;
  unsigned short float_to_bf16(float value) override;
  void load_matrices(unsigned* to, unsigned address) override;
  void execute_load_matrices(Warp& warp);
  void mma(MatrixElement element, void* sum, const unsigned* a, unsigned b0, unsigned b1) override;
  void execute_mma(Warp& warp);
  void wgmma_begin() override;
  void wgmma(MatrixElement element, int columns, void* sum, unsigned long long a,
             unsigned long long b) override;
  void execute_wgmma(Warp& warp);
  void wgmma_commit() override;
  void execute_wgmma_commit(Warp& warp);
  void wgmma_wait(int pending) override;
  void execute_wgmma_wait(Warp& warp);

  const Launch& launch_;
  std::vector<Block> blocks_;
  std::vector<Thread> threads_;
  RunQueue queue_;
  Thread* thread_ = nullptr;
  std::exception_ptr failure_;
  int live_ = 0;
  /// Counts proxy fences.
  uint32_t time_ = 1;

  int cluster_phase_ = 0;
  /// Of threads that have not exited.
  int cluster_arrivals_ = 0;
  std::vector<Thread*> cluster_waiting_;
};

}  // namespace nnpass::simulator
