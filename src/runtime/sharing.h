// What a back end implements in order to share memory, textures and fences with other APIs.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/os_handle.h"
#include "runtime/device.h"
#include "target/texture_format.h"

namespace nnpass::runtime {

/// Either is all zeros if the API does not tell it.
struct GpuIdentity {
  std::array<uint8_t, 16> uuid = {};
  std::array<uint8_t, 8> luid = {};

  bool is_known() const { return *this != GpuIdentity(); }
  /// False only if both are known, and not known to be the same.
  bool may_be(const GpuIdentity& other) const;
  /// "LUID 0a1b..., UUID 2c3d..."
  std::string text() const;
  bool operator==(const GpuIdentity&) const = default;
};

/// A texture of one mip, layer and sample.
struct Picture {
  const TextureFormat* format = nullptr;
  int64_t width = 0;
  int64_t height = 0;

  int64_t row_bytes() const { return width * format->elements * byte_size(format->type); }
  bool operator==(const Picture&) const = default;
};

/// Memory, a texture or a fence, on its way from one API to another.
struct External {
  enum class Kind : uint8_t { opaque = 1, d3d11, d3d12 };

  Kind kind = Kind::opaque;
  OsHandle handle;
  GpuIdentity gpu;
  int64_t bytes = 0;  ///< Of the whole allocation.
  int64_t offset = 0;
  bool is_dedicated = false;
  Picture picture;
  uint32_t vulkan_usage = 0;
};

/// Destroying it waits for work that still uses it.
class SharedFence {
 public:
  virtual ~SharedFence() = default;
};

struct FenceValue {
  const SharedFence* fence = nullptr;
  uint64_t value = 0;
};

/// One end of a copy.
struct Rows {
  Region memory;
  int64_t pitch = 0;  ///< In bytes. Zero for a texture.

  bool is_texture() const { return pitch == 0; }
};

/// At most one end is a texture, and then the other's pitch is a multiple of Sharing::row_alignment.
struct RowCopy {
  Rows from;
  Rows to;
  int64_t row_bytes = 0;
  int64_t height = 0;
};

/// Its parts happen in this order, after all earlier work of the queue or stream and before all later.
struct Submission {
  std::vector<FenceValue> waits;
  std::vector<Region> taken;  ///< Shared memory and textures that the other API is done with.
  std::vector<RowCopy> copies;
  std::vector<Region> given;  ///< Those that the other API uses next.
  std::vector<FenceValue> signals;
};

/// A view of a device, which must outlive it and all that it makes. What the driver cannot do throws an Error
/// that says what is missing.
class Sharing {
 public:
  /// OpenGL has only binary fences, whose signals and waits alternate and have no values.
  enum class FenceKind : uint8_t { counter, binary };

  virtual ~Sharing() = default;

  virtual GpuIdentity identity() const = 0;
  virtual int64_t row_alignment() const { return 1; }

  virtual std::unique_ptr<Allocation> import_memory(External external, int64_t bytes) = 0;
  /// The Region of a texture serves only in a Submission.
  virtual std::unique_ptr<Allocation> import_texture(External external) = 0;
  virtual std::unique_ptr<SharedFence> import_fence(External external) = 0;

  /// Each makes a new object, which the other API uses first, and describes it in `external`.
  virtual std::unique_ptr<Allocation> export_memory(int64_t bytes, External& external) = 0;
  virtual std::unique_ptr<Allocation> export_texture(const Picture& picture, External& external) = 0;
  virtual std::unique_ptr<SharedFence> export_fence(FenceKind kind, External& external) = 0;

  /// Of a texture that the application wrapped. Throws an Error with the fix, unless it can be copied that
  /// way.
  virtual Picture picture_of(const Region& texture, bool is_read, bool is_written) const = 0;

  virtual std::unique_ptr<Completion> submit(const Submission& submission) = 0;
};

/// Throws an Error that names both, if `what` is on another GPU than the device.
void require_same_gpu(const GpuIdentity& its, std::string_view what, const GpuIdentity& devices,
                      std::string_view device_name);

/// Throws an Error with the rule and the fix, unless a texture like that can be shared.
void require_shareable(const Picture& picture, int64_t mips = 1, int64_t layers = 1, int64_t samples = 1);

}  // namespace nnpass::runtime
