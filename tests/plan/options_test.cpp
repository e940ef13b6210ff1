#include "compile/options.h"

#include <gmock/gmock.h>

#include "base/error.h"

namespace nnpass::compile {
namespace {

TEST(Options, AreReadFromText) {
  const Options options = Options().set_all(
      " shape = a=b=1x3..9 ; precision=tf32; layout=y=8,1; without=fusion, chains;"
      "knob=cuda.conv.tile=64@onnx::Conv@1; max-registers=cuda=0;");
  EXPECT_EQ(options.shapes.at("a=b").at(1).max, 9);
  EXPECT_EQ(options.precision, Precision::tf32);
  EXPECT_THAT(options.plan.port_layouts.at("y").strides, testing::ElementsAre(8, 1));
  EXPECT_FALSE(options.optimize.fusion || options.plan.chains);
  EXPECT_TRUE(options.plan.layouts);
  EXPECT_EQ(options.plan.node_schedules.at("onnx::Conv@1").knobs.at("cuda.conv.tile"), 64);
  EXPECT_EQ(options.plan.schedule.max_registers.at(Api::cuda), 0);
}

TEST(Options, AWrongOneSaysWhatIsWrong) {
  const std::map<std::string, std::string> messages = {
      {"colour=red", "option: \"colour\" is not one of shape, size, constant"},
      {"precision", "it must be KEY=VALUE"},
      {"precision=f8", "precision \"f8\": \"f8\" is not one of f32, tf32, f16"},
      {"shape=1xx3", "\"\" is not a whole number"},
      {"shape=1,3", "sizes are joined by x"},
      {"shape=9..3", "the range 9..3 is empty"},
      {"shape=99999999999999999999", "is out of range"},
      {"layout=any", "it must be NAME=row-major"},
      {"without=speed", "is not one of constant-folding"},
      {"priority=k=nan", "cannot be NaN"},
      {"knob=tile=1.5", "not a whole number"},
      {"max-registers=cuda=-1", "cannot be negative"},
      {"max-registers=cuda=300", "from 24 to 255"},
      {"max-registers=metal=64", "is not one of cpu, cuda"},
  };
  for (const auto& entry : messages) {
    EXPECT_THAT([&] { Options().set_all(entry.first); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(entry.second)));
  }
}

}  // namespace
}  // namespace nnpass::compile
