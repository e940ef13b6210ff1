#pragma once

#include <optional>
#include <string>

namespace nnpass {

/// A shared library opened at run time. It stays loaded until the process ends, since drivers and
/// compilers leave threads and exit handlers behind.
class DynamicLibrary {
 public:
  /// Takes a path, or a bare name to be looked up as the system does. Throws an Error that says why not.
  static DynamicLibrary open(const std::string& name);
  static std::optional<DynamicLibrary> try_open(const std::string& name);

#ifdef _WIN32
  /// Differs between any two builds of the library, and so between its versions.
  std::string build() const;
#endif

  /// Null if the library has no such function.
  template <class Pointer>
  Pointer find(const char* symbol) const {
    return reinterpret_cast<Pointer>(address_of(symbol));
  }

 private:
  explicit DynamicLibrary(void* handle) : handle_(handle) {}
  void* address_of(const char* symbol) const;

  void* handle_;
};

}  // namespace nnpass
