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

}  // namespace nnpass
