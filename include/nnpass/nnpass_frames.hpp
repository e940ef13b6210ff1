// The wrapper of nnpass_frames.h, where each function is described.
#pragma once

#include <type_traits>

#include "nnpass/nnpass.hpp"
#include "nnpass/nnpass_frames.h"

namespace nnpass {
inline namespace NNPASS_WRAPPER {

/// `value` is a number, or an array or a struct of numbers, in the input's own type.
template <class Value>
void set_value(const Bindings& bindings, const std::string& name, const Value& value) {
  static_assert(std::is_trivially_copyable_v<Value> && !std::is_pointer_v<Value>,
                "give the numbers themselves");
  detail::check(nnpass_bindings_set_value(bindings.get(), name.c_str(), &value, sizeof(value)));
}

template <class T>
void set_value(const Bindings& bindings, const std::string& name, const std::vector<T>& elements) {
  detail::check(
      nnpass_bindings_set_value(bindings.get(), name.c_str(), elements.data(), elements.size() * sizeof(T)));
}

class History : public detail::Handle<nnpass_history> {
 public:
  explicit History(const Program& program)
      : Handle(detail::make(nnpass_history_release, nnpass_history_create, program.get())) {}

  void advance(const Bindings& frame) const { detail::check(nnpass_history_advance(get(), frame.get())); }
  void reset() const { detail::check(nnpass_history_reset(get())); }
};

inline void set_slice(const Bindings& bindings, int32_t index, int32_t count) {
  detail::check(nnpass_bindings_set_slice(bindings.get(), index, count));
}

inline int32_t measure_slices(const Bindings& bindings, double seconds) {
  int32_t count = 0;
  detail::check(nnpass_bindings_measure_slices(bindings.get(), seconds, &count));
  return count;
}

}  // namespace NNPASS_WRAPPER
}  // namespace nnpass
