#include "base/dynamic_library.h"

#include <system_error>

#include "base/error.h"
#include "base/system.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

namespace nnpass {
namespace {

#ifdef _WIN32
void* load_library(const std::string& name) { return LoadLibraryW(native_path(name).c_str()); }
void* find_symbol(void* handle, const char* symbol) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle), symbol));
}
std::string loader_error() { return std::system_category().message(static_cast<int>(GetLastError())); }
#else
void* load_library(const std::string& name) { return dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL); }
void* find_symbol(void* handle, const char* symbol) { return dlsym(handle, symbol); }
std::string loader_error() {
  // The name in front is left out, as the caller quotes it.
  const std::string text = dlerror();
  const size_t colon = text.rfind(": ");
  return colon == std::string::npos ? text : text.substr(colon + 2);
}
#endif

}  // namespace

DynamicLibrary DynamicLibrary::open(const std::string& name) {
  if (const auto library = try_open(name)) return *library;
  const std::string reason = loader_error();
  fail(Fault::io, "cannot load {}: {}", quote(name), reason);
}

std::optional<DynamicLibrary> DynamicLibrary::try_open(const std::string& name) {
  void* handle = load_library(name);
  if (handle == nullptr) return std::nullopt;
  return DynamicLibrary(handle);
}

#ifdef _WIN32
std::string DynamicLibrary::build() const {
  const auto* image = static_cast<const char*>(handle_);
  const auto* headers = reinterpret_cast<const IMAGE_NT_HEADERS*>(
      image + reinterpret_cast<const IMAGE_DOS_HEADER*>(image)->e_lfanew);
  // The first two are what a symbol server tells builds apart by.
  return fmt::format("{:x}-{:x}-{:x}", headers->FileHeader.TimeDateStamp, headers->OptionalHeader.SizeOfImage,
                     headers->OptionalHeader.CheckSum);
}
#endif

void* DynamicLibrary::address_of(const char* symbol) const { return find_symbol(handle_, symbol); }

}  // namespace nnpass
