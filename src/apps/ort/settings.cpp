#include "apps/ort/settings.h"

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
  } else if (key == "constant") {
    refuse("the provider has no option constant: ONNX Runtime would still ask for the input");
  } else {
    // ONNX Runtime keeps one value for each key.
    for (size_t start = 0, end = 0; start < value.size(); start = end + 1) {
      end = std::min(value.find(';', start), value.size());
      settings.compile.emplace_back(key, value.substr(start, end - start));
    }
  }
}

/// A partition would take a shape without a name for that of its own input.
std::string with_name(const std::string& shape, const ModelNames& model) {
  if (shape.find('=') != std::string::npos) return shape;
  if (model.inputs.size() != 1)
    refuse("the model has " + std::to_string(model.inputs.size()) +
           " inputs, so a shape needs a name: NAME=" + shape);
  return *model.inputs.begin() + "=" + shape;
}

std::string name_in(const std::string& shape) { return shape.substr(0, shape.rfind('=')); }

/// What the option `size` may call each of its free sizes.
std::set<std::string> size_names_of(const Edge& edge) {
  std::set<std::string> names;
  for (size_t axis = 0; edge.constant == nullptr && axis < edge.desc.sizes.size(); ++axis) {
    if (edge.desc.sizes[axis] >= 0) continue;
    names.insert({edge.size_names[axis], edge.name + "[" + std::to_string(axis) + "]"});
  }
  return names;
}

}  // namespace

void ModelNames::add(const OrtGraph& graph, std::span<const Node> nodes) {
  for (const auto* input : list<OrtValueInfo>(api().Graph_GetNumInputs, api().Graph_GetInputs, &graph)) {
    const std::string name = get<const char*>(api().GetValueInfoName, input);
    values.insert(name);
    if (!is_body(graph) && get<bool>(api().ValueInfo_IsRequiredGraphInput, input)) inputs.insert(name);
  }
  for (const Node& node : nodes) {
    for (const Edge& input : node.inputs) {
      values.insert(input.name);
      sizes.merge(size_names_of(input));
    }
    for (const std::string& name : node.implicit_inputs()) values.insert(name);
  }
}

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

void SessionSettings::check_shapes(const ModelNames& model) const {
  for (const auto& [key, value] : compile) {
    if (key == "size" && !model.sizes.contains(name_in(value)))
      refuse("the provider option size names " + quoted(name_in(value)) + ", which the model does not have");
    if (key != "shape") continue;
    if (const std::string name = name_in(with_name(value, model)); !model.values.contains(name))
      refuse("the provider option shape names " + quoted(name) + ", which the model does not have");
  }
}

Settings SessionSettings::compile_settings_for(std::span<const Edge> inputs, const ModelNames& model) const {
  Settings result;
  for (auto [key, value] : compile) {
    if (key == "shape") {
      // A body is compiled before the model's inputs are known.
      if (model.inputs.size() == 1) value = with_name(value, model);
      if (std::ranges::count(inputs, name_in(value), &Edge::name) == 0) continue;
    }
    const auto has_it = [name = name_in(value)](const Edge& input) {
      return size_names_of(input).contains(name);
    };
    if (key == "size" && std::ranges::none_of(inputs, has_it)) continue;
    result.emplace_back(key, value);
  }
  return result;
}

Settings SessionSettings::plugins() const {
  Settings result = compile;
  std::erase_if(result, [](const auto& setting) { return setting.first != "plugin"; });
  return result;
}

}  // namespace nnpass::ort
