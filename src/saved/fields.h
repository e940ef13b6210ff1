// The fields of any plain struct, so that a new field in a plan is saved with no change here.
#pragma once

#include <cstddef>
#include <tuple>

namespace nnpass::saved {

struct AnyField {
  template <class T>
  operator T() const;  // NOLINT(*-explicit-*)
};

/// The most initialisers that it takes.
template <class Struct, class... SoFar>
constexpr size_t count_fields() {
  if constexpr (requires { Struct{SoFar()..., AnyField()}; }) {
    return count_fields<Struct, SoFar..., AnyField>();
  } else {
    return sizeof...(SoFar);
  }
}

#define NNPASS_FIELDS(count, ...)    \
  if constexpr (kCount == (count)) { \
    auto& [__VA_ARGS__] = object;    \
    return std::tie(__VA_ARGS__);    \
  }

/// A tuple of references.
template <class Struct>
auto fields_of(Struct& object) {
  constexpr size_t kCount = count_fields<std::remove_const_t<Struct>>();
  static_assert(kCount <= 22, "add a line below");
  if constexpr (kCount == 0) return std::tuple();
  NNPASS_FIELDS(1, a)
  NNPASS_FIELDS(2, a, b)
  NNPASS_FIELDS(3, a, b, c)
  NNPASS_FIELDS(4, a, b, c, d)
  NNPASS_FIELDS(5, a, b, c, d, e)
  NNPASS_FIELDS(6, a, b, c, d, e, f)
  NNPASS_FIELDS(7, a, b, c, d, e, f, g)
  NNPASS_FIELDS(8, a, b, c, d, e, f, g, h)
  NNPASS_FIELDS(9, a, b, c, d, e, f, g, h, i)
  NNPASS_FIELDS(10, a, b, c, d, e, f, g, h, i, j)
  NNPASS_FIELDS(11, a, b, c, d, e, f, g, h, i, j, k)
  NNPASS_FIELDS(12, a, b, c, d, e, f, g, h, i, j, k, l)
  NNPASS_FIELDS(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
  NNPASS_FIELDS(14, a, b, c, d, e, f, g, h, i, j, k, l, m, n)
  NNPASS_FIELDS(15, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)
  NNPASS_FIELDS(16, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p)
  NNPASS_FIELDS(17, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q)
  NNPASS_FIELDS(18, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r)
  NNPASS_FIELDS(19, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s)
  NNPASS_FIELDS(20, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t)
  NNPASS_FIELDS(21, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u)
  NNPASS_FIELDS(22, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v)
}

#undef NNPASS_FIELDS

}  // namespace nnpass::saved
