// A session's provider options.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "apps/ort/nodes.h"

namespace nnpass::ort {

/// The provider option through which nnpass_ort_append hands the device over.
inline constexpr const char* kDeviceAddressKey = "device-address";

/// What the options `shape` and `size` can be about.
struct ModelNames {
  /// Takes the model's graph, or a body inside it.
  void add(const OrtGraph& graph, std::span<const Node> nodes);

  std::set<std::string> inputs;
  /// Those, and all others that a partition might take.
  std::set<std::string> values;
  /// Of their free sizes.
  std::set<std::string> sizes;
};

struct SessionSettings {
  explicit SessionSettings(const OrtSessionOptions& options);

  /// Refuses a shape for what the model does not have. ONNX Runtime shows the main graph after the bodies.
  void check_shapes(const ModelNames& model) const;
  /// Without the shapes and sizes of inputs that are other partitions'.
  Settings compile_settings_for(std::span<const Edge> inputs, const ModelNames& model) const;
  Settings plugins() const;

  Settings compile;
  Settings device;
  std::optional<uintptr_t> device_address;
  std::optional<uintptr_t> stream;
  std::filesystem::path explain;
  /// A saved program holds code, and an ONNX file is otherwise not trusted.
  bool trusts_context = false;

  // ONNX Runtime's own settings for EPContext models.
  bool writes_context = false;
  bool embeds_context = false;
  std::filesystem::path context_model;
  std::string context_prefix;
};

std::filesystem::path path_from_utf8(const std::string& text);
std::string utf8_of(const std::filesystem::path& path);

}  // namespace nnpass::ort
