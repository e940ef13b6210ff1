#include "runtime/sample_data.h"

#include <fmt/format.h>

#include <cmath>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "ir/op.h"

namespace nnpass::runtime {
namespace {

double root_mean_square(DataType type, const Bytes& content, int64_t count) {
  double squares = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double value = ir::read_element(type, content.data(), i).real;
    if (std::isfinite(value)) squares += value * value / static_cast<double>(count);
  }
  return std::sqrt(squares);
}

std::string coordinates_of(int64_t position, std::span<const int64_t> sizes) {
  std::vector<int64_t> index(sizes.size());
  for (size_t i = sizes.size(); i-- > 0; position /= sizes[i]) index[i] = position % sizes[i];
  return fmt::format("[{}]", fmt::join(index, ", "));
}

}  // namespace

Bytes random_content(DataType type, int64_t count, uint64_t seed, double scale) {
  Bytes content = Bytes::allocate(count * byte_size(type));
  const uint64_t stream = hash_combine(seed, 0);
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t bits = hash_combine(stream, i) >> 11;
    ir::Scalar value = {.integer = static_cast<int64_t>(bits % (type == DataType::boolean ? 2 : 10))};
    if (is_float(type)) value = {.real = (static_cast<double>(bits) * 0x1p-52 - 1) * scale};
    ir::write_element(type, content.data(), i, value);
  }
  return content;
}

double usual_tolerance(DataType narrowest) {
  return narrowest == DataType::bf16 ? 4e-2 : narrowest == DataType::f16 ? 5e-3 : 1e-4;
}

std::optional<std::string> difference(DataType type, std::span<const int64_t> sizes, const Bytes& actual,
                                      const Bytes& expected, double tolerance) {
  NNPASS_ASSERT(actual.size() == expected.size());
  const auto count = static_cast<int64_t>(expected.size()) / byte_size(type);
  const double typical = is_float(type) ? root_mean_square(type, expected, count) : 0;
  const auto agree = [&](ir::Scalar a, ir::Scalar b) {
    if (!is_float(type)) return a.integer == b.integer;
    if (!std::isfinite(b.real)) return a.real == b.real || (std::isnan(a.real) && std::isnan(b.real));
    return std::abs(a.real - b.real) <= tolerance * (std::abs(b.real) + typical);
  };
  const auto text = [&](ir::Scalar x) {
    return is_float(type) ? fmt::format("{:g}", x.real) : fmt::to_string(x.integer);
  };

  constexpr int kShown = 4;
  int64_t wrong = 0;
  std::string examples;
  for (int64_t i = 0; i < count; ++i) {
    const ir::Scalar a = ir::read_element(type, actual.data(), i);
    const ir::Scalar b = ir::read_element(type, expected.data(), i);
    if (agree(a, b) || ++wrong > kShown) continue;
    examples += fmt::format("; {} is {}, not {}", coordinates_of(i, sizes), text(a), text(b));
  }
  if (wrong == 0) return std::nullopt;
  return fmt::format("{} of {} elements differ{}", wrong, count, examples);
}

}  // namespace nnpass::runtime
