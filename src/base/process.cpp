#ifndef _WIN32

#include "base/process.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "base/error.h"

namespace nnpass {
namespace {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using TemporaryFile = std::unique_ptr<std::FILE, CloseFile>;

/// Unlike a pipe, it cannot fill up or raise a signal.
TemporaryFile temporary_file(std::string_view content = "") {
  TemporaryFile file(std::tmpfile());
  if (!file || std::fwrite(content.data(), 1, content.size(), file.get()) != content.size() ||
      std::fflush(file.get()) != 0)
    fail(Fault::io, "cannot write a temporary file: {}", std::generic_category().message(errno));
  std::rewind(file.get());
  return file;
}

std::string content_of(const TemporaryFile& file) {
  std::fseek(file.get(), 0, SEEK_END);
  std::string content(static_cast<size_t>(std::ftell(file.get())), 0);
  std::rewind(file.get());
  content.resize(std::fread(content.data(), 1, content.size(), file.get()));
  return content;
}

}  // namespace

ProcessResult run_process(std::vector<std::string> words, std::string_view input) {
  const std::array streams = {temporary_file(input), temporary_file(), temporary_file()};
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int i = 0; i < 3; ++i) posix_spawn_file_actions_adddup2(&actions, fileno(streams.at(i).get()), i);
  pid_t child = 0;
  const int error = posix_spawnp(&child, pointers[0], &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    fail(Fault::io, "cannot run {}: {}", quote(words[0]), std::generic_category().message(error));

  // If the application ignores SIGCHLD, this waits all the same, but the status is lost.
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return {status == 0, content_of(streams[1]), content_of(streams[2])};
}

}  // namespace nnpass

#endif
