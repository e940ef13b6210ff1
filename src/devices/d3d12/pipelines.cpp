#include "devices/d3d12/pipelines.h"

#include <algorithm>

#include "base/integers.h"
#include "devices/common/compile_steps.h"
#include "devices/common/dxc.h"
#include "devices/d3d12/bytecode.h"

namespace nnpass::devices::d3d12 {
namespace {

/// The scalars and the first group, in the whole registers that a shader declares.
UINT count_constants(const plan::Dispatch& dispatch) {
  return static_cast<UINT>(round_up(std::ssize(dispatch.scalars) + 1, 4));
}

void check_limits(const plan::Step& step) {
  const plan::Dispatch& dispatch = devices::dispatch_of(step);
  const size_t buffers = devices::count_bindings(step);
  if (2 * buffers + count_constants(dispatch) > D3D12_MAX_ROOT_COST) {
    fail(Fault::unsupported, "its {} buffers and {} sizes do not fit in a root signature", buffers,
         dispatch.scalars.size());
  }
  for (const ir::Expr& extent : dispatch.grid) {
    if (extent.bounds().max > 65535)
      fail(Fault::unsupported, "it needs {} workgroups, and the device allows 65535", extent.bounds().max);
  }
}

Com<ID3D12RootSignature> create_signature(const Context& context, const plan::Step& step, Views views) {
  const D3D12_DESCRIPTOR_RANGE all = {D3D12_DESCRIPTOR_RANGE_TYPE_UAV, devices::count_bindings(step)};
  std::vector<D3D12_ROOT_PARAMETER> parameters;
  if (views == Views::in_table) {
    parameters.push_back({D3D12_ROOT_PARAMETER_TYPE_DESCRIPTOR_TABLE});
    parameters.back().DescriptorTable = {1, &all};
  } else {
    parameters.resize(all.NumDescriptors, {D3D12_ROOT_PARAMETER_TYPE_UAV});
    for (UINT i = 0; i < parameters.size(); ++i) parameters[i].Descriptor = {i, 0};
  }
  parameters.push_back({D3D12_ROOT_PARAMETER_TYPE_32BIT_CONSTANTS});
  parameters.back().Constants = {0, 0, count_constants(devices::dispatch_of(step))};
  const Com<ID3DBlob> blob = serialize({static_cast<UINT>(parameters.size()), parameters.data()});
  return context.create<ID3D12RootSignature>("make a root signature", &ID3D12Device::CreateRootSignature, 0,
                                             blob->GetBufferPointer(), blob->GetBufferSize());
}

bool is_bytecode(const plan::Code& code) { return code.source.starts_with("DXBC"); }

}  // namespace

std::vector<std::shared_ptr<const Pipeline>> Pipelines::load(const plan::Program& program) {
  const auto needs_fxc = [](const plan::Step& step) {
    const plan::Code& code = devices::dispatch_of(step).code;
    return !is_bytecode(code) && !needs_dxc(code);
  };
  if (std::ranges::any_of(program.steps, needs_fxc)) require_compiler();
  require_dxc_for(program);
  return pool_.load(program, check_limits,
                    [this](const plan::Step& step, const std::string&) { return create(step); });
}

Pipeline Pipelines::create(const plan::Step& step) {
  const plan::Dispatch& dispatch = devices::dispatch_of(step);
  const Bytes bytecode = shaders_.bytecode_of(dispatch.code);
  Pipeline made = {create_signature(context_, step, views_)};
  if (views_ == Views::in_table) {
    made.strides.assign(dispatch.strides.begin(), dispatch.strides.end());
    if (made.strides.empty()) made.strides = view_strides(bytecode.span(), devices::count_bindings(step));
  }
  const D3D12_COMPUTE_PIPELINE_STATE_DESC desc = {made.signature.get(), {bytecode.data(), bytecode.size()}};
  made.state =
      context_.create<ID3D12PipelineState>("load a shader", &ID3D12Device::CreateComputePipelineState, &desc);
  set_name(made.state.get(), devices::label_of(step));
  return made;
}

void Shaders::precompile(plan::Program& program) {
  devices::precompile(program, check_limits, [this](const plan::Dispatch& dispatch) {
    const Bytes bytecode = bytecode_of(dispatch.code);
    return std::string(bytecode.as<char>().data(), bytecode.size());
  });
}

Bytes Shaders::bytecode_of(const plan::Code& code) {
  if (is_bytecode(code)) return Bytes::of<char>(code.source);
  const bool is_for_dxc = needs_dxc(code);
  std::unique_lock lock(version_mutex_);
  std::string& version = is_for_dxc ? dxc_version_ : fxc_version_;
  if (version.empty()) version = is_for_dxc ? dxc_version() : compiler_version();
  const std::string key = fmt::format("d3d12 {} {} {}", version, code.entry, digest(code.source));
  lock.unlock();
  if (auto saved = disk_.find(key)) return *saved;
  Bytes bytecode = is_for_dxc ? compile_with_dxc(code, DxcOutput::dxil) : compile_hlsl(code);
  disk_.store(key, bytecode.span());
  return bytecode;
}

}  // namespace nnpass::devices::d3d12
