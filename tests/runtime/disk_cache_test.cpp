#include "runtime/disk_cache.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#ifdef __linux__
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#endif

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

#ifdef __linux__
TEST_F(DiskCacheTest, EightProcessesOfWhichSomeAreKilledOrOutOfRoomNeverSeeAWrongEntry) {
  const auto content_of = [](char letter) { return std::string(100 * (letter - 'a' + 1), letter); };
  const auto use_cache = [&](int64_t limit) {
    DiskCache cache(folder_, limit);
    bool is_right = true;
    for (char letter = 'a'; letter <= 'z'; ++letter) {
      store(cache, {letter}, content_of(letter));
      const std::string found = find(cache, {letter});
      is_right = is_right && (found == content_of(letter) || found == "(none)");
    }
    return is_right;
  };
  fs::create_directories(folder_);
  std::vector<pid_t> children(8);
  for (rlim_t i = 0; i < children.size(); ++i) {
    children[i] = fork();
    if (children[i] != 0) continue;
    // A write past this size kills the first two, and fails for the next two. The fifth may only read.
    const rlimit file_size = {500 + 300 * i, 500 + 300 * i};
    const rlimit no_core = {};
    setrlimit(RLIMIT_CORE, &no_core);
    if (i < 4) setrlimit(RLIMIT_FSIZE, &file_size);
    if (i >= 2) std::signal(SIGXFSZ, SIG_IGN);
    if (i == 4) std::ignore = setuid(65534);
    _exit(use_cache(20000) ? 0 : 1);
  }
  for (size_t i = 0; i < children.size(); ++i) {
    int status = -1;
    waitpid(children[i], &status, 0);
    EXPECT_EQ(i < 2 ? WTERMSIG(status) : status, i < 2 ? SIGXFSZ : 0) << i;
  }
  EXPECT_TRUE(use_cache(100000));
  EXPECT_EQ(find(DiskCache(folder_, 100000), "m"), content_of('m'));
}
#endif

}  // namespace
}  // namespace nnpass::runtime
