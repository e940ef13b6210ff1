#include "plan/placement.h"

#include <gtest/gtest.h>

#include <random>

#include "compile/compile.h"
#include "plan/test_kernels.h"

namespace nnpass::plan {
namespace {

/// Like a network's tensors: one for each step, most of them short-lived.
std::vector<Lifetime> random_lifetimes(int seed) {
  std::mt19937 random(seed);
  std::vector<Lifetime> blocks(5 + random() % 100);
  for (int step = 0; step < std::ssize(blocks); ++step) {
    const int steps = 1 + static_cast<int>(random() % 4 == 0 ? random() % 20 : 0);
    blocks[step] = {static_cast<int64_t>((random() % 6) << random() % 4) * kAlignment, step, step + steps};
  }
  return blocks;
}

TEST(Placement, BlocksStayApartAndNearTheLeastPossible) {
  for (int seed = 0; seed < 300; ++seed) {
    const std::vector<Lifetime> blocks = random_lifetimes(seed);
    const Placement placement = place(blocks);
    EXPECT_LE(placement.bytes, peak_live_bytes(blocks) * 6 / 5) << seed;
    for (size_t a = 0; a < blocks.size(); ++a) {
      const int64_t start = placement.offsets[a];
      ASSERT_TRUE(start >= 0 && start % kAlignment == 0 && start + blocks[a].bytes <= placement.bytes)
          << seed;
      for (size_t b = 0; b < a; ++b) {
        const int64_t shared = std::min(start + blocks[a].bytes, placement.offsets[b] + blocks[b].bytes) -
                               std::max(start, placement.offsets[b]);
        ASSERT_TRUE(blocks[b].last < blocks[a].first || shared <= 0) << seed;
      }
    }
  }
}

TEST(Placement, AChainNeedsOnlyItsLargestPair) {
  const std::vector<Lifetime> chain = {{10, 0, 1}, {6, 1, 2}, {6, 2, 3}, {10, 3, 4}};
  EXPECT_EQ(peak_live_bytes(chain), 16);
  EXPECT_EQ(place(chain).bytes, 16);
}

constexpr int kNodes = 20'000;

/// Anything quadratic would take minutes. The one kernel does nothing, so that only planning is at work.
Program plan_large_graph(bool is_wide, std::string_view settings) {
  ir::Graph graph;
  ir::ValueId last = graph.add_input("x", DataType::f32, {8});
  ir::Concat all;
  for (int i = 0; i < kNodes; ++i) {
    last = graph.add_map(DataType::f32, {8},
                         [&](const ir::Index& at) { return graph.load(is_wide ? 0 : last, at) * (i + 2); });
    all.parts.push_back(graph.operand(last));
  }
  graph.outputs.push_back({"y", is_wide ? graph.add_node(DataType::f32, {8 * kNodes}, all) : last});

  const auto offer = [](Site& site) {
    return Offer{.build = [id = site.id](Builder& builder) {
      Signature signature(builder);
      for (const ir::ValueId value : inputs_of(builder.graph().nodes[id])) signature.read(value);
      signature.write(builder.graph().nodes[id].stores[0].value);
      builder.add_step(signature, Dispatch());
    }};
  };
  const std::vector<Kernel> kernels = {{"idle", 0, offer}};
  return compile::for_target(std::move(graph), compile::Options().set_all(settings), Target(), kernels);
}

TEST(LargeGraphs, AChainIsFused) { EXPECT_LT(plan_large_graph(false, "").steps.size(), kNodes / 50); }

TEST(LargeGraphs, AWideOneIsPlaced) {
  const Program program = plan_large_graph(true, "without=concat-in-place");
  EXPECT_EQ(program.scratch_bytes, kNodes * kAlignment);
}

}  // namespace
}  // namespace nnpass::plan
