#include "devices/vulkan/properties.h"

#include <algorithm>
#include <bit>

#include "base/bytes.h"
#include "base/error.h"
#include "codegen/mma_layout.h"
#include "devices/common/vendor.h"
#include "devices/vulkan/through_dxc.h"
#include "target/profile_catalog.h"
#include "target/profile_format.h"

namespace nnpass::devices::vulkan {
namespace {

template <class Part>
Part query_properties(const Functions& vk, VkPhysicalDevice physical, VkStructureType type) {
  Part part = {type};
  VkPhysicalDeviceProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &part};
  vk.GetPhysicalDeviceProperties2(physical, &all);
  return part;
}

/// Vulkan itself does not say.
int count_processors(const Functions& vk, VkPhysicalDevice physical, VkPhysicalDeviceType type) {
  if (has_extension(vk, physical, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) {
    const auto nvidia = query_properties<VkPhysicalDeviceShaderSMBuiltinsPropertiesNV>(
        vk, physical, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV);
    return static_cast<int>(nvidia.shaderSMCount);
  }
  if (has_extension(vk, physical, VK_AMD_SHADER_CORE_PROPERTIES_EXTENSION_NAME)) {
    const auto amd = query_properties<VkPhysicalDeviceShaderCorePropertiesAMD>(
        vk, physical, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_AMD);
    return static_cast<int>(amd.shaderEngineCount * amd.shaderArraysPerEngineCount *
                            amd.computeUnitsPerShaderArray);
  }
  return type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 32 : 8;
}

/// Gives whether pipelines must name the size.
bool choose_subgroup_size(const Functions& vk, VkPhysicalDevice physical, Target& target) {
  const auto subgroups = query_properties<VkPhysicalDeviceSubgroupProperties>(
      vk, physical, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES);
  const auto sizes = query_properties<VkPhysicalDeviceSubgroupSizeControlProperties>(
      vk, physical, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES);
  const bool varies = sizes.minSubgroupSize != sizes.maxSubgroupSize;
  if ((subgroups.supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) == 0) return false;
  if (varies && (sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) == 0) return false;
  const uint32_t size = std::clamp(32U, sizes.minSubgroupSize, sizes.maxSubgroupSize);
  if (size * sizes.maxComputeWorkgroupSubgroups < 128) return false;
  target.subgroup_size = static_cast<int>(size);
  target.max_workgroup_size = static_cast<int>(
      std::min<int64_t>(target.max_workgroup_size, int64_t{size} * sizes.maxComputeWorkgroupSubgroups));
  return varies;
}

/// The largest shape that multiplies float16 or bfloat16 into float32, or int8 into int32.
Target::MatrixTile choose_matrix_tile(const Functions& vk, VkPhysicalDevice physical, int subgroup_size,
                                      DataType type) {
  constexpr uint32_t kHalf = 0;
  constexpr uint32_t kSingle = 1;
  constexpr uint32_t kSignedByte = 3;
  constexpr uint32_t kSignedWord = 5;
  constexpr uint32_t kBfloat = 1000141000;
  constexpr uint32_t kSubgroupScope = 3;
  const bool of_bytes = type == DataType::i8;
  const uint32_t factor = of_bytes ? kSignedByte : type == DataType::bf16 ? kBfloat : kHalf;
  const uint32_t sum = of_bytes ? kSignedWord : kSingle;
  Target::MatrixTile best = {.type = type};
  if (vk.GetPhysicalDeviceCooperativeMatrixPropertiesKHR == nullptr) return best;
  const auto list = [&](uint32_t* count, VkCooperativeMatrixPropertiesKHR* items) {
    check(vk.GetPhysicalDeviceCooperativeMatrixPropertiesKHR(physical, count, items),
          "list the matrix shapes");
  };
  for (const auto& shape : enumerate<VkCooperativeMatrixPropertiesKHR>(list, {kMatrixPropertiesType})) {
    const bool has_types =
        shape.AType == factor && shape.BType == factor && shape.CType == sum && shape.ResultType == sum;
    const auto suits = [](uint32_t size) { return size == 8 || size == 16; };
    if (!has_types || shape.scope != kSubgroupScope || shape.saturatingAccumulation != VK_FALSE) continue;
    if (!suits(shape.MSize) || !suits(shape.NSize) ||
        !(suits(shape.KSize) || (of_bytes && shape.KSize == 32)))
      continue;
    const Target::MatrixTile tile = {static_cast<int>(shape.MSize), static_cast<int>(shape.NSize),
                                     static_cast<int>(shape.KSize), type};
    if (tile.rows <= subgroup_size &&
        tile.rows * tile.columns * tile.depth > best.rows * best.columns * best.depth)
      best = tile;
  }
  return best;
}

/// A driver may offer them as four products, which is no quicker than float32.
bool has_quick_dot_products(const Functions& vk, VkPhysicalDevice physical) {
  return query_properties<VkPhysicalDeviceShaderIntegerDotProductProperties>(
             vk, physical, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES)
             .integerDotProduct4x8BitPackedSignedAccelerated != VK_FALSE;
}

int within_int(uint32_t value) { return static_cast<int>(std::min<uint32_t>(value, INT32_MAX)); }

}  // namespace

Properties::Properties(const Functions& vk, VkPhysicalDevice physical, Features enabled) {
  VkPhysicalDeviceProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  vk.GetPhysicalDeviceProperties2(physical, &all);
  basic = all.properties;
  const VkPhysicalDeviceLimits& limits = basic.limits;
  vk.GetPhysicalDeviceMemoryProperties(physical, &memory);
  queue_families = enumerate<VkQueueFamilyProperties>([&](uint32_t* count, VkQueueFamilyProperties* items) {
    vk.GetPhysicalDeviceQueueFamilyProperties(physical, count, items);
  });
  summary.name = basic.deviceName;
  summary.is_software = basic.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  for (uint32_t i = 0; i < memory.memoryHeapCount; ++i) {
    if ((memory.memoryHeaps[i].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) == 0) continue;
    summary.memory_bytes = std::max(summary.memory_bytes, static_cast<int64_t>(memory.memoryHeaps[i].size));
  }
  if (limits.minStorageBufferOffsetAlignment > kAlignment)
    obstacle = fmt::format("it aligns buffers to more than {} bytes", kAlignment);
  if (basic.apiVersion < VK_API_VERSION_1_2) obstacle = "its driver is older than Vulkan 1.2";
  // Narrow stores are then atomics, for the whole device.
  if (enabled[kMemoryModel] && !enabled[kDeviceScope] && !(enabled[kStorage8Bit] && enabled[kStorage16Bit]))
    obstacle = "with vulkanMemoryModel, enable vulkanMemoryModelDeviceScope, or 8- and 16-bit storage";
  if (!obstacle.empty()) return;

  const auto floats = query_properties<VkPhysicalDeviceFloatControlsProperties>(
      vk, physical, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES);
  Target& target = summary.target;
  target.api = Api::vulkan;
  target.architecture = summary.is_software ? "software" : devices::vendor_name(basic.vendorID);
  target.profile = built_in_profiles().for_device(summary.name, target);
  target.processors = count_processors(vk, physical, basic.deviceType);
  target.max_workgroup_size =
      within_int(std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]));
  target.max_shared_bytes = within_int(limits.maxComputeSharedMemorySize);
  target.max_groups = within_int(limits.maxComputeWorkGroupCount[0]);
  target.max_binding_bytes = std::bit_floor(limits.maxStorageBufferRange);
  target.has_float64 = enabled[kFloat64];
  target.has_float16 = enabled[kFloat16] && floats.shaderRoundingModeRTEFloat16 != VK_FALSE &&
                       floats.shaderRoundingModeRTEFloat32 != VK_FALSE &&
                       floats.shaderRoundingModeRTEFloat64 != VK_FALSE;
  // A software device is there for testing, and a CPU keeps float16's subnormals without being asked.
  target.has_float16_arithmetic =
      target.has_float16 && (summary.is_software || floats.shaderDenormPreserveFloat16 != VK_FALSE);
  target.has_byte_dot_product =
      enabled[kDotProduct] && (summary.is_software || has_quick_dot_products(vk, physical));
  target.has_8bit_storage = enabled[kStorage8Bit];
  target.has_16bit_storage = enabled[kStorage16Bit];
  target.can_keep_nans = floats.shaderSignedZeroInfNanPreserveFloat32 != VK_FALSE &&
                         (!target.has_float64 || floats.shaderSignedZeroInfNanPreserveFloat64 != VK_FALSE);
  target.subgroup_size = 1;
  if (enabled[kSubgroupSizeControl] && enabled[kFullSubgroups])
    must_name_subgroup_size = choose_subgroup_size(vk, physical, target);
  target = in_chosen_language(target);
  if (!enabled[kCooperativeMatrix] || !enabled[kMemoryModel]) return;
  if (enabled[kFloat16])
    target.matrix_tile = choose_matrix_tile(vk, physical, target.subgroup_size, DataType::f16);
  if (enabled[kInt8]) target.byte_tile = choose_matrix_tile(vk, physical, target.subgroup_size, DataType::i8);

  const auto has_mma_shape = [&](const Target::MatrixTile& tile) {
    return tile.rows == codegen::mma::kSide && tile.columns == tile.rows && tile.depth == tile.rows;
  };
  // Elsewhere a thread may hold fewer elements than the trial touches.
  may_have_mma_layout = target.architecture == "nvidia" && target.shader_model == 0 &&
                        target.subgroup_size == codegen::mma::kLanes && has_mma_shape(target.matrix_tile);
  has_bfloat16_of_that_shape =
      enabled[kBfloat16] && enabled[kBfloat16Matrix] &&
      has_mma_shape(choose_matrix_tile(vk, physical, target.subgroup_size, DataType::bf16));
}

void Properties::require_usable() const {
  if (!obstacle.empty()) fail(Fault::device, "cannot use {}: {}", summary.name, obstacle);
}

Target target_named(std::string_view architecture) {
  Target target = in_chosen_language(described_by(
      built_in_profiles().for_target(architecture, Api::vulkan, "Vulkan"), {.api = Api::vulkan}));
  // So that DXC's requests for a device without matrices can be collected without the device.
  if (target.shader_model != 0 && unwanted_features()[kCooperativeMatrix]) {
    target.matrix_tile = {};
    target.byte_tile = {.type = DataType::i8};
  }
  return target;
}

}  // namespace nnpass::devices::vulkan
