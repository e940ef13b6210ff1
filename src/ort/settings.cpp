#include "ort/settings.h"

#include <algorithm>
#include <charconv>

namespace nnpass::ort {
namespace {

constexpr std::string_view kOptionPrefix = "ep.nnpass.";

uintptr_t address_in(const std::string& key, const std::string& text) {
  uintptr_t address = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), address);
  if (error != std::errc() || end != text.data() + text.size())
    refuse("the provider option " + key + " is " + quoted(text) + ", and must be an address in decimal");
  return address;
}

void take_option(SessionSettings& settings, const std::string& key, const std::string& value) {
  if (key == "threads") {
    settings.device.emplace_back(key, value);
  } else if (key == kDeviceAddressKey) {
    settings.device_address = address_in(key, value);
  } else if (key == "stream") {
    settings.stream = address_in(key, value);
  } else if (key == "explain") {
    settings.explain = path_from_utf8(value);
  } else if (key == "trust-context") {
    if (value != "on" && value != "off")
      refuse("the provider option trust-context is on or off, not " + quoted(value));
    settings.trusts_context = value == "on";
  } else if (key == "layout" || key == "texture" || key == "by-value" || key == "feedback") {
    refuse("the provider has no option " + key +
           ": ONNX Runtime's inputs and outputs are plain row-major tensors");
  } else {
    // ONNX Runtime keeps one value for each key.
    for (size_t start = 0, end = 0; start < value.size(); start = end + 1) {
      end = std::min(value.find(';', start), value.size());
      settings.compile.emplace_back(key, value.substr(start, end - start));
    }
  }
}

}  // namespace

std::filesystem::path path_from_utf8(const std::string& text) {
  return std::u8string(text.begin(), text.end());
}

std::string utf8_of(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

SessionSettings::SessionSettings(const OrtSessionOptions& options) {
  const auto entries = make(api().ReleaseKeyValuePairs, api().GetSessionOptionsConfigEntries, &options);
  const char* const* keys = nullptr;
  const char* const* values = nullptr;
  size_t count = 0;
  api().GetKeyValuePairs(entries.get(), &keys, &values, &count);
  for (size_t i = 0; i < count; ++i) {
    const std::string key = keys[i];
    const std::string value = values[i];
    if (key.starts_with(kOptionPrefix)) take_option(*this, key.substr(kOptionPrefix.size()), value);
    if (key == "ep.context_enable") writes_context = value == "1";
    if (key == "ep.context_embed_mode") embeds_context = value == "1";
    if (key == "ep.context_file_path") context_model = path_from_utf8(value);
    if (key == "ep.context_node_name_prefix") context_prefix = value;
  }
}

Settings SessionSettings::compile_settings_for(std::span<const Edge> inputs) const {
  Settings result = compile;
  std::erase_if(result, [&](const auto& setting) {
    const size_t equals = setting.second.rfind('=');
    return setting.first == "shape" && equals != std::string::npos &&
           std::ranges::count(inputs, setting.second.substr(0, equals), &Edge::name) == 0;
  });
  return result;
}

Settings SessionSettings::plugins() const {
  Settings result = compile;
  std::erase_if(result, [](const auto& setting) { return setting.first != "plugin"; });
  return result;
}

}  // namespace nnpass::ort
