#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "devices/d3d12/pipelines.h"
#include "devices/d3d12/queue.h"
#include "devices/d3d12/resources.h"
#include "runtime/device.h"

namespace nnpass::devices::d3d12 {

class Device final : public runtime::Device {
 public:
  explicit Device(Handles handles, Trials trials = Trials::run);

  const Target& target() const override { return context_.summary.target; }
  const Target& loadable_target() const override { return context_.loadable_target; }
  std::string name() const override { return context_.summary.name; }
  std::string compiler() const override { return context_.summary.compiler; }
  std::unique_ptr<runtime::Allocation> allocate(int64_t bytes) override;
  std::unique_ptr<runtime::MappedAllocation> allocate_mapped(int64_t bytes) override;
  runtime::Location location_of(const runtime::Region& memory) const override;
  void upload(const runtime::Region& to, std::span<const std::byte> from) override;
  void download(const runtime::Region& from, std::span<std::byte> to) override;
  void check_binding(const plan::Port* port, bool is_output, const runtime::Region& memory) const override;
  std::unique_ptr<runtime::Executable> load(std::shared_ptr<const plan::Program> program) override;

  /// Gives the application's buffer or texture a Region, and holds a reference, as long as the result lives.
  std::unique_ptr<runtime::Allocation> wrap(const Resource& resource, int64_t offset, int64_t bytes);

  const Context& context() const { return context_; }
  Queue& queue() { return queue_; }
  const Resources& resources() const { return resources_; }
  /// What is bound in place of an empty tensor.
  ID3D12Resource* placeholder() const { return placeholder_.get(); }

 private:
  /// Call it with `staging_mutex_` held.
  const HostBuffer& staging(D3D12_HEAP_TYPE heap, size_t bytes);

  Context context_;
  Resources resources_;
  Pipelines pipelines_;
  Com<ID3D12Resource> placeholder_;
  std::mutex staging_mutex_;
  std::unique_ptr<HostBuffer> upload_staging_;
  std::unique_ptr<HostBuffer> download_staging_;
  Queue queue_;
};

}  // namespace nnpass::devices::d3d12
