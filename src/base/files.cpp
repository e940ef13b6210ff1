#include "base/files.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <random>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/integers.h"
#include "base/parallel.h"
#include "base/system.h"

#ifdef __linux__
#include <sys/mman.h>
#include <unistd.h>
#endif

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
  std::error_code ignored;
  if (const auto old = fs::status(path, ignored); fs::is_regular_file(old))
    fs::permissions(draft, old.permissions(), ignored);
  if (!error) fs::rename(draft, path, error);
  if (error) fs::remove(draft, ignored);
  return error;
}

/// Most of the time of a large read goes to the first touch of each page, which all cores can share.
/// False if the plain way has to do it.
bool read_in_parallel([[maybe_unused]] const fs::path& path, [[maybe_unused]] const Bytes& content) {
#ifdef __linux__
  constexpr int64_t kPiece = 2 << 20;
  const int64_t size = std::ssize(content.span());
  if (size < 4 * kPiece) return false;
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (file == nullptr) return false;
  const int64_t skipped = floor_mod(-reinterpret_cast<intptr_t>(content.data()), kPiece);
  madvise(content.data() + skipped, (size - skipped) / kPiece * kPiece, MADV_HUGEPAGE);
  std::atomic<int64_t> total = 0;
  parallel_for(ceil_div(size - skipped, kPiece) + 1, [&](int64_t i) {
    const int64_t from = std::max<int64_t>(skipped + (i - 1) * kPiece, 0);
    total +=
        pread(fileno(file.get()), content.data() + from, std::min(skipped + i * kPiece, size) - from, from);
  });
  return total == size;
#else
  return false;
#endif
}

}  // namespace

Bytes read_file(const std::string& path, int64_t most_bytes) {
  const auto check_size = [&](uintmax_t size) {
    require(std::cmp_less_equal(size, most_bytes), "{} is above the limit of {} bytes", quote(path),
            most_bytes);
  };
  const fs::path native = native_path(path);
  std::error_code error;
  if (fs::is_directory(native, error)) fail(Fault::io, "cannot read {}: it is a folder", quote(path));
  errno = 0;
  std::ifstream file(native, std::ios::binary);
  if (!file) fail(Fault::io, "cannot read {}: {}", quote(path), last_system_error().message());

  if (fs::is_fifo(native, error)) {
    std::string piped;
    for (std::array<char, 4096> piece; file.read(piece.data(), piece.size()).gcount() > 0;)
      check_size(piped.append(piece.data(), file.gcount()).size());
    return Bytes::of<char>(piped);
  }
  const auto size = fs::file_size(native, error);
  if (error) fail(Fault::io, "cannot read {}: it is not an ordinary file", quote(path));
  check_size(size);
  Bytes content = Bytes::allocate(size);
  if (read_in_parallel(native, content)) return content;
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
