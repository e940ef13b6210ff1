// Einsum, as matrix products from left to right.
#include <algorithm>
#include <cctype>
#include <map>

#include "frontend/ops/algebra.h"
#include "frontend/ops/operator.h"

namespace nnpass::ops {
namespace {

/// One letter for each dimension. Digits stand for those of an ellipsis, counted from its end.
using Labels = std::string;

struct Factor {
  Operand tensor;
  Labels labels;
};

bool has_label(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

/// Those of `labels` that are in `others`, or that are not, each once.
Labels among(const Labels& labels, const Labels& others, bool wanted = true) {
  Labels chosen;
  for (const char label : labels) {
    if (has_label(others, label) == wanted && !has_label(chosen, label)) chosen += label;
  }
  return chosen;
}

Labels ellipsis_labels(int64_t count) {
  Labels labels;
  while (count-- > 0) labels += static_cast<char>('0' + count);
  return labels;
}

Labels parse_labels(std::string text, int64_t ellipsis_rank) {
  const size_t dots = text.find("...");
  if (dots != std::string::npos) text.erase(dots, 3);
  require(std::ranges::all_of(text, [](unsigned char c) { return c < 128 && std::isalpha(c) != 0; }),
          "the equation has the term {}", quote(text));
  return dots == std::string::npos ? text : text.insert(dots, ellipsis_labels(ellipsis_rank));
}

class Einsum {
 public:
  explicit Einsum(Call& call) : graph_(call.graph) {
    std::string equation = call.text("equation");
    std::erase(equation, ' ');
    const size_t arrow = equation.find("->");
    std::string terms = equation.substr(0, arrow) + ",";
    require(std::ranges::count(terms, ',') == call.input_count(), "the equation {} does not fit {} inputs",
            quote(equation), call.input_count());
    Labels all;
    for (int i = 0; i < call.input_count(); ++i) {
      const std::string term = terms.substr(0, terms.find(','));
      terms.erase(0, term.size() + 1);
      add_factor(call.input_like(i), term);
      all += factors_.back().labels;
    }
    const int64_t ellipsis_rank = std::ssize(among(all, "0123456789"));
    output_ = arrow == std::string::npos ? ellipsis_labels(ellipsis_rank)
                                         : parse_labels(equation.substr(arrow + 2), ellipsis_rank);
    for (char label = 'A'; label <= 'z' && arrow == std::string::npos; ++label) {
      if (std::ranges::count(all, label) == 1) output_ += label;
    }
    require(among(output_, all) == output_, "the result of {} has a letter twice, or one that no input has",
            quote(equation));
  }

  Operand result() const {
    Factor so_far = factors_[0];
    for (size_t i = 1; i < factors_.size(); ++i) {
      Labels needed = output_;
      for (size_t later = i + 1; later < factors_.size(); ++later) needed += factors_[later].labels;
      so_far = product(summed_to(so_far, needed + factors_[i].labels),
                       summed_to(factors_[i], needed + so_far.labels), needed);
    }
    return arranged(summed_to(so_far, output_), output_);
  }

 private:
  void add_factor(const Operand& x, const std::string& term) {
    const Labels labels = parse_labels(term, rank_of(x) + 3 - std::ssize(term));
    require(labels.size() == x.shape.size(), "the term {} does not fit a tensor of {}", quote(term),
            graph_.text(x.shape));
    for (size_t i = 0; i < labels.size(); ++i) {
      Expr& size = sizes_.emplace(labels[i], 1).first->second;
      size = graph_.common_shape({size}, {x.shape[i]})[0];
    }
    factors_.push_back({x, labels});
  }

  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const char label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }

  /// `order` has each of the factor's labels once, so one that it has twice gives a diagonal.
  Operand arranged(const Factor& factor, const Labels& order) const {
    return tabulate(factor.tensor.type, shape_of(order), [&](const Index& at) {
      Index source;
      for (const char label : factor.labels) source.push_back(at[order.find(label)]);
      return graph_.broadcast_to(factor.tensor, shape_of(factor.labels), "a factor").at(source);
    });
  }

  Factor summed_to(const Factor& factor, const Labels& needed) const {
    const Labels kept = among(factor.labels, needed);
    const Operand x = arranged(factor, kept + among(factor.labels, needed, false));
    if (x.shape.size() == kept.size()) return {x, kept};
    return {Reduction(x.shape, integers_between(std::ssize(kept), rank_of(x)), false)
                .apply(graph_, Op::add, x, x.type),
            kept};
  }

  Factor product(const Factor& a, const Factor& b, const Labels& needed) const {
    const Labels batch = among(among(a.labels, b.labels), needed);
    const Labels depth = among(among(a.labels, b.labels), needed, false);
    const Labels rows = among(a.labels, b.labels, false);
    const Labels columns = among(b.labels, a.labels, false);
    const auto matrix = [&](const Factor& factor, const Labels& down, const Labels& across) {
      return reshaped(
          arranged(factor, batch + down + across),
          joined(shape_of(batch), {ir::element_count(shape_of(down)), ir::element_count(shape_of(across))}));
    };
    const Labels labels = batch + rows + columns;
    return {reshaped(matmul(graph_, matrix(a, rows, depth), matrix(b, depth, columns), a.tensor.type),
                     shape_of(labels)),
            labels};
  }

  Builder& graph_;
  std::vector<Factor> factors_;
  std::map<char, Expr> sizes_;
  Labels output_;
};

}  // namespace

Operators einsum_operators() {
  return {
      {"Einsum", 1, 64, Types::numbers, "equation", [](Call& call) { call.output(Einsum(call).result()); }}};
}

}  // namespace nnpass::ops
