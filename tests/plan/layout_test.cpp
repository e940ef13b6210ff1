#include <gmock/gmock.h>

#include "compile/compile.h"
#include "devices/cpu/backend.h"
#include "harness/cases.h"
#include "harness/networks.h"
#include "kernels/cpu/kernels.h"
#include "plan/test_kernels.h"

namespace nnpass::plan {
namespace {

using harness::ModelBuilder;
using testing::ElementsAre;

/// With blocks of 8 channels, so "plain" is a Map or a copy.
std::vector<std::string> steps_for(const ops::Model& model, std::string_view settings = "") {
  const harness::Outcome outcome =
      harness::run(cpu_with({blocked_conv_kernel(8)}), model, {compile::Options().set_all(settings)});
  EXPECT_TRUE(outcome.matches);
  return outcome.kernels;
}

TEST(Layouts, OnlyTheInputIsConverted) {
  ModelBuilder m;
  const ops::Model model =
      m.finish({m.same_conv(m.max_pool(m.same_conv(m.input({1, 8, 4, 4}), 8, 12)), 12, 8)});
  EXPECT_THAT(steps_for(model), ElementsAre("plain", "blocked_conv", "plain", "blocked_conv"));
  EXPECT_THAT(steps_for(model, "without=layouts"),
              ElementsAre("plain", "blocked_conv", "plain", "plain", "blocked_conv"));
}

TEST(Layouts, ALayoutPreferenceIsCarriedThroughMaps) {
  ModelBuilder m;
  const std::string y = m.max_pool(m.max_pool(m.op("Exp", {m.input({1, 3, 8, 8})})));
  const Program program =
      plan_for(cpu_with({blocked_conv_kernel(8)}), m.finish({m.same_conv(y, 3, 8)}), "without=fusion");
  EXPECT_EQ(program.steps.at(0).buffers.size(), 2);
  for (const BufferUse& use : program.steps[0].buffers) EXPECT_EQ(use.bytes, (use.written ? 8 : 3) * 64 * 4);
}

TEST(Layouts, TwoReadersShareOneConversionAndOnlyPackedWeightsAreKept) {
  ModelBuilder m;
  const std::string x = m.input({1, 8, 4, 4});
  const std::string weights = m.weights({8, 8, 2, 2});
  const ops::Model model =
      m.finish({m.op("Conv", {x, weights}), m.op("Conv", {x, weights}, {{"strides", harness::Ints{2, 2}}})});
  EXPECT_THAT(steps_for(model), ElementsAre("plain", "blocked_conv", "blocked_conv"));
  EXPECT_EQ(plan_for(cpu_with({blocked_conv_kernel(8)}), model).persistent_bytes, 8 * 8 * 2 * 2 * 4);
}

ops::Model joined(int64_t first_channels) {
  ModelBuilder m;
  const std::string x = m.input({2, 8, 4, 4});
  const std::string whole = m.concat({m.same_conv(x, 8, first_channels), m.same_conv(x, 8, 5)});
  return m.finish({m.max_pool(whole)});
}

TEST(Concat, PartsAreWrittenInPlaceAtBlockBoundaries) {
  EXPECT_THAT(steps_for(joined(16)), ElementsAre("plain", "blocked_conv", "blocked_conv", "plain"));
  EXPECT_THAT(steps_for(joined(12)), ElementsAre("plain", "blocked_conv", "blocked_conv", "plain", "plain"));
  EXPECT_THAT(steps_for(joined(16), "without=concat-in-place"),
              ElementsAre("plain", "blocked_conv", "blocked_conv", "plain", "plain"));
}

TEST(Concat, OnlyThePartsThatCannotBeThereAreCopied) {
  ModelBuilder m;
  const std::string x = m.input({3, 4});
  const std::string inner = m.concat({m.relu(x), x});
  const ops::Model model = m.finish({m.concat({m.op("Exp", {x}), inner})});
  EXPECT_EQ(steps_for(model, "without=fusion").size(), 3);
  // The inner one is a choice within one copy.
  EXPECT_EQ(steps_for(model).size(), 2);
  EXPECT_EQ(plan_for(cpu_with({}), model).scratch_bytes, 0);
}

TEST(Concat, ManyPartsAreCopiedOneByOne) {
  ModelBuilder m;
  std::vector<std::string> parts(40);
  for (std::string& part : parts) part = m.input({2, 3});
  for (const Step& step : plan_for(cpu_with({}), m.finish({m.concat(parts)})).steps)
    EXPECT_EQ(step.buffers.size(), 2);
}

TEST(Memory, ScratchIsTightAndFusionDoesNotAddToIt) {
  // Queries, keys and values are one tensor once fused, for a kernel that needs all three at once anyway.
  harness::TestDevice cpu = cpu_with({{"attention", priority::kChain, nnpass::cpu::offer_attention}});
  std::ranges::copy_if(nnpass::cpu::backend().kernels(), std::back_inserter(cpu.kernels),
                       &Kernel::is_for_routines);
  for (const harness::Case& tested : harness::cases()) {
    compile::Options options = tested.setup.options;
    const Program fused = compile::for_target(tested.model, options, cpu.device->target(), cpu.kernels);
    const Program apart = compile::for_target(tested.model, options.set("without", "fusion"),
                                              cpu.device->target(), cpu.kernels);
    EXPECT_LE(fused.scratch_bytes, apart.scratch_bytes) << tested.name;
    if (!options.plan.scratch_reuse) continue;
    EXPECT_LE(fused.scratch_bytes, fused.peak_live_bytes * 6 / 5) << tested.name;
  }
}

TEST(Ports, WrongLayoutsAreRefused) {
  ModelBuilder m;
  const ops::Model model = m.finish({m.relu(m.input({2, 3}))});
  const auto refuses = [&](const char* settings, const char* words) {
    EXPECT_THAT([&] { plan_for(cpu_with({}), model, settings); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(words)));
  };
  refuses("layout=y=any", "neither an input nor an output");
  refuses("layout=x=1", "2 dimensions, but 1 strides");
  refuses("layout=x=-3,1", "out of range");
  refuses("layout=Relu0=2,1", "overlap");
}

}  // namespace
}  // namespace nnpass::plan
