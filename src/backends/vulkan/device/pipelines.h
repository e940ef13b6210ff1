#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "backends/vulkan/device/context.h"
#include "plan/program.h"
#include "runtime/disk_cache.h"

namespace nnpass::backends::vulkan {

struct Pipeline {
  uint32_t bindings = 0;
  Owned<VkDescriptorSetLayout> set_layout;
  Owned<VkPipelineLayout> layout;
  Owned<VkPipeline> pipeline;
};

/// Compiles each shader once for as long as some program uses it, and keeps the driver's result on disk.
/// Threads may share it.
class Pipelines {
 public:
  explicit Pipelines(const Context& context) : context_(context) {}

  /// One for each step. Throws a runtime::StepError for a step that the device cannot take.
  std::vector<std::shared_ptr<const Pipeline>> load(const plan::Program& program);

 private:
  std::shared_ptr<const Pipeline> find_or_create(const plan::Step& step, const std::string& key);
  Pipeline create(const plan::Step& step, const std::string& key);
  Owned<VkPipeline> compile(const plan::Dispatch& dispatch, VkPipelineLayout layout, const std::string& key);

  const Context& context_;
  runtime::DiskCache disk_ = runtime::DiskCache::from_environment();
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const Pipeline>> known_;
};

const plan::Dispatch& dispatch_of(const plan::Step& step);
int bindings_of(const plan::Step& step, size_t buffer);
/// "conv1, relu1 (shared.matrix_product)"
std::string label_of(const plan::Step& step);

}  // namespace nnpass::backends::vulkan
