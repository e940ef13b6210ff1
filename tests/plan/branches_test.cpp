#include "plan/branches.h"

#include <gmock/gmock.h>

#include <bitset>
#include <random>

#include "compile/compile.h"
#include "devices/backend.h"
#include "harness/networks.h"
#include "plan/barriers.h"
#include "plan/memory.h"

namespace nnpass::plan {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr double kSmallStepSeconds = 10e-6;
constexpr int kMostScheduledSteps = 128;

/// Steps that were never compiled, each of which writes one block of scratch memory.
class StepSketch {
 public:
  explicit StepSketch(Api api) : program({.target = {.api = api, .processors = 100}}) {}

  /// Gives the block that it writes, whose number is the step's own and is kept as its `group`.
  int add(const std::vector<int>& reads, int64_t groups = 4, int64_t bytes = 1024) {
    const auto block = static_cast<int>(blocks.size());
    blocks.push_back(bytes);
    Step step = {.launch = Dispatch{.grid = {groups, 1, 1}}, .group = block, .seconds = kSmallStepSeconds};
    for (const int read : reads)
      step.buffers.push_back({Memory::scratch, read, 0, blocks[read], false, read});
    step.buffers.push_back({Memory::scratch, block, 0, bytes, true, block});
    program.steps.push_back(std::move(step));
    return block;
  }

  /// A stem, two chains of two steps, and a step that reads both.
  void add_diamond(int64_t groups = 4, int64_t bytes = 1024) {
    const int stem = add({});
    const int left = add({add({stem}, groups, bytes)}, groups);
    const int right = add({add({stem}, groups, bytes)}, groups);
    add({left, right});
  }

  const Program& schedule() {
    new_indices = schedule_branches(blocks, program);
    place_scratch(blocks, true, program);
    return program;
  }

  Program program;
  std::vector<int64_t> blocks;
  std::vector<size_t> new_indices;
};

/// For each step, those that are sure to have ended when it begins.
std::vector<std::bitset<kMostScheduledSteps>> ended_before(const Program& program) {
  std::vector<std::bitset<kMostScheduledSteps>> ended(program.steps.size());
  const std::vector<bool> barriers = place_barriers(program.steps);
  const auto predecessors = predecessors_of(program.steps);
  for (size_t i = 1; i < ended.size(); ++i) {
    if (has_barriers(program.target)) {
      ended[i] = barriers[i] ? ~(std::bitset<kMostScheduledSteps>().set() << i) : ended[i - 1];
    } else {
      for (const size_t earlier : predecessors[i]) (ended[i] |= ended[earlier]).set(earlier);
    }
  }
  return ended;
}

bool share_bytes(const BufferUse& a, const BufferUse& b) {
  return a.memory == b.memory && a.port == b.port &&
         std::max(a.offset, b.offset) < std::min(a.offset + a.bytes, b.offset + b.bytes);
}

void expect_no_races(const Program& program) {
  const auto ended = ended_before(program);
  const std::vector<int> phases = phases_of(program);
  for (size_t i = 0; i < ended.size(); ++i) {
    for (size_t earlier = 0; earlier < i; ++earlier) {
      if (ended[i][earlier]) continue;
      EXPECT_EQ(phases[i], phases[earlier]);
      for (const BufferUse& a : program.steps[i].buffers) {
        for (const BufferUse& b : program.steps[earlier].buffers)
          EXPECT_FALSE((a.written || b.written) && share_bytes(a, b)) << earlier << " and " << i;
      }
    }
  }
}

/// In the order of the steps, each read finds what it should: written before, and not overwritten since.
void expect_reads_find_their_values(const Program& program) {
  std::vector<BufferUse> intact;
  for (const Step& step : program.steps) {
    for (const BufferUse& use : step.buffers) {
      if (!use.written) continue;
      std::erase_if(intact, [&](const BufferUse& other) { return share_bytes(use, other); });
      intact.push_back(use);
    }
    for (const BufferUse& use : step.buffers)
      EXPECT_EQ(std::ranges::count(intact, use.value, &BufferUse::value), 1);
  }
}

TEST(Branches, RandomGraphsHaveNoRacesAndLittleMoreLiveMemory) {
  for (const Api api : {Api::cuda, Api::vulkan}) {
    int with_branches = 0;
    for (unsigned seed = 0; seed < 60 && !HasFailure(); ++seed) {
      SCOPED_TRACE(seed);
      std::mt19937 random(seed);
      const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
      StepSketch sketch(api);
      for (int i = 0, count = 10 + below(90); i < count; ++i) {
        std::vector<int> reads(i == 0 ? 0 : 1 + below(4) / 3);
        for (int& read : reads) read = i - 1 - below(std::min(i, below(2) == 0 ? 2 : 12));
        sketch.add(reads, below(8) == 0 ? 1000 : 1 + below(20), int64_t{1024} << below(13));
        sketch.program.steps.back().seconds = 1e-6 * (2 + below(20));
      }
      const int64_t peak = peak_live_bytes(lifetimes_of(sketch.blocks, sketch.program.steps));
      const Program& program = sketch.schedule();
      expect_no_races(program);
      expect_reads_find_their_values(program);
      EXPECT_LE(program.peak_live_bytes, peak + std::max<int64_t>(peak / 10, 1'000'000));
      for (int i = 0; i < std::ssize(program.steps); ++i)
        EXPECT_EQ(program.steps[sketch.new_indices[i]].group, i);
      with_branches += std::ranges::any_of(program.steps, &Step::branch) ? 1 : 0;
    }
    EXPECT_GT(with_branches, 40);
  }
}

TEST(Branches, ATaskGraphForksIntoChainsAndJoinsThem) {
  StepSketch sketch(Api::cuda);
  sketch.add_diamond();
  using Steps = std::vector<size_t>;
  EXPECT_THAT(predecessors_of(sketch.schedule().steps),
              ElementsAre(Steps{}, Steps{0}, Steps{1}, Steps{0}, Steps{3}, Steps{2, 4}));
  // An excerpt may begin inside a phase.
  EXPECT_THAT(predecessors_of(std::span(sketch.program.steps).subspan(2)),
              ElementsAre(Steps{}, Steps{}, Steps{1}, Steps{0, 2}));
}

TEST(Branches, StepsOfOneDepthShareABarrier) {
  StepSketch sketch(Api::vulkan);
  sketch.add_diamond();
  EXPECT_THAT(phases_of(sketch.schedule()), ElementsAre(0, 1, 1, 2, 2, 3));
  EXPECT_THAT(sketch.new_indices, ElementsAre(0, 1, 3, 2, 4, 5));
}

TEST(Branches, NoneWhereTheyWouldNotPay) {
  const auto is_serial = Each(testing::Field(&Step::begins_phase, true));
  for (const Api api : {Api::cuda, Api::vulkan}) {
    StepSketch large(api);
    large.add_diamond(1000);
    for (size_t i = 1; i <= 4; ++i) large.program.steps[i].seconds = 100e-6;
    EXPECT_THAT(large.schedule().steps, is_serial);

    StepSketch hungry(api);
    hungry.add_diamond(4, 64 << 20);
    EXPECT_LT(hungry.schedule().scratch_bytes, 65 << 20);
  }

  StepSketch brief(Api::cuda);
  brief.add_diamond();
  for (Step& step : brief.program.steps) step.seconds = 1e-6;
  EXPECT_THAT(brief.schedule().steps, is_serial);

  StepSketch on_host(Api::cpu);
  on_host.add_diamond();
  EXPECT_THAT(on_host.schedule().steps, is_serial);
}

TEST(Branches, InterleavedPartsOfAConcatAreIndependentOnlyInATaskGraph) {
  const auto share_a_phase = [](Api api, Memory memory, ir::ValueId second_value) {
    StepSketch sketch(api);
    sketch.add_diamond();
    sketch.program.steps[2].buffers.push_back({memory, 0, 0, 16, true, 100});
    sketch.program.steps[4].buffers.push_back({memory, 0, 0, 16, true, second_value});
    const std::vector<int> phases = phases_of(sketch.schedule());
    return phases[sketch.new_indices[2]] == phases[sketch.new_indices[4]];
  };
  EXPECT_TRUE(share_a_phase(Api::cuda, Memory::output, 101));
  EXPECT_FALSE(share_a_phase(Api::cuda, Memory::output, 100));
  EXPECT_FALSE(share_a_phase(Api::cuda, Memory::state, 101));
  EXPECT_FALSE(share_a_phase(Api::vulkan, Memory::output, 101));
}

TEST(Branches, AnOutputIsStillWrittenAfterEarlierStepsHaveReadTheInputs) {
  StepSketch sketch(Api::cuda);
  sketch.add_diamond();
  sketch.program.steps[2].buffers.push_back({Memory::input, 0, 0, 16});
  sketch.program.steps[4].buffers.push_back({Memory::output, 0, 0, 16, true});
  const std::vector<int> phases = phases_of(sketch.schedule());
  EXPECT_LT(phases[2], phases[4]);
}

TEST(Branches, TheHarnessHasANetworkWithThemAndTheyCanBeSwitchedOff) {
  harness::ModelBuilder m(DataType::f16);
  const ops::Model model = m.finish({harness::inception(m, m.input({1, 16, 8, 8}))});
  for (const devices::Backend& backend : devices::all()) {
    if (backend.api != Api::cuda && backend.api != Api::vulkan) continue;
    const Target target = backend.target_named(backend.api == Api::cuda ? "sm_90a" : "nvidia");
    // At this size it would fuse some of the branches.
    compile::Options options;
    options.set("disable-kernel", "shared.pixel_chain");
    const Program with = compile::for_target(model, options, target, backend.kernels());
    const Program without =
        compile::for_target(model, options.set("without", "branches"), target, backend.kernels());
    EXPECT_LT(phases_of(with).back(), phases_of(without).back());
    EXPECT_THAT(without.steps, Each(testing::Field(&Step::begins_phase, true)));
  }
}

}  // namespace
}  // namespace nnpass::plan
