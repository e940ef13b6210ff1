#include "base/system.h"

#include <cstdlib>

#ifdef _WIN32
#include <windows.h>
#endif

namespace nnpass {

std::filesystem::path native_path(const std::string& utf8) { return std::u8string(utf8.begin(), utf8.end()); }

std::string utf8_path(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

#ifdef _WIN32

namespace {

/// Of a function that fills a buffer and gives the text's length, or no less than the size if it is too
/// small.
template <class Fill>
std::wstring text_from(const Fill& fill) {
  for (std::wstring text(MAX_PATH, 0);; text.resize(2 * text.size())) {
    const size_t length = fill(text.data(), static_cast<DWORD>(text.size()));
    if (length < text.size()) return text.substr(0, length);
  }
}

}  // namespace

std::optional<std::string> environment_variable(const char* name) {
  // Each C library keeps a copy of the environment, and misses what is set through another or through
  // Windows.
  const std::wstring value = text_from([&](wchar_t* text, DWORD size) {
    return GetEnvironmentVariableW(native_path(name).c_str(), text, size);
  });
  if (value.empty()) return std::nullopt;
  return utf8_path(value);
}

std::string system_file(const std::string& name) {
  return utf8_path(text_from(GetSystemDirectoryW) / native_path(name));
}

std::optional<std::string> shipped_file(const std::string& name) {
  static const char in_this_library = 0;
  HMODULE library = nullptr;
  GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
                     &in_this_library, &library);
  for (const HMODULE module : {library, HMODULE{}}) {
    std::filesystem::path path =
        text_from([&](wchar_t* text, DWORD size) { return GetModuleFileNameW(module, text, size); });
    std::error_code ignored;
    if (exists(path.replace_filename(native_path(name)), ignored)) return utf8_path(path);
  }
  return std::nullopt;
}

#else

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == 0) return std::nullopt;
  return value;
}

#endif

}  // namespace nnpass
