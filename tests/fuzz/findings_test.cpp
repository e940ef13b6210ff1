// Replays the files in cases/: a valid input of each target, and what fuzzing found. Each is named
// TARGET-WHAT.
#include <gtest/gtest.h>

#include <filesystem>

#include "base/files.h"
#include "base/system.h"
#include "fuzz/targets.h"

namespace nnpass::fuzz {
namespace {

TEST(Findings, AreAcceptedOrRefusedWithoutABug) {
  int files = 0;
  int fed = 0;
  for (const auto& entry :
       std::filesystem::directory_iterator(native_path(NNPASS_SOURCE_DIR "/tests/fuzz/cases"))) {
    const std::string name = utf8_path(entry.path().filename());
    ++files;
    for (const Target& target : targets()) {
      if (!name.starts_with(std::string(target.name) + "-")) continue;
      ++fed;
      EXPECT_NO_THROW(target.feed(read_file(utf8_path(entry.path())))) << name;
    }
  }
  EXPECT_GT(files, 0);
  EXPECT_EQ(fed, files);
}

}  // namespace
}  // namespace nnpass::fuzz
