#include "devices/vulkan/backend.h"

#include <spirv/unified1/spirv.h>

#include <cstring>

#include "devices/common/dxc.h"
#include "devices/vulkan/device.h"
#include "devices/vulkan/own_device.h"
#include "devices/vulkan/through_dxc.h"
#include "kernels/portable/kernels.h"

namespace nnpass::devices::vulkan {
namespace {

std::shared_ptr<runtime::Device> open_device(const DeviceOptions& options) {
  return std::make_shared<Device>(create_device(options.index, unwanted_features()));
}

Backend::Precompiler spirv_precompiler(const Target& target, bool /*is_present*/) {
  if (target.shader_model == 0) return nullptr;
  require_dxc();
  return [](plan::Program& program) {
    precompile(
        program, [](const plan::Step&) {},
        [](const plan::Dispatch& dispatch) {
          const Bytes module = spirv_of(dispatch.code);
          return std::string(module.as<char>().data(), module.size());
        });
  };
}

constexpr size_t kSpirvHeaderWords = 5;

template <class... Arguments>
void require_of_spirv(bool condition, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  if (!condition)
    fail(Fault::unsupported, "its SPIR-V {}", fmt::format(format, std::forward<Arguments>(arguments)...));
}

/// Refuses SPIR-V that lacks the entry or needs more than those buffers, and fills in what it says of itself.
void check_spirv(plan::Dispatch& dispatch, size_t buffers, const Target& target) {
  const std::string& bytes = dispatch.code.source;
  require_of_spirv(bytes.size() % 4 == 0 && bytes.size() > 4 * kSpirvHeaderWords, "is not a whole module");
  std::vector<uint32_t> words(bytes.size() / 4);
  std::memcpy(words.data(), bytes.data(), bytes.size());
  require_of_spirv(words[0] == SpvMagicNumber, "does not begin with the magic number");

  std::optional<uint32_t> entry;
  for (size_t at = kSpirvHeaderWords; at < words.size(); at += words[at] >> 16) {
    const size_t count = words[at] >> 16;
    require_of_spirv(count > 0 && count <= words.size() - at, "is cut short");
    if (count < 4) continue;
    const uint32_t op = words[at] & 0xffff;
    const std::span operands(&words[at + 1], count - 1);
    if (op == SpvOpEntryPoint && operands[0] == SpvExecutionModelGLCompute) {
      const std::string_view name = std::string_view(bytes).substr(4 * (at + 3), 4 * (count - 3));
      if (name.substr(0, name.find('\0')) == dispatch.code.entry) entry = operands[1];
    } else if (op == SpvOpExecutionMode && operands[0] == entry && operands[1] == SpvExecutionModeLocalSize &&
               count == 6) {
      for (size_t i = 0; i < 3; ++i) dispatch.workgroup.at(i) = static_cast<int>(operands[2 + i]);
    } else if (op == SpvOpVariable) {
      require_of_spirv(operands[2] != SpvStorageClassPushConstant,
                       "has push constants; pass parameters in a buffer of data");
    } else if (op == SpvOpDecorate) {
      require_of_spirv(operands[1] != SpvDecorationDescriptorSet || operands[2] == 0,
                       "uses set {}, and not 0", operands[2]);
      require_of_spirv(operands[1] != SpvDecorationBinding || operands[2] < buffers,
                       "has a binding {}, and the launch {} buffers", operands[2], buffers);
    }
  }
  require_of_spirv(entry.has_value(), "has no compute entry {}", quote(dispatch.code.entry));
  // A device with several subgroup sizes would otherwise be free to use another than the kernel was told.
  dispatch.uses_subgroups = target.subgroup_size > 1 && dispatch.workgroup[0] % target.subgroup_size == 0;
}

}  // namespace

Backend backend() {
  return {Api::vulkan,       [] { return list_devices(unwanted_features()); },
          open_device,       target_named,
          portable::kernels, spirv_precompiler,
          check_spirv};
}

}  // namespace nnpass::devices::vulkan
