#include "base/system.h"

#include <cstdlib>

namespace nnpass {

std::filesystem::path native_path(const std::string& utf8) { return std::u8string(utf8.begin(), utf8.end()); }

std::string utf8_path(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

std::optional<std::string> environment_variable(const char* name) {
#ifdef _WIN32
  const wchar_t* value = _wgetenv(native_path(name).c_str());
#else
  const char* value = std::getenv(name);
#endif
  if (value == nullptr || *value == 0) return std::nullopt;
  return utf8_path(value);
}

}  // namespace nnpass
