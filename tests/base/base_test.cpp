#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <filesystem>
#include <numeric>
#include <random>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "base/half.h"
#include "base/integers.h"
#include "base/parallel.h"

namespace nnpass {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Half, KnownValuesFollowIeee754) {
  EXPECT_EQ(float_to_f16(1.0F), 0x3c00);
  EXPECT_EQ(float_to_f16(-2.0F), 0xc000);
  EXPECT_EQ(float_to_f16(65519.0F), 0x7bff);
  EXPECT_EQ(float_to_f16(65520.0F), 0x7c00);
  EXPECT_EQ(float_to_f16(0x1p-24F), 1);
  EXPECT_EQ(float_to_f16(0x1p-25F), 0);
  EXPECT_EQ(float_to_f16(2049.0F), float_to_f16(2048.0F));
  EXPECT_EQ(float_to_f16(2051.0F), float_to_f16(2052.0F));
  EXPECT_EQ(float_to_bf16(257.0F), 0x4380);
  EXPECT_TRUE(std::isnan(f16_to_float(float_to_f16(NAN))));
}

TEST(Half, EveryNumberSurvivesARoundTrip) {
  for (int bits = 0; bits < 0x10000; ++bits) {
    const float value = f16_to_float(static_cast<uint16_t>(bits));
    if (std::isnan(value)) continue;
    ASSERT_EQ(float_to_f16(value), bits);
  }
}

TEST(Integers, DivisionFloorsAndProductsSaturate) {
  EXPECT_EQ(floor_div(-7, 2), -4);
  EXPECT_EQ(floor_mod(-7, 2), 1);
  EXPECT_EQ(floor_mod(7, -2), -1);
  EXPECT_EQ(saturating_mul(int64_t{1} << 40, -(int64_t{1} << 40)), INT64_MIN);
  EXPECT_EQ(saturating_add(INT64_MAX, 1), INT64_MAX);
}

TEST(Files, AWriteReplacesTheWholeFileAndLeavesNothingElse) {
  const std::string folder = testing::TempDir() + "nnpass files é";
  std::filesystem::remove_all(folder);
  std::filesystem::create_directories(folder);
  write_file(folder + "/a", std::as_bytes(std::span("a long text")));
  write_file(folder + "/a", std::as_bytes(std::span("short")));
  EXPECT_STREQ(read_file(folder + "/a").as<char>().data(), "short");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder), {}), 1);
  EXPECT_THAT([&] { read_file(folder); }, ThrowsMessage<Error>(HasSubstr("it is a folder")));
  EXPECT_THAT([&] { write_file(folder + "/no/a", {}); }, ThrowsMessage<Error>(HasSubstr("No such file")));
}

TEST(Files, ALargeOneComesBackWhole) {
  const std::string path = testing::TempDir() + "nnpass-large-" + std::to_string(std::random_device()());
  std::vector<uint32_t> words(2'500'001);
  std::iota(words.begin(), words.end(), 7);
  write_file(path, std::as_bytes(std::span(words)));
  const Bytes content = read_file(path);
  std::filesystem::remove(path);
  ASSERT_EQ(content.size(), words.size() * 4);
  EXPECT_EQ(std::memcmp(content.data(), words.data(), content.size()), 0);
}

TEST(Bytes, ShrinkingSparesWhatIsKeptAndWhatIsShared) {
  const std::vector<uint8_t> sevens(300'000, 7);
  Bytes sole = Bytes::of<uint8_t>(sevens);
  Bytes copy = sole;
  copy.shrink(0);
  copy = {};
  EXPECT_EQ(std::memcmp(sole.data(), sevens.data(), sevens.size()), 0);
  sole.shrink(100'001);
  ASSERT_EQ(sole.size(), 100'001U);
  EXPECT_EQ(std::memcmp(sole.data(), sevens.data(), sole.size()), 0);
}

TEST(Errors, AQuotedNameStaysOnOneLine) { EXPECT_EQ(quote("a\nb"), "\"a\\x0ab\""); }

TEST(Parallel, TheFirstFailureIsTheOneReported) {
  const auto work = [](int64_t item) { require(item < 5, "item {}", item); };
  EXPECT_THAT([&] { parallel_for(100, work); }, ThrowsMessage<Error>(testing::StrEq("item 5")));
}

}  // namespace
}  // namespace nnpass
