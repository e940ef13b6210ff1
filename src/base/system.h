// What differs between operating systems. All text is UTF-8.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace nnpass {

std::filesystem::path native_path(const std::string& utf8);
std::string utf8_path(const std::filesystem::path& path);

/// One that is empty counts as not set.
std::optional<std::string> environment_variable(const char* name);

#ifdef _WIN32
/// The path of a file in System32. A library's bare name would find a copy beside the application first.
std::string system_file(const std::string& name);
/// The path of a file that lies beside this library or else beside the program, if there is one.
std::optional<std::string> shipped_file(const std::string& name);
#endif

}  // namespace nnpass
