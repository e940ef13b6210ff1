#include <algorithm>
#include <thread>

#include "api/support.h"

namespace nnpass::api_test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

Graph from_bytes(const std::vector<std::byte>& bytes) { return parse_saved(bytes.data(), bytes.size()); }

TEST_P(OnEachDevice, ASavedProgramLoadsFromMemoryWithoutBeingCompiledAgain) {
  auto bytes = compile_to_memory(two_step_graph(), device);
  EXPECT_EQ(bytes, compile_to_memory(two_step_graph(), device));
  const Graph graph = from_bytes(bytes);
  std::fill(bytes.begin(), bytes.end(), std::byte{0});
  const Program program = device.compile(graph);
  EXPECT_THAT(run(Bindings(program), filled({f32, {1, 2}}, {1, 1})), ElementsAre(22, 32));
  EXPECT_THAT(program.explain(), Not(HasSubstr("compiled again")));
  EXPECT_EQ(program.explain(), device.compile(two_step_graph()).explain());
}

TEST_P(OnEachDevice, ASavedGraphThatWasAddedToIsCompiledAgain) {
  const Graph graph = from_bytes(compile_to_memory(two_step_graph(), device));
  graph.output("z", relu(Value{graph, "y"}));
  EXPECT_EQ(device.compile(graph).outputs().size(), 2U);
}

TEST_P(OnEachDevice, ASavedProgramKeepsItsRangesAndLayouts) {
  const Graph original = relu_graph({f32, {1, 2, free_size, 2}, Layout::channels_last});
  const CompileOptions options = {.shapes = {"1x2x1..3x2"}};
  const Graph graph = from_bytes(compile_to_memory(original, device, options));
  EXPECT_EQ(graph.inputs()[0].desc.layout, Layout::channels_last);
  const Program program = device.compile(graph, options);
  EXPECT_THAT(program.explain(), Not(HasSubstr("compiled again")));
  EXPECT_THAT(run(Bindings(program), filled({f32, {1, 2, 1, 2}, Layout::channels_last}, {1, -2, 3, 4})),
              ElementsAre(1, 3, 0, 4));
  EXPECT_THAT(device.compile(graph, {.shapes = {"x=1x2x7x2"}}).inputs()[0].desc.sizes,
              ElementsAre(1, 2, 7, 2));
}

TEST(Saved, EveryChangedOrMissingByteIsNoticed) {
  const auto bytes = compile_to_memory(two_step_graph(), {});
  for (size_t i = 0; i < bytes.size(); ++i) {
    auto changed = bytes;
    changed[i] ^= std::byte{4};
    EXPECT_THROW(from_bytes(changed), Exception) << i;
    EXPECT_THROW(parse_saved(bytes.data(), i), Exception) << i;
  }
}

TEST(Saved, CannotPassForAnOnnxFile) {
  const auto bytes = compile_to_memory(two_step_graph(), {});
  EXPECT_THAT(refusal([&] { parse_onnx(bytes.data(), bytes.size()); }),
              HasSubstr("a saved program, which holds code"));
}

TEST_P(OnEachDevice, ACompileOnAWorkerReportsProgressAndCanBeCancelledAtAnyPoint) {
  std::vector<double> reports;
  std::thread worker([&] {
    const auto record = [&, own = std::this_thread::get_id()](const char*, double done) {
      EXPECT_EQ(std::this_thread::get_id(), own);
      reports.push_back(done);
      return true;
    };
    device.compile(two_step_graph(), {.progress = record});
  });
  worker.join();
  ASSERT_GT(reports.size(), 5U);
  EXPECT_TRUE(std::is_sorted(reports.begin(), reports.end()));
  EXPECT_EQ(reports.front(), 0);
  EXPECT_EQ(reports.back(), 1);

  for (const double limit : reports) {
    int refusals = 0;
    const auto cancel = [&](const char*, double done) { return done < limit || ++refusals == 0; };
    refusal([&] { device.compile(two_step_graph(), {.progress = cancel}); }, NNPASS_ERROR_CANCELLED);
    EXPECT_EQ(refusals, 1);
  }
  EXPECT_THAT(run(Bindings(device.compile(two_step_graph())), filled({f32, {1, 2}}, {1, 1})),
              ElementsAre(22, 32));
}

}  // namespace
}  // namespace nnpass::api_test
