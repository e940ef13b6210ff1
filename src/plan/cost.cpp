#include "plan/cost.h"

#include <algorithm>
#include <cmath>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "match/four_bit.h"
#include "target/profile.h"

namespace nnpass::plan {
namespace {

/// Counts what evaluating some expressions takes, each distinct part once.
class WorkCounter {
 public:
  WorkCounter(const ir::Graph& graph, const Target& target, Work& work)
      : graph_(graph), processors_(target.processors), work_(work) {}

  void add_evaluation(const ir::Expr& expr, double points) {
    // A loop's body is evaluated once for each of its turns.
    double turns = 1;
    visit(expr, [&](const ir::Expr& part) {
      if (part.op() == ir::Op::fold)
        turns = std::max(turns, static_cast<double>(part.arg(0).bounds().max) + 1);
    });
    visit(expr, [&](const ir::Expr& part) {
      const double times = points * (part.uses(ir::Variable::local) ? turns : 1);
      if (part.op() == ir::Op::load) add_read(part, times);
      if (part.op() == ir::Op::load && starts_within_vector(part))
        work_.counts["unaligned_loads"] += times / processors_;
      if (const auto [name, weight] = kind_of_part(part); weight > 0)
        work_.counts[name] += weight * times / processors_;
    });
  }

  /// Of an operand that a product's own loop reads. Constants are packed in the operand's type.
  void add_operand(const ir::Operand& operand) {
    if (!graph_.is_constant(operand.element)) {
      for (const ir::Expr& load : loads_in(operand.element)) add_read(load, count_of(operand.shape));
      return;
    }
    ir::Shape distinct;
    for (size_t axis = 0; axis < operand.shape.size(); ++axis) {
      if ((operand.element.axes_used() >> axis & 1) != 0) distinct.push_back(operand.shape[axis]);
    }
    work_.bytes += count_of(distinct) * byte_size(operand.type);
  }

  /// Each value at most once.
  const std::map<ir::ValueId, double>& bytes_read() const { return bytes_read_; }

 private:
  std::pair<const char*, double> kind_of_part(const ir::Expr& part) const {
    using ir::Op;
    if (part.op() == Op::constant || part.op() == Op::variable) return {"", 0};
    if (part.op() == Op::load) {
      if (std::ranges::any_of(part.args(), &ir::Expr::has_load)) return {"gathers", 1};
      return graph_.values[part.id()].constant ? std::pair("arithmetic", 1.0) : std::pair("loads", 1.0);
    }
    const bool divides = part.op() == Op::div || part.op() == Op::mod;
    // Most of this is shared by a thread's elements, or folds away with the layout's strides.
    if (!part.has_load() && !part.uses(ir::Variable::result)) return {"indexing", divides ? 4 : 1};
    return {"arithmetic", divides || part.op() == Op::pow || part.op() >= Op::sqrt ? 8 : 1};
  }

  /// Whether it reads a slice of a picture's channels that no vector lines up with.
  bool starts_within_vector(const ir::Expr& load) const {
    constexpr size_t kChannels = 2;
    if (load.args().size() <= kChannels + 1 || graph_.values[load.id()].constant) return false;
    const ir::Expr& channel = load.arg(kChannels);
    return channel.op() == ir::Op::add && channel.arg(0).is_variable(ir::Variable::axis) &&
           channel.arg(1).as_int().value_or(0) % 4 != 0;
  }

  void add_read(const ir::Expr& load, double times) {
    const ir::Value& value = graph_.values[load.id()];
    double& bytes = bytes_read_[load.id()];
    bytes = std::min(bytes + times * byte_size(value.type), count_of(value.shape) * byte_size(value.type));
  }

  const ir::Graph& graph_;
  double processors_;
  Work& work_;
  std::map<ir::ValueId, double> bytes_read_;
};

double weights_in(const ir::MatMul& product) {
  return count_of({product.b.shape.end() - 2, product.b.shape.end()});
}

/// Whether a MatMul writes rows that are not whole vectors of 16 bytes. Unless they lie in blocks, it then
/// has to write element by element.
bool has_ragged_rows(const ir::Graph& graph, const ir::Node& node, const ir::Store& store) {
  constexpr int64_t kVectorBytes = 16;
  return node.as<ir::MatMul>() != nullptr &&
         node.domain.back().bounds().max * byte_size(graph.values[store.value].type) % kVectorBytes != 0;
}

}  // namespace

Prices::Prices(const Target& target, const std::string& kernel) {
  const Profile& profile = profile_of(target);
  // A profile may stand for a family, whose members differ in size.
  const double scale = target.processors / profile.at("processors");
  launch_seconds_ = profile.at("launch_us") * 1e-6;
  // If all of an estimate falls with the number of threads, the choice of kernels and so the result's bits do
  // not depend on that number.
  if (profile.figures.contains("threads_share_launches")) launch_seconds_ /= scale;
  cycles_per_second_ = profile.at("clock_mhz") * 1e6;
  cache_bytes_ = profile.at("cache_mb") * 1e6;
  bytes_per_second_ = profile.at("memory_gb_per_s") * 1e9 * scale;
  matrix_operations_per_second_ = profile.at("float16_tflops") * 1e12 * scale;
  const std::string prefix = "costs/" + kernel + "/";
  for (auto figure = profile.figures.lower_bound(prefix);
       figure != profile.figures.end() && figure->first.starts_with(prefix); ++figure) {
    by_name.emplace(figure->first.substr(prefix.size()), figure->second);
  }
}

double Prices::price(const std::string& name, double otherwise) const {
  const auto found = by_name.find(name);
  return found == by_name.end() ? otherwise : found->second;
}

double Prices::seconds_for(const Work& work) const {
  const double missed = std::clamp(2 * work.bytes / cache_bytes_ - 1, 0.0, 1.0);
  const double memory =
      work.bytes / bytes_per_second_ * std::lerp(price("cache", 1), price("memory", 1), missed);
  double compute = work.matrix_operations / matrix_operations_per_second_ * price("matrix", 1);
  for (const auto& [name, count] : work.counts) compute += count * price(name, 0) / cycles_per_second_;
  return work.steps * launch_seconds_ * price("start", 1) + std::hypot(memory, compute);
}

double seconds_to_convert(double bytes, const Target& target) {
  return Prices(target, kConversion).seconds_for({.bytes = bytes});
}

double seconds_of_step(const Work& work, double seconds, int step, const Target& target) {
  const double finishing = std::min(2e-6 * profile_of(target).at("launch_us"), seconds / work.steps);
  return step == 0 ? seconds - finishing * (work.steps - 1) : finishing;
}

double add_work_of_nodes(const ir::Graph& graph, const ir::Uses& uses, ir::NodeId first, const Target& target,
                         Offer& offer) {
  std::vector<ir::NodeId> nodes = offer.also_covers;
  nodes.push_back(first);
  WorkCounter counter(graph, target, offer.work);
  std::vector<ir::ValueId> stored;
  for (const ir::NodeId id : nodes) {
    const ir::Node& node = graph.nodes[id];
    const double points = count_of(node.domain);
    if (const auto* conv = node.as<ir::Conv>()) {
      for (const ir::Operand& source : conv->sources) counter.add_operand(source);
      counter.add_operand(conv->weights);
    } else if (const auto* product = node.as<ir::MatMul>()) {
      counter.add_operand(product->a);
      counter.add_operand(product->b);
      // A kernel that has no price for unpacking 4-bit weights evaluates their expression.
      constexpr double kOperationsInUnpacking = 16;
      if (!offer.work.counts.contains("unpacked") && match::as_four_bit(graph, node))
        offer.work.counts["arithmetic"] += kOperationsInUnpacking * weights_in(*product) / target.processors;
    } else {
      const ir::Node core = {node.core, node.domain};
      for_each_expr(core, [&](const ir::Expr& expr, const ir::Shape& space) {
        counter.add_evaluation(expr, count_of(space));
      });
    }
    for (const ir::Store& store : node.stores) {
      counter.add_evaluation(store.element, points);
      offer.work.counts["stores"] += points / target.processors;
      const bool is_in_blocks = offer.layout_preferences.contains(store.value) &&
                                (store.value >= std::ssize(uses.is_output) || !uses.is_output[store.value]);
      if (nodes.size() == 1 && !is_in_blocks && has_ragged_rows(graph, node, store))
        offer.work.counts["unaligned_stores"] += points / target.processors;
      stored.push_back(store.value);
    }
  }

  const auto is_outside = [&](ir::NodeId reader) { return std::ranges::count(nodes, reader) == 0; };
  double bytes_on_chip = 0;
  for (const ir::ValueId id : stored) {
    const bool stays_on_chip =
        nodes.size() > 1 && !uses.is_output[id] && std::ranges::none_of(uses.readers[id], is_outside);
    (stays_on_chip ? bytes_on_chip : offer.work.bytes) +=
        count_of(graph.values[id].shape) * byte_size(graph.values[id].type);
  }
  for (const auto& [id, bytes] : counter.bytes_read()) {
    if (std::ranges::count(stored, id) == 0) offer.work.bytes += bytes;
  }
  return bytes_on_chip;
}

double count_of(const ir::Shape& shape) {
  double count = 1;
  for (const ir::Expr& extent : shape)
    count *= static_cast<double>(std::max<int64_t>(extent.bounds().max, 0));
  return count;
}

double multiply_adds_in(const ir::Node& node) {
  if (const auto* conv = node.as<ir::Conv>())
    return count_of(node.domain) * count_of({conv->weights.shape.begin() + 1, conv->weights.shape.end()});
  const auto* product = node.as<ir::MatMul>();
  return product == nullptr ? 0 : count_of(node.domain) * count_of({product->a.shape.back()});
}

Work work_with_four_bit_weights(const ir::Node& node, const Target& target) {
  return {.counts = {{"unpacked", weights_in(*node.as<ir::MatMul>()) / target.processors},
                     {"multiply_adds", multiply_adds_in(node) / target.processors}}};
}

Work work_of_few_rows(const ir::Graph& graph, const match::FewRows& chain, const Target& target) {
  constexpr double kColumnsInGroup = 16;
  constexpr double kOperationsInNorm = 6;
  const ir::Node& product = chain.products[0];
  Work work = match::as_four_bit(graph, product) ? work_with_four_bit_weights(product, target) : Work();
  for (auto& [name, count] : work.counts) count *= static_cast<double>(chain.products.size());
  if (chain.norm)
    work.counts["arithmetic"] =
        kOperationsInNorm * multiply_adds_in(product) / kColumnsInGroup / target.processors;
  return work;
}

double groups_per_processor(double groups, const Target& target) {
  return std::ceil(groups / target.processors);
}

}  // namespace nnpass::plan
