#include "base/error.h"

namespace nnpass {

void throw_error(Fault fault, fmt::string_view format, fmt::format_args arguments) {
  throw Error(fault, fmt::vformat(format, arguments));
}

void throw_broken_invariant(const char* condition, const char* file, int line) {
  const std::string_view path = file;
  fail(Fault::internal, "a bug in nnpass: `{}` does not hold at {}:{}", condition,
       path.substr(path.find_last_of("/\\") + 1), line);
}

std::string quote(std::string_view name) {
  constexpr size_t kLongest = 200;
  std::string text = "\"";
  for (const char c : name.substr(0, kLongest)) {
    const auto code = static_cast<unsigned char>(c);
    if (code < ' ' || code == 0x7f) {
      text += fmt::format("\\x{:02x}", code);
    } else {
      text += c;
    }
  }
  return text + (name.size() > kLongest ? "...\"" : "\"");
}

}  // namespace nnpass
