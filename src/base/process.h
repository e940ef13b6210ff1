// Running another program, on POSIX systems.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace nnpass {

struct ProcessResult {
  bool succeeded = false;
  std::string output;
  std::string errors;
};

/// Runs `words`, through no shell, and waits for its end. Throws an Error if it cannot be started.
ProcessResult run_process(std::vector<std::string> words, std::string_view input);

}  // namespace nnpass
