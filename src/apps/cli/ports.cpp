#include "apps/cli/ports.h"

#include <algorithm>
#include <filesystem>

#include "apps/cli/files/tensor_file.h"
#include "apps/cli/model_file.h"
#include "base/error.h"
#include "base/files.h"
#include "base/system.h"

namespace nnpass::cli {
namespace {

std::string names_of(const std::vector<Port>& ports) {
  std::string names;
  for (const Port& port : ports) names += (names.empty() ? "" : ", ") + quote(port.name);
  return names.empty() ? "none" : names;
}

/// Whether a word that names no port still looks like NAME=FILE, and not like a path with "=" in it.
bool seems_named(const std::string& word) {
  const size_t equals = word.find('=');
  std::error_code ignored;
  return equals != std::string::npos && word.find_first_of("/\\") > equals &&
         !std::filesystem::exists(native_path(word), ignored);
}

bool has_free_sizes(const Port& port) {
  return port.has_free_rank || std::count(port.desc.sizes.begin(), port.desc.sizes.end(), free_size) > 0;
}

bool is_named_by(std::string_view key, const Arguments& arguments, const Port& input) {
  return std::ranges::any_of(arguments.compile_settings, [&](const auto& setting) {
    return setting.first == key && setting.second.starts_with(input.name + "=");
  });
}

}  // namespace

bool fits(const Port& port, const std::vector<int64_t>& sizes) {
  const auto& wanted = port.desc.sizes;
  return port.has_free_rank || std::equal(wanted.begin(), wanted.end(), sizes.begin(), sizes.end(),
                                          [](int64_t a, int64_t b) { return a == free_size || a == b; });
}

bool declares_shape(const Settings& settings, const Port& port) {
  return std::any_of(settings.begin(), settings.end(), [&](const auto& setting) {
    const std::string& value = setting.second;
    return setting.first == "shape" && (value.starts_with(port.name + "=") ||
                                        (!port.has_default && value.find('=') == std::string::npos));
  });
}

InputFile read_input(const Port& port, const std::string& path, const PictureOptions& options,
                     Accepted accepted) {
  const Bytes content = read_file(path);
  return with_context(fmt::format("{} for input {}", quote(path), quote(port.name)), [&] {
    const Sizes sizes = port.has_free_rank ? Sizes(4, free_size) : port.desc.sizes;
    const DataType type = data_type_of(port);
    InputFile file;
    if (accepted == Accepted::pictures || is_readable_picture(content)) {
      const Picture picture = decode_picture(content);
      file = {picture_to_tensor(picture, whole_of(picture), type, sizes, options),
              Source(picture, type, sizes, options)};
    } else {
      file.tensor = converted(decode_array(content), type);
    }
    require(fits(port, file.tensor.sizes), "its shape is {}, but the model takes {}",
            shape_text(file.tensor.sizes), shape_text(port.desc.sizes));
    return file;
  });
}

DataType data_type_of(const Port& port) { return from_onnx_number(port.desc.type).value(); }

std::vector<std::string> files_for(const std::vector<Port>& ports, const std::vector<std::string>& words,
                                   std::string_view side) {
  std::vector<std::string> files(ports.size());
  std::vector<std::string> unnamed;
  for (const std::string& word : words) {
    require(!word.empty() && !word.ends_with('='), "{} {} names no file", side, quote(word));
    const auto port = std::find_if(ports.begin(), ports.end(),
                                   [&](const Port& p) { return word.starts_with(p.name + "="); });
    if (port == ports.end()) {
      require(!seems_named(word), "the model has no {} named {}; it has {}", side,
              quote(word.substr(0, word.find('='))), names_of(ports));
      unnamed.push_back(word);
      continue;
    }
    std::string& file = files[static_cast<size_t>(port - ports.begin())];
    require(file.empty(), "{} {} is given two files", side, quote(port->name));
    file = word.substr(port->name.size() + 1);
  }
  for (const std::string& word : unnamed) {
    const auto open = std::find(files.begin(), files.end(), "");
    require(open != files.end(), "no {} is left for {}; the model has {}", side, quote(word),
            names_of(ports));
    *open = word;
  }
  return files;
}

std::vector<Port> declared_inputs(const Graph& graph, const Arguments& arguments) {
  std::vector<Port> ports = graph.inputs();
  for (const Port& port : graph.defaults()) {
    const auto names_it = [&](const std::string& word) { return word.starts_with(port.name + "="); };
    if (std::ranges::any_of(arguments.inputs, names_it)) ports.push_back(port);
  }
  std::erase_if(ports, [&](const Port& port) { return is_named_by("constant", arguments, port); });
  return ports;
}

Inputs read_inputs(const std::vector<Port>& ports, const Arguments& arguments,
                   std::optional<Source>* source) {
  const auto files = files_for(ports, arguments.inputs, "input");
  Inputs inputs(ports.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    if (files[i].empty()) continue;
    const InputFile file = read_input(ports[i], files[i], arguments.input_pictures);
    inputs[i] = file.tensor;
    if (source != nullptr && file.source && (!*source || (*source)->channels < file.source->channels))
      *source = file.source;
  }
  return inputs;
}

bool is_fed_back(const Arguments& arguments, const Port& input) {
  return is_named_by("feedback", arguments, input);
}

CompileOptions compile_options(const std::vector<Port>& ports, const Inputs& inputs,
                               const Arguments& arguments) {
  CompileOptions options{.settings = arguments.compile_settings};
  for (const Port& port : ports) {
    if (port.has_default) options.settings.emplace_back("input", port.name);
  }
  // It has its own shapes, and others would not fit its code.
  if (is_saved_program(arguments.model)) return options;
  for (size_t i = 0; i < ports.size(); ++i) {
    const Port& port = ports[i];
    if (!has_free_sizes(port) || declares_shape(options.settings, port) || is_fed_back(arguments, port))
      continue;
    // Only compiling can tell whether those are all of its sizes.
    if (!inputs[i] && std::ranges::count(options.settings, "size", &Settings::value_type::first) != 0)
      continue;
    require(inputs[i].has_value(),
            "input {} has free sizes{}: give it a file with -i, or its sizes with --shape", quote(port.name),
            port.has_free_rank ? "" : " (" + shape_text(port.desc.sizes) + ")");
    options.shapes.push_back(port.name + "=" + shape_text(inputs[i]->sizes));
  }
  return options;
}

}  // namespace nnpass::cli
