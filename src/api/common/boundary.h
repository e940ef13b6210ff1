// What every C function does with its arguments, its results and exceptions.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "nnpass/nnpass.h"

namespace nnpass::api {

/// Call it in a `catch` block: it keeps the message for nnpass_last_error.
nnpass_status status_of_current_exception() noexcept;

template <class Work>
nnpass_status guard(Work&& work) noexcept {
  try {
    std::forward<Work>(work)();
    return NNPASS_OK;
  } catch (...) {
    return status_of_current_exception();
  }
}

/// What a pointer that may not be NULL points to.
template <class T>
T& given(T* pointer, std::string_view what) {
  require(pointer != nullptr, "{} is NULL", what);
  return *pointer;
}

inline const char* given_text(const char* text, std::string_view what) { return &given(text, what); }
inline const char* optional_text(const char* text) { return text != nullptr ? text : ""; }

template <class T>
std::span<T> given_array(T* first, size_t count, std::string_view what) {
  return count == 0 ? std::span<T>() : std::span<T>(&given(first, what), count);
}

inline std::span<const std::byte> given_bytes(const void* data, size_t bytes) {
  return given_array(static_cast<const std::byte*>(data), bytes, "data");
}

/// A struct from this release or a later one, whose extra fields must then be zero.
template <class Struct>
Struct& given_struct(Struct* pointer, std::string_view what, size_t first_size = sizeof(Struct)) {
  const size_t size = given(pointer, what).struct_size;
  constexpr size_t kLargestPlausible = 4096;
  require((size >= sizeof(Struct) || size == first_size) && size <= kLargestPlausible,
          "{}.struct_size is {}: set it to the struct's size", what, size);
  const auto* bytes = reinterpret_cast<const unsigned char*>(pointer);
  if (std::any_of(bytes + std::min(size, sizeof(Struct)), bytes + size,
                  [](unsigned char byte) { return byte != 0; })) {
    fail(Fault::unsupported, "{} uses fields that nnpass {} does not have", what, nnpass_version());
  }
  return *pointer;
}

/// Hands out what `make` returns as a new handle, or NULL if it fails.
template <class Handle, class Make>
nnpass_status create(Handle** result, Make&& make) noexcept {
  return guard([&] {
    given(result, "the pointer for the new handle") = nullptr;
    *result = new Handle(std::forward<Make>(make)());
  });
}

}  // namespace nnpass::api
