#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/bytes.h"

namespace nnpass::runtime {

/// Compiled code, kept between runs. Threads and processes may share one. A folder that is missing,
/// read-only, full or damaged only makes it forget.
class DiskCache {
 public:
  /// Past `limit_bytes`, the entries used longest ago go. With no folder or a limit of 0 nothing is kept.
  DiskCache(std::string folder, int64_t limit_bytes);

  /// In NNPASS_CACHE_DIR or else the user's cache folder, limited to NNPASS_CACHE_MB megabytes.
  static DiskCache from_environment();

  /// A key is any text that settles the content. It may be long.
  std::optional<Bytes> find(std::string_view key) const;
  void store(std::string_view key, std::span<const std::byte> content);

 private:
  std::string path_of(std::string_view key) const;
  /// Drops entries as needed, and gives how many bytes may be added before it is due again.
  int64_t trim() const;

  std::string folder_;
  int64_t limit_bytes_;
  std::mutex mutex_;
  int64_t room_bytes_ = 0;
};

}  // namespace nnpass::runtime
