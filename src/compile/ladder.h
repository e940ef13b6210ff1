// The ranges that sizes are compiled for when nobody declared any.
//
// A size gets the rung that it lies on, whatever ran before, so the same inputs always get the same plan. The
// model, lowered for those rungs, then tells what else to keep of the sizes: which must be exact, which
// follow from others, and what they are divided by.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "compile/options.h"
#include "frontend/ops/lower.h"

namespace nnpass::compile {

using Shapes = std::vector<std::vector<int64_t>>;

/// From above one power of two to the next. A size of 0 or 1 is a rung by itself, since it broadcasts.
ir::Interval rung_of(int64_t size, const Target& target);

/// What a graph tells of its named sizes, by their numbers.
struct SizeFacts {
  SizeFacts() = default;
  explicit SizeFacts(const ir::Graph& graph);

  std::set<int> exact;
  /// In terms of sizes that have no formula.
  std::map<int, ir::Expr> formulas;
  /// A multiple of this is divided without a remainder wherever that matters.
  std::map<int, int64_t> divisors;
  /// Heights and widths of pictures, whose rows a GPU reads in vectors.
  std::set<int> of_pictures;
};

/// The free sizes of one run's inputs, each on its rung.
class Rungs {
 public:
  /// Refuses shapes that the options rule out. The model must outlive it.
  Rungs(const ops::Model& model, const Options& options, const Target& target, const Shapes& shapes);

  void make_exact(const std::set<int>& sizes);
  void make_all_exact();
  /// Facts about the graph that was lowered for the present rungs. Call it once.
  void refine(const SizeFacts& facts);
  bool is_exact() const;

  /// Equal for those that give the same shapes.
  using Key = std::vector<uint64_t>;
  Key key() const;
  ops::GivenSizes given() const;
  /// Of the named sizes.
  std::vector<int64_t> values() const;

  /// Dimensions that have one name and one value share it. Its variable has its number.
  struct Size {
    std::string name;
    int64_t value = 0;
    ir::Interval range;
    int64_t step = 1;
    ir::Expr extent;
  };
  const std::vector<Size>& sizes() const { return sizes_; }

 private:
  int size_for(std::string name, int64_t value, const Options& options, const ir::Interval& limits);
  void set_step(int id, int64_t step);

  const ops::Model& model_;
  const Target& target_;
  Shapes shapes_;
  std::vector<Size> sizes_;
  /// For each dimension of each input, or -1 where the model fixes it.
  std::vector<std::vector<int>> numbers_;
};

}  // namespace nnpass::compile
