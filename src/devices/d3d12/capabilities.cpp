#include "devices/d3d12/capabilities.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "devices/common/vendor.h"
#include "target/profile_catalog.h"
#include "target/profile_format.h"

namespace nnpass::devices::d3d12 {
namespace {

template <class Data>
bool ask(ID3D12Device* device, UINT feature, Data& data) {
  return SUCCEEDED(device->CheckFeatureSupport(static_cast<D3D12_FEATURE>(feature), &data, sizeof(data)));
}

int highest_shader_model(ID3D12Device* device) {
  // A run time refuses to be asked about a model that it does not know.
  for (int minor = kModelWithMatrices % 100; minor >= 0; --minor) {
    UINT highest = 0x60 + minor;
    if (ask(device, D3D12_FEATURE_SHADER_MODEL, highest))
      return static_cast<int>(highest / 16 * 100 + highest % 16);
  }
  return kModelOfFxc;
}

int certain_wave_size(ID3D12Device* device, int shader_model, uint32_t vendor) {
  D3D12_FEATURE_DATA_D3D12_OPTIONS1 waves = {};
  if (!ask(device, D3D12_FEATURE_D3D12_OPTIONS1, waves) || waves.WaveOps == 0 || waves.WaveLaneCountMin == 0)
    return 1;
  const UINT least = waves.WaveLaneCountMin;
  const UINT most = std::max(least, waves.WaveLaneCountMax);
  if (shader_model >= kModelWithWaveSizes) return static_cast<int>(std::clamp(32U, least, most));
  // Intel's compiler picks a size for each kernel, so no trial can vouch for the others.
  return least == most && vendor_name(vendor) != "intel" ? static_cast<int>(least) : 1;
}

/// D3D12_FEATURE_DATA_LINEAR_ALGEBRA_MATRIX_OPERATION_SUPPORT for a wave's product, which no header has yet.
struct ProductQuery {
  static constexpr UINT kFeature = 78;
  enum Type : UINT { kInt32 = 4, kFloat16 = 7, kFloat32 = 8, kInt8 = 18 };
  /// With no flag for emulation.
  static constexpr UINT kNative = 1;

  UINT operation = 1;
  UINT wave_size = 0;
  std::array<Type, 3> left_right_and_sums = {};
  std::array<UINT, 3> rows_depth_and_columns = {};
  UINT support = 0;
  /// The questions about other operations are longer.
  std::array<UINT, 3> rest_of_union = {};
};

/// A device takes any multiple of its own shapes, so one shape serves all.
Target::MatrixTile usual_tile(DataType type) { return {16, 16, type == DataType::i8 ? 32 : 16, type}; }

Target::MatrixTile reported_tile(ID3D12Device* device, int wave_size, DataType type) {
  const Target::MatrixTile tile = usual_tile(type);
  const bool is_int8 = type == DataType::i8;
  const ProductQuery::Type factor = is_int8 ? ProductQuery::kInt8 : ProductQuery::kFloat16;
  ProductQuery query = {
      .wave_size = static_cast<UINT>(wave_size),
      .left_right_and_sums = {factor, factor, is_int8 ? ProductQuery::kInt32 : ProductQuery::kFloat32},
      .rows_depth_and_columns = {static_cast<UINT>(tile.rows), static_cast<UINT>(tile.depth),
                                 static_cast<UINT>(tile.columns)}};
  // The kernels give each row of a tile a thread.
  const bool is_usable = wave_size >= tile.rows && ask(device, ProductQuery::kFeature, query) &&
                         query.support == ProductQuery::kNative;
  return is_usable ? tile : Target::MatrixTile{.type = type};
}

}  // namespace

Capabilities capabilities_of(ID3D12Device* device, const Adapter& adapter) {
  Capabilities found = {highest_shader_model(device)};
  if (found.shader_model < kModelWithWaves) return found;
  found.wave_size = certain_wave_size(device, found.shader_model, adapter.vendor);
  D3D12_FEATURE_DATA_D3D12_OPTIONS4 options = {};
  found.has_16bit_types = found.shader_model >= kModelWith16Bits &&
                          ask(device, D3D12_FEATURE_D3D12_OPTIONS4, options) &&
                          options.Native16BitShaderOpsSupported != 0;
  if (found.shader_model < kModelWithMatrices || !found.has_16bit_types) return found;
  found.matrix_tile = reported_tile(device, found.wave_size, DataType::f16);
  found.byte_tile = reported_tile(device, found.wave_size, DataType::i8);
  return found;
}

Target target_of(const Adapter& adapter, const Capabilities& capabilities) {
  const bool has_matrices = capabilities.matrix_tile.rows != 0 || capabilities.byte_tile.rows != 0;
  int model = kModelOfFxc;
  for (const int next : {kModelWithWaves, kModelWith16Bits, kModelWithDotProducts, kModelWithWaveSizes})
    model = next <= capabilities.shader_model ? next : model;
  Target target = {.api = Api::d3d12,
                   .architecture = adapter.is_software ? "software" : devices::vendor_name(adapter.vendor),
                   // Direct3D does not say.
                   .processors = adapter.is_discrete ? 32 : 8,
                   .subgroup_size = capabilities.wave_size,
                   .max_workgroup_size = 1024,
                   .max_shared_bytes = 32 * 1024,
                   .max_groups = 65535,
                   // A view has at most 2^27 elements, and on lavapipe as many bytes.
                   .max_binding_bytes = adapter.is_software ? 1 << 27 : 1 << 29,
                   .has_float64 = false,
                   .has_byte_dot_product = model >= kModelWithDotProducts,
                   .has_float16_arithmetic = capabilities.has_16bit_types,
                   .has_float16 = capabilities.has_16bit_types,
                   .has_8bit_storage = false,
                   .has_16bit_storage = capabilities.has_16bit_types,
                   .can_keep_nans = false,
                   .matrix_tile = capabilities.matrix_tile,
                   .byte_tile = capabilities.byte_tile,
                   .shader_model = has_matrices ? kModelWithMatrices : model};
  target.profile = built_in_profiles().for_device(adapter.name, target);
  return target;
}

Target target_named(std::string_view name) {
  const std::array<Capabilities, 5> baselines = {{
      {},
      {kModelWithWaves},
      {kModelWithDotProducts, true},
      {kModelWithWaveSizes, true, 32},
      {kModelWithMatrices, true, 32, usual_tile(DataType::f16), usual_tile(DataType::i8)},
  }};
  std::vector<std::string> names;
  for (const Capabilities& baseline : baselines) {
    const int model = baseline.shader_model;
    names.push_back(model == kModelOfFxc ? "baseline" : "baseline-" + shader_model_name(model));
    if (name != names.back()) continue;
    Target target = described_by(built_in_profiles().named("baseline", Api::d3d12), target_of({}, baseline));
    target.architecture = name;
    // Only a trial shows how a device rounds, and only matrices make a plan wait for one.
    target.has_float16 = model == kModelWithMatrices;
    return target;
  }
  fail(Fault::invalid, "Direct3D target {} is not one of {}", quote(name), fmt::join(names, ", "));
}

}  // namespace nnpass::devices::d3d12
