// A session's provider options.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "ort/nodes.h"

namespace nnpass::ort {

/// The provider option through which nnpass_ort_append hands the device over.
inline constexpr const char* kDeviceAddressKey = "device-address";

struct SessionSettings {
  explicit SessionSettings(const OrtSessionOptions& options);

  /// Without the shapes of inputs that are other partitions'.
  Settings compile_settings_for(std::span<const Edge> inputs) const;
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
