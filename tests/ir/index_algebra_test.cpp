#include "ir/index_algebra.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "base/integers.h"
#include "ir/rewrite.h"
#include "ir/shape.h"

namespace nnpass::ir {
namespace {

const Expr kHeight = size_variable(0, {4, 1080});
const Expr kWidth = size_variable(1, {4, 1920});

#define EXPECT_SAME(a, b) EXPECT_EQ(to_string(a), to_string(b))

TEST(IndexAlgebra, TwoSpellingsOfASizeAreEqual) {
  EXPECT_SAME((kHeight + 2 - 3) / 1 + 1, kHeight);
  EXPECT_SAME((kHeight + 1) * (kWidth - 1), kWidth * kHeight + kWidth - kHeight - 1);
  EXPECT_SAME(kHeight / 2 / 2, kHeight / 4);
  EXPECT_SAME(kHeight * kWidth * 12 / (kWidth * 4), kHeight * 3);
}

TEST(IndexAlgebra, AReshapeAndItsInverseCancel) {
  for (const Shape& shape :
       {Shape{2, 3, 5, 7}, Shape{2, kHeight, kWidth, 8}, Shape{3, kHeight - 2, kWidth / 2}}) {
    const Index index = axes(shape);
    EXPECT_SAME(unravel(ravel(index, shape), shape), index);
    const Expr position = axis(0, element_count(shape));
    EXPECT_SAME(ravel(unravel(position, shape), shape), position);
  }
}

TEST(IndexAlgebra, ASizeOverItsNumberOfWindowsIsTheWindowsSize) {
  const Expr large = size_variable(0, {64, 1080});
  EXPECT_SAME(large / (large / 8), Expr(8));
  EXPECT_SAME(large % (large / 8), large % 8);
  // 63 / 7 is 9.
  const Expr smaller = size_variable(0, {63, 1080});
  EXPECT_FALSE((smaller / (smaller / 8)).as_int());
}

TEST(IndexAlgebra, GroupsOfChannelsDoNotDependOnThePicturesSize) {
  const Shape picture = {12, kHeight * 2, kWidth * 2};
  const Shape groups = {3, kHeight * kWidth * 16};
  EXPECT_SAME(unravel(ravel(axes(picture), picture), groups)[0], axis(0, 12) / 4);
  EXPECT_EQ(unravel(ravel(axes(groups), groups), picture)[1].axes_used(), 1U << 1);
}

TEST(IndexAlgebra, ChecksThatCannotFailVanish) {
  EXPECT_TRUE(inside(axis(0, kWidth * 2) / 2, kWidth).is(1));
  EXPECT_TRUE(inside(axis(0, kHeight / 2) * 2 + 1, kHeight).is(1));
  EXPECT_FALSE(inside(axis(0, (kHeight + 1) / 2) * 2 + 1, kHeight).as_int());
}

/// Builds a random expression, and beside it the value that plain arithmetic gives at one point.
class RandomIndex {
 public:
  explicit RandomIndex(int seed) : random_(seed) {
    sizes = {pick(1, 9), pick(3, 20)};
    point = {pick(0, sizes[0] - 1), pick(0, sizes[1] / 2 - 1), pick(0, 11)};
  }

  std::pair<Expr, int64_t> make(int depth) {
    if (depth == 0) return leaf();
    const auto [a, x] = make(depth - 1);
    const auto [b, y] = make(static_cast<int>(pick(0, depth - 1)));
    const int64_t n = pick(1, 8);
    switch (pick(0, 11)) {
      case 0: return {a + b, x + y};
      case 1: return {a - b, x - y};
      case 2: return {a * b, x * y};
      case 3: return {a * n + b, x * n + y};
      case 4: return {a / n, floor_div(x, n)};
      case 5: return {a % n, floor_mod(x, n)};
      case 6: return {a / b, floor_div(x, y)};
      case 7: return {a % b, floor_mod(x, y)};
      case 8: return {min(a, b), std::min(x, y)};
      case 9: return {max(a, b), std::max(x, y)};
      case 10: return {select(lt(a, b), a, n), x < y ? x : n};
      default: return {a / n * n + b % n, floor_div(x, n) * n + floor_mod(y, n)};
    }
  }

  std::vector<int64_t> sizes;
  std::vector<int64_t> point;

 private:
  int64_t pick(int64_t low, int64_t high) { return low + static_cast<int64_t>(random_() % (high - low + 1)); }

  std::pair<Expr, int64_t> leaf() {
    const Shape named = {size_variable(0, {1, 9}), size_variable(1, {3, 20})};
    const int64_t choice = pick(0, 5);
    if (choice < 3) return {axes({named[0], named[1] / 2, 12})[choice], point[choice]};
    if (choice < 5) return {named[choice - 3], sizes[choice - 3]};
    const int64_t value = pick(-4, 12);
    return {value, value};
  }

  std::mt19937 random_;
};

TEST(IndexAlgebra, SimplifyingKeepsValuesAndBoundsHold) {
  for (int seed = 0; seed < 20000; ++seed) {
    RandomIndex random(seed);
    const auto [expr, expected] = random.make(1 + seed % 4);
    const Expr at_point = substitute(expr, Variable::axis, to_shape(random.point));
    ASSERT_EQ(evaluate(at_point, random.sizes), expected) << seed << ": " << to_string(expr);
    ASSERT_TRUE(expr.bounds().min <= expected && expected <= expr.bounds().max) << seed;
    ASSERT_TRUE(expected >= 0 || !provably_nonnegative(expr)) << seed << ": " << to_string(expr);
  }
}

}  // namespace
}  // namespace nnpass::ir
