#include "base/files.h"

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>
#include <system_error>

#include "base/error.h"
#include "base/system.h"

namespace nnpass {
namespace {

namespace fs = std::filesystem;

std::error_code last_system_error() { return {errno != 0 ? errno : EIO, std::generic_category()}; }

std::error_code write_in_place(const fs::path& path, std::span<const std::byte> content) {
  errno = 0;
  std::ofstream file(path, std::ios::binary);
  file.write(reinterpret_cast<const char*>(content.data()), static_cast<std::streamsize>(content.size()));
  file.close();
  return file ? std::error_code() : last_system_error();
}

std::error_code write_and_rename(const fs::path& path, std::span<const std::byte> content) {
  const fs::path draft = path.parent_path() / fmt::format(".nnpass-{:08x}.tmp", std::random_device()());
  std::error_code error = write_in_place(draft, content);
  if (!error) fs::rename(draft, path, error);
  std::error_code ignored;
  if (error) fs::remove(draft, ignored);
  return error;
}

}  // namespace

Bytes read_file(const std::string& path) {
  const fs::path native = native_path(path);
  std::error_code error;
  if (fs::is_directory(native, error)) fail(Fault::io, "cannot read {}: it is a folder", quote(path));
  errno = 0;
  std::ifstream file(native, std::ios::binary);
  if (!file) fail(Fault::io, "cannot read {}: {}", quote(path), last_system_error().message());

  if (fs::is_fifo(native, error)) {
    std::ostringstream piped;
    piped << file.rdbuf();
    return Bytes::of<char>(piped.view());
  }
  const auto size = fs::file_size(native, error);
  if (error) fail(Fault::io, "cannot read {}: it is not an ordinary file", quote(path));
  Bytes content = Bytes::allocate(size);
  file.read(content.as<char>().data(), static_cast<std::streamsize>(size));
  if (!file) fail(Fault::io, "cannot read {}: {}", quote(path), last_system_error().message());
  return content;
}

void write_file(const std::string& path, std::span<const std::byte> content) {
  fs::path native = native_path(path);
  std::error_code error;
  // A rename would replace a link, a pipe or a device instead of writing through it.
  const bool special = fs::is_other(native, error);
  if (!special && fs::is_symlink(native, error) && fs::exists(native, error)) {
    native = fs::canonical(native, error);
  }
  error = special ? write_in_place(native, content) : write_and_rename(native, content);
  if (error) fail(Fault::io, "cannot write {}: {}", quote(path), error.message());
}

}  // namespace nnpass
