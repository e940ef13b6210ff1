#include "plan/by_value.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>

#include "base/error.h"
#include "base/integers.h"
#include "ir/rewrite.h"
#include "ir/shape.h"

namespace nnpass::plan {
namespace {

int64_t value_elements(const Port& port) {
  int64_t count = 1;
  for (const ir::Expr& extent : port.shape) count = saturating_mul(count, extent.bounds().max);
  return count;
}

/// Floats travel as the bits of a float32, and integers as an int32.
ir::Expr element_of_word(DataType type, const ir::Expr& word) {
  const ir::Expr bits = cast(DataType::i32, word);
  return is_float(type) ? bitcast(DataType::f32, bits) : cast(type, bits);
}

ir::Expr value_at(const Port& port, const ir::Graph& graph, const ir::Expr& load) {
  const ir::Expr position = ravel(index_of(load), port.shape);
  ir::Expr chosen;
  for (int64_t i = value_elements(port); i-- > 0;) {
    const int id = port.first_value_size + static_cast<int>(i);
    const ir::Expr element = element_of_word(port.type, ir::size_variable(id, graph.sizes[id].range));
    chosen = chosen.defined() ? select(eq(position, i), element, chosen) : element;
  }
  return select(condition_of(load), chosen, ir::number(chosen.type(), 0));
}

}  // namespace

void pass_by_value(ir::Graph& graph, const std::set<std::string>& names, std::vector<Port>& inputs) {
  std::map<ir::ValueId, const Port*> ports;
  int64_t total = 0;
  for (const std::string& name : names) {
    const auto port = std::ranges::find(inputs, name, &Port::name);
    require(port != inputs.end(), "by-value names {}, which is not an input", quote(name));
    with_context("by-value " + quote(name), [&] {
      require(port->texture == nullptr && port->fed_by < 0, "it is a texture, or is fed back");
      require(fixed_sizes(port->shape) && value_elements(*port) > 0, "its sizes must be fixed, and not 0");
      require(port->type != DataType::f64, "float64 cannot be passed by value");
      total = saturating_add(total, value_elements(*port));
      require(total <= kMostValueElements, "it makes {} elements by value, and the limit is {}", total,
              kMostValueElements);
      require(!port->takes_any_strides, "it has no strides; give it no layout");
    });
    port->first_value_size = static_cast<int>(graph.sizes.size());
    for (int64_t i = 0; i < value_elements(*port); ++i)
      graph.add_size(fmt::format("{}.bits{}", name, i), {INT32_MIN, INT32_MAX});
    ports[graph.inputs[port - inputs.begin()].value] = &*port;
  }
  if (ports.empty()) return;
  for (ir::Node& node : graph.nodes) {
    for_each_expr(node, [&](ir::Expr& expr, const ir::Shape&) {
      expr = replace_loads(expr, [&](const ir::Expr& load) {
        const auto port = ports.find(load.id());
        return port == ports.end() ? load : value_at(*port->second, graph, load);
      });
    });
  }
}

bool put_value(const Port& port, std::span<const std::byte> elements, std::span<int64_t> sizes) {
  const int64_t count = value_elements(port);
  require(std::ssize(elements) == count * byte_size(port.type), "it is {} of {}, so {} bytes, not {}", count,
          to_string(port.type), count * byte_size(port.type), elements.size());
  // The application's bytes may lie anywhere.
  alignas(8) std::array<std::byte, size_t{8}* kMostValueElements> aligned = {};
  std::ranges::copy(elements, aligned.begin());
  std::array<int64_t, kMostValueElements> words = {};
  for (int64_t i = 0; i < count; ++i) {
    const ir::Scalar element = ir::read_element(port.type, aligned.data(), i);
    words.at(i) = is_float(port.type) ? std::bit_cast<int32_t>(static_cast<float>(element.real))
                                      : static_cast<int32_t>(element.integer);
    if (byte_size(port.type) == 8 && words.at(i) != element.integer)
      fail(Fault::invalid, "element {} is beyond int32, which is the limit by value", i);
  }
  const std::span<int64_t> own = sizes.subspan(port.first_value_size, count);
  if (std::equal(own.begin(), own.end(), words.begin())) return false;
  std::copy_n(words.begin(), count, own.begin());
  return true;
}

}  // namespace nnpass::plan
