#pragma once

#include <mutex>

#include "devices/common/pipeline_pool.h"
#include "devices/d3d12/context.h"
#include "runtime/disk_cache.h"

namespace nnpass::devices::d3d12 {

/// How a shader is given its buffers.
enum class Views : uint8_t {
  in_root,   ///< A root descriptor each. They need no heap, and are fixed when the dispatch is recorded.
  in_table,  ///< One descriptor table, whose descriptors may change until the commands are submitted.
};

/// Its root parameters are the views, and then the scalars and the first group as constants.
struct Pipeline {
  Com<ID3D12RootSignature> signature;
  Com<ID3D12PipelineState> state;
  /// For a table, each view's StructureByteStride: 0 for a raw buffer, or one that the shader does not use.
  std::vector<UINT> strides;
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
  std::string fxc_version_;
  std::string dxc_version_;
};

/// Shares pipeline states between programs. Threads may share it.
class Pipelines {
 public:
  explicit Pipelines(const Context& context, Views views = Views::in_root)
      : context_(context), views_(views) {}

  /// One for each step. Throws a runtime::StepError for a step that the device cannot take.
  std::vector<std::shared_ptr<const Pipeline>> load(const plan::Program& program);

 private:
  Pipeline create(const plan::Step& step);

  const Context& context_;
  Views views_;
  Shaders shaders_;
  devices::PipelinePool<Pipeline> pool_;
};

}  // namespace nnpass::devices::d3d12
