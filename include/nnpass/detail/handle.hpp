// Part of nnpass.hpp: errors, ownership and options.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "nnpass/nnpass.h"

// The inline namespace lets code that was built with different releases of the wrapper share a process.
namespace nnpass {
inline namespace v0_1 {

class Exception : public std::runtime_error {
 public:
  Exception(nnpass_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  nnpass_status status() const { return status_; }

 private:
  nnpass_status status_;
};

/// Keys and values, as docs/api.md lists them.
using Settings = std::vector<std::pair<std::string, std::string>>;

namespace detail {

inline void check(nnpass_status status) {
  if (status != NNPASS_OK) throw Exception(status, nnpass_last_error());
}

template <class Struct>
Struct sized() {
  Struct result{};
  result.struct_size = sizeof(Struct);
  return result;
}

/// Calls a C function whose last parameter receives a new handle.
template <class Object, class Function, class... Arguments>
std::shared_ptr<Object> make(void (*release)(Object*), Function function, Arguments... arguments) {
  Object* object = nullptr;
  check(function(arguments..., &object));
  return {object, release};
}

template <class Function, class... Arguments>
std::string text(Function function, Arguments... arguments) {
  return nnpass_text_get(make(nnpass_text_release, function, arguments...).get());
}

inline std::shared_ptr<nnpass_options> options(const Settings& settings) {
  auto result = make(nnpass_options_release, nnpass_options_create);
  for (const auto& [key, value] : settings)
    check(nnpass_options_set(result.get(), key.c_str(), value.c_str()));
  return result;
}

template <class Object>
class Handle {
 public:
  explicit Handle(std::shared_ptr<Object> object) : object_(std::move(object)) {}
  /// For the C API.
  Object* get() const { return object_.get(); }

 private:
  std::shared_ptr<Object> object_;
};

}  // namespace detail

inline std::string version() { return nnpass_version(); }

}  // namespace v0_1
}  // namespace nnpass
