#include "frontend/onnx/graph.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/error.h"
#include "frontend/onnx/caches.h"
#include "frontend/onnx/value_info.h"
#include "frontend/onnx/wire.h"
#include "frontend/ops/limits.h"

namespace nnpass::onnx {
namespace {

using Attributes = std::map<std::string, ops::Attribute>;
/// Domain, name and overload.
using FunctionKey = std::tuple<std::string, std::string, std::string>;

std::string plain_domain(std::string_view domain) { return std::string(domain == "ai.onnx" ? "" : domain); }

struct Function {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<std::string_view> defaults;
  std::vector<std::string_view> nodes;
  size_t bytes_besides_nodes = 0;
};

/// Where nodes are being read: in the model itself, or in one call of a function.
struct Frame {
  std::string prefix;  ///< Keeps the names of each call apart.
  std::map<std::string, std::string> arguments;
  Attributes attributes;
};

class GraphReader {
 public:
  GraphReader(Source& source, int64_t file_bytes)
      : source_(source), most_inlined_bytes_(kLeastInlinedBytes + 16 * file_bytes) {}

  void add_function(std::string_view bytes, ops::Model& model) {
    FunctionKey key;
    Function function;
    Message message(bytes);
    while (const uint32_t field = message.next()) {
      switch (field) {
        case 1: std::get<1>(key) = message.text(); break;
        case 4: function.inputs.push_back(message.text()); break;
        case 5: function.outputs.push_back(message.text()); break;
        case 7: function.nodes.push_back(message.bytes()); break;
        case 9: parse_opset(message.bytes(), model); break;
        case 10: std::get<0>(key) = plain_domain(message.bytes()); break;
        case 11: function.defaults.push_back(message.bytes()); break;
        case 13: std::get<2>(key) = message.text(); break;
        default: break;
      }
    }
    function.bytes_besides_nodes = bytes.size();
    for (const std::string_view node : function.nodes) function.bytes_besides_nodes -= node.size();
    functions_[key] = std::move(function);
  }

  void read_graph(std::string_view bytes, const Frame& frame, ops::Model& model) {
    std::vector<ops::Input> outputs;
    Message message(bytes);
    while (const uint32_t field = message.next()) {
      if (field == 1) read_node(message.bytes(), frame, model);
      if (field == 5) {
        NamedTensor constant = parse_tensor(message.bytes(), source_);
        model.constants[rename(frame, constant.name)] = std::move(constant.tensor);
      }
      if (field == 11) {
        model.inputs.push_back(
            parse_value_info(message.bytes(), depth_ == 0 ? Role::input : Role::in_subgraph, source_));
        model.inputs.back().name = rename(frame, model.inputs.back().name);
      }
      if (field == 12) {
        const Role role = depth_ == 0 ? Role::output : Role::in_subgraph;
        outputs.push_back(parse_value_info(message.bytes(), role, source_));
        model.outputs.push_back(rename(frame, outputs.back().name));
      }
      if (field == 15) source_.lacks.insert("sparse tensors");
    }
    const auto has_default = [&](const ops::Input& input) { return model.constants.contains(input.name); };
    if (depth_ == 0) std::ranges::copy_if(model.inputs, std::back_inserter(model.defaults), has_default);
    std::erase_if(model.inputs, has_default);
    if (depth_ == 0) mark_fixed_caches(model, outputs);
  }

 private:
  static void check_depth(int depth) {
    require(depth <= ops::kMaxNesting, "its graphs and functions are nested more than {} deep",
            ops::kMaxNesting);
  }

  template <class Work>
  void one_deeper(const Work& work) {
    check_depth(++depth_);
    work();
    --depth_;
  }

  /// Whatever a call of a function copies counts, since a few calls of calls can ask for any amount.
  void spend(size_t bytes) {
    inlined_bytes_ += static_cast<int64_t>(bytes);
    require(inlined_bytes_ <= most_inlined_bytes_, "its functions expand to more than {} bytes",
            most_inlined_bytes_);
  }

  /// A graph is not copied, but each place that has it is lowered by itself.
  void spend_on(const ops::Attribute& attribute, int depth) {
    spend(sizeof(Attributes::value_type));
    if (const auto* text = std::get_if<std::string>(&attribute)) spend(text->size());
    if (const auto* list = std::get_if<std::vector<int64_t>>(&attribute))
      spend(list->size() * sizeof(int64_t));
    if (const auto* list = std::get_if<std::vector<float>>(&attribute)) spend(list->size() * sizeof(float));
    if (const auto* tensor = std::get_if<ops::Tensor>(&attribute))
      spend(tensor->sizes.size() * sizeof(int64_t));
    if (const auto* list = std::get_if<std::vector<std::string>>(&attribute)) {
      for (const std::string& text : *list) spend(sizeof(std::string) + text.size());
    }
    const auto* body = std::get_if<ops::Subgraph>(&attribute);
    if (body == nullptr) return;
    check_depth(depth + 1);
    for (const ops::Operation& operation : (*body)->operations) {
      spend(sizeof(operation));
      for (const auto& entry : operation.attributes) spend_on(entry.second, depth + 1);
    }
  }

  std::string rename(const Frame& frame, const std::string& name) {
    if (frame.prefix.empty() || name.empty()) return name;
    const auto found = frame.arguments.find(name);
    std::string renamed = found != frame.arguments.end() ? found->second : frame.prefix + name;
    spend(sizeof(std::string) + renamed.size());
    return renamed;
  }

  void read_node(std::string_view bytes, const Frame& frame, ops::Model& model) {
    require(++node_count_ <= ops::kMaxNodes, "the model is above the limit of {} nodes", ops::kMaxNodes);
    if (!frame.prefix.empty()) spend(sizeof(ops::Operation) + bytes.size() + frame.prefix.size());
    ops::Operation operation;
    std::string overload;
    Message message(bytes);
    while (const uint32_t field = message.next()) {
      switch (field) {
        case 1: operation.inputs.push_back(rename(frame, message.text())); break;
        case 2: operation.outputs.push_back(rename(frame, message.text())); break;
        case 3: operation.name = message.text(); break;
        case 4: operation.type = message.text(); break;
        case 5: read_attribute(message.bytes(), frame, operation.attributes); break;
        case 7: operation.domain = plain_domain(message.bytes()); break;
        case 8: overload = message.text(); break;
        default: break;
      }
    }
    if (!operation.name.empty()) operation.name = frame.prefix + operation.name;
    const auto function = functions_.find({operation.domain, operation.type, overload});
    if (function == functions_.end()) return model.operations.push_back(std::move(operation));
    one_deeper([&] { inline_call(operation, function->second, model); });
  }

  void inline_call(const ops::Operation& call, const Function& function, ops::Model& model) {
    require(call.inputs.size() <= function.inputs.size() && call.outputs.size() <= function.outputs.size(),
            "node {} has more inputs or outputs than its function {}", quote(call.name), quote(call.type));
    spend(function.bytes_besides_nodes);
    Frame frame = {fmt::format("{}#{}/", call.type, node_count_), {}, call.attributes};
    for (const std::string_view bytes : function.defaults) read_attribute(bytes, {}, frame.attributes);
    for (size_t i = 0; i < function.inputs.size(); ++i) {
      frame.arguments[function.inputs[i]] = i < call.inputs.size() ? call.inputs[i] : "";
    }
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      if (call.outputs[i].empty() || frame.arguments.emplace(function.outputs[i], call.outputs[i]).second)
        continue;
      spend(sizeof(ops::Operation) + call.name.size());
      model.operations.push_back(
          {call.name, "Identity", "", {rename(frame, function.outputs[i])}, {call.outputs[i]}});
    }
    for (const std::string_view node : function.nodes) read_node(node, frame, model);
  }

  /// An attribute that is there already stays.
  void read_attribute(std::string_view bytes, const Frame& frame, Attributes& attributes) {
    std::string name;
    std::string reference;
    int64_t type = 0;
    std::optional<ops::Attribute> value;
    std::vector<float> floats;
    std::vector<int64_t> integers;
    std::vector<std::string> texts;
    Message message(bytes);
    while (const uint32_t field = message.next()) {
      switch (field) {
        case 1: name = message.text(); break;
        case 2: value = message.real(); break;
        case 3: value = message.integer(); break;
        case 4: value = message.text(); break;
        case 5: value = parse_tensor(message.bytes(), source_).tensor; break;
        case 6: value = read_subgraph(message.bytes(), frame); break;
        case 7: message.append(floats); break;
        case 8: message.append(integers); break;
        case 9: texts.push_back(message.text()); break;
        case 20: type = message.integer(); break;
        case 21: reference = message.text(); break;
        case 22: source_.lacks.insert("sparse tensors"); break;
        default: break;
      }
    }
    if (!reference.empty()) {
      const auto given = frame.attributes.find(reference);
      if (given == frame.attributes.end()) return;
      spend_on(given->second, depth_);
      attributes.emplace(name, given->second);
      return;
    }
    // Protobuf lets a writer leave out a zero or an empty list.
    if (type == 1 && !value) value = 0.0F;
    if (type == 2 && !value) value = int64_t{0};
    if (type == 3 && !value) value = std::string();
    if (type == 6 || !floats.empty()) value = std::move(floats);
    if (type == 7 || !integers.empty()) value = std::move(integers);
    if (type == 8 || !texts.empty()) value = std::move(texts);
    if (value) attributes.emplace(name, std::move(*value));
  }

  ops::Subgraph read_subgraph(std::string_view bytes, const Frame& frame) {
    auto body = std::make_shared<ops::Model>();
    one_deeper([&] { read_graph(bytes, frame, *body); });
    return body;
  }

  static constexpr int64_t kLeastInlinedBytes = int64_t{1} << 27;

  Source& source_;
  std::map<FunctionKey, Function> functions_;
  int64_t node_count_ = 0;
  int depth_ = 0;
  int64_t inlined_bytes_ = 0;
  int64_t most_inlined_bytes_;
};

}  // namespace

void parse_opset(std::string_view bytes, ops::Model& model) {
  std::string domain;
  int64_t version = 0;
  Message message(bytes);
  while (const uint32_t field = message.next()) {
    if (field == 1) domain = plain_domain(message.bytes());
    if (field == 2) version = message.integer();
  }
  model.opsets.emplace(domain, static_cast<int>(std::clamp<int64_t>(version, 0, INT32_MAX)));
}

void parse_graph(std::string_view graph, const std::vector<std::string_view>& functions, Source& source,
                 ops::Model& model) {
  int64_t bytes = std::ssize(graph);
  for (const std::string_view function : functions) bytes += std::ssize(function);
  GraphReader reader(source, bytes);
  for (const std::string_view function : functions) reader.add_function(function, model);
  reader.read_graph(graph, {}, model);
}

}  // namespace nnpass::onnx
