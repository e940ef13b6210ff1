#include "runtime/disk_cache.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

namespace nnpass::runtime {
namespace {

namespace fs = std::filesystem;

class DiskCacheTest : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder_); }

  static void store(DiskCache& cache, const std::string& key, const std::string& content) {
    cache.store(key, std::as_bytes(std::span(content)));
  }

  static std::string find(const DiskCache& cache, const std::string& key) {
    const auto content = cache.find(key);
    return content ? std::string(content->as<char>().data(), content->size()) : "(none)";
  }

  std::vector<fs::path> files() const { return {fs::directory_iterator(folder_), fs::directory_iterator()}; }

  const std::string folder_ =
      testing::TempDir() + "nnpass-cache-test-" + std::to_string(std::random_device()());
};

TEST_F(DiskCacheTest, KeepsEntriesForAnotherProcess) {
  DiskCache cache(folder_ + "/new/folder", 1000);
  store(cache, "a", "first");
  store(cache, "b", "");
  const DiskCache other(folder_ + "/new/folder", 1000);
  EXPECT_EQ(find(other, "a"), "first");
  EXPECT_EQ(find(other, "b"), "");
  EXPECT_EQ(find(other, "c"), "(none)");
}

TEST_F(DiskCacheTest, ADamagedEntryIsMissingUntilItIsStoredAgain) {
  DiskCache cache(folder_, 1000);
  const std::vector<void (*)(const fs::path&)> damages = {
      [](const fs::path& path) { fs::resize_file(path, 0); },
      [](const fs::path& path) { fs::resize_file(path, fs::file_size(path) - 1); },
      [](const fs::path& path) { std::fstream(path, std::ios::in | std::ios::out) << 'X'; },
  };
  for (const auto damage : damages) {
    store(cache, "key", "some content");
    EXPECT_EQ(find(cache, "key"), "some content");
    damage(files().at(0));
    EXPECT_EQ(find(cache, "key"), "(none)");
  }
}

TEST_F(DiskCacheTest, AFolderThatCannotBeWrittenOnlyForgets) {
  std::ofstream(folder_) << "a file in the way";
  DiskCache cache(folder_ + "/cache", 1000);
  store(cache, "key", "content");
  EXPECT_EQ(find(cache, "key"), "(none)");
}

TEST_F(DiskCacheTest, PastTheLimitTheEntriesUsedLongestAgoGoAndNothingElse) {
  DiskCache cache(folder_, 1000);
  const std::string content(292, 'x');
  for (const char* key : {"a", "b", "c"}) {
    store(cache, key, content);
    for (const fs::path& file : files())
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
  }
  std::ofstream(folder_ + "/notes.txt") << std::string(5000, 'x');
  EXPECT_EQ(find(cache, "a"), content);
  store(cache, "d", content);
  store(cache, "too large", std::string(1000, 'x'));
  for (const char* key : {"b", "c", "too large"}) EXPECT_EQ(find(cache, key), "(none)") << key;
  for (const char* key : {"a", "d"}) EXPECT_EQ(find(cache, key), content) << key;
  EXPECT_TRUE(fs::exists(folder_ + "/notes.txt"));
}

TEST_F(DiskCacheTest, WritersThatShareAFolderNeverSeeAWrongEntry) {
  std::vector<std::jthread> writers;
  writers.reserve(8);
  for (int i = 0; i < 8; ++i) {
    writers.emplace_back([&] {
      DiskCache cache(folder_, 20000);
      for (char letter = 'a'; letter <= 'z'; ++letter) {
        const std::string content(3000, letter);
        store(cache, {letter}, content);
        const std::string found = find(cache, {letter});
        EXPECT_TRUE(found == content || found == "(none)");
      }
    });
  }
}

}  // namespace
}  // namespace nnpass::runtime
