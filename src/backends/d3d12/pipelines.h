#pragma once

#include <mutex>

#include "backends/d3d12/context.h"
#include "backends/shared/pipeline_pool.h"
#include "runtime/disk_cache.h"

namespace nnpass::backends::d3d12 {

/// Its root parameters are a view for each binding, and then the scalars and the first group as constants.
struct Pipeline {
  Com<ID3D12RootSignature> signature;
  Com<ID3D12PipelineState> state;
};

/// Compiles HLSL, and keeps the bytecode on disk. Threads may share it.
class Shaders {
 public:
  /// The source may be bytecode already.
  Bytes bytecode_of(const plan::Code& code);
  /// Puts bytecode in the place of each step's source. It needs no device.
  void precompile(plan::Program& program);

 private:
  runtime::DiskCache disk_ = runtime::DiskCache::from_environment();
  std::mutex version_mutex_;
  std::string compiler_version_;
};

/// Shares pipeline states between programs. Threads may share it.
class Pipelines {
 public:
  explicit Pipelines(const Context& context) : context_(context) {}

  /// One for each step. Throws a runtime::StepError for a step that the device cannot take.
  std::vector<std::shared_ptr<const Pipeline>> load(const plan::Program& program);

 private:
  Pipeline create(const plan::Step& step);

  const Context& context_;
  Shaders shaders_;
  shared::PipelinePool<Pipeline> pool_;
};

}  // namespace nnpass::backends::d3d12
