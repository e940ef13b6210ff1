#include <gmock/gmock.h>

#include "compile/deferred_bindings.h"
#include "harness/harness.h"
#include "harness/model_builder.h"

namespace nnpass::compile {
namespace {

using harness::ModelBuilder;
using testing::ElementsAre;

std::shared_ptr<DeferredProgram> deferred(const ops::Model& model, const Options& options = {},
                                          const harness::TestDevice& device = harness::devices().front()) {
  return std::make_shared<DeferredProgram>(model, options, device.device, device.kernels, "a test");
}

HeldTensor holding(const DeferredProgram& program, const runtime::TensorDescription& description,
                   const std::vector<float>& elements) {
  const std::shared_ptr<runtime::Allocation> memory = program.device()->allocate(description.bytes());
  const runtime::Region region = {memory->region().handle, memory->region().offset, description.bytes()};
  program.device()->upload(region, std::as_bytes(std::span(elements)));
  return {{description, region}, memory};
}

std::vector<float> elements_of(const DeferredProgram& program, const runtime::Tensor& tensor) {
  std::vector<float> elements(tensor.description.bytes() / sizeof(float));
  program.device()->download({tensor.memory.handle, tensor.memory.offset, tensor.description.bytes()},
                             std::as_writable_bytes(std::span(elements)));
  return elements;
}

ops::Model dense_layer() {
  ModelBuilder m;
  return m.finish({m.op("MatMul", {m.input({-1, 64}), m.weights({64, 64})})});
}

/// The rows of x whose largest element is positive.
ops::Model positive_rows() {
  ModelBuilder m;
  const std::string x = m.input({3, 2});
  const std::string largest = m.op("ReduceMax", {x, m.integers({1})}, {{"keepdims", int64_t{0}}});
  return m.finish({m.op("Compress", {x, m.op("Greater", {largest, m.scalar(0)})}, {{"axis", int64_t{0}}})});
}

TEST(Deferred, AllShapesReadOneCopyOfTheWeights) {
  // A GPU packs weights for its tiles, which differ from rung to rung.
  const harness::TestDevice* cpu = harness::find_device("cpu");
  if (cpu == nullptr) GTEST_SKIP() << "the CPU is not among the devices to test";
  const auto program = deferred(dense_layer(), {}, *cpu);
  const auto first = program->for_shapes({{40, 64}}).variant;
  ASSERT_EQ(first->weights.size(), 1);
  EXPECT_GE(first->weights[0]->region().bytes, 64 * 64 * 4);
  for (const int64_t rows : {1, 5, 200}) {
    const auto other = program->for_shapes({{rows, 64}}).variant;
    EXPECT_EQ(other->weights, first->weights);
    EXPECT_EQ(other->program->program().persistent_bytes, 0);
  }
}

TEST(Deferred, RungsEndAtPowersOfTwo) {
  const auto rung = [](int64_t size, Api api) {
    const ir::Interval range = rung_of(size, {.api = api});
    return std::pair(range.min, range.max);
  };
  using testing::Pair;
  EXPECT_THAT(rung(1, Api::cpu), Pair(1, 1));
  EXPECT_THAT(rung(3, Api::cpu), Pair(2, 16));
  EXPECT_THAT(rung(3, Api::cuda), Pair(3, 4));
  EXPECT_THAT(rung(256, Api::cpu), Pair(129, 256));
  EXPECT_THAT(rung(257, Api::cuda), Pair(257, 512));
}

TEST(Deferred, KeepsTheShapesThatWereUsedLast) {
  const auto program = deferred(dense_layer(), Options().set("without", "ladder"));
  const std::weak_ptr<const Variant> idle = program->for_shapes({{100, 64}}).variant;
  const std::weak_ptr<const Variant> busy = program->for_shapes({{200, 64}}).variant;
  constexpr int64_t kOthers = DeferredProgram::kMostShapes;
  for (int64_t rows = 1; rows <= kOthers; ++rows) {
    program->for_shapes({{rows, 64}});
    program->for_shapes({{200, 64}});
  }
  EXPECT_EQ(program->compile_count(), kOthers + 2);
  EXPECT_TRUE(idle.expired());
  EXPECT_FALSE(busy.expired());
}

TEST(Deferred, StagesAreCompiledOnceForEachRung) {
  const auto program = deferred(positive_rows());
  DeferredBindings bindings(program);
  const auto run = [&](const std::vector<float>& x) {
    bindings.set("x", holding(*program, {DataType::f32, {3, 2}}, x));
    EXPECT_EQ(bindings.ready(), nullptr);
    bindings.run_in_stages();
    return elements_of(*program, bindings.output(program->model().outputs[0])->tensor);
  };
  EXPECT_THAT(run({1, 2, -3, -4, 5, 6}), ElementsAre(1, 2, 5, 6));
  EXPECT_EQ(program->compile_count(), 2);
  EXPECT_THAT(run({-1, -2, 3, 4, 7, 8}), ElementsAre(3, 4, 7, 8));
  EXPECT_EQ(program->compile_count(), 2);
  EXPECT_THAT(run({-1, -2, 3, 4, -7, -8}), ElementsAre(3, 4));
  EXPECT_EQ(program->compile_count(), 3);
}

TEST(Deferred, StagesTakeAndGiveAnyStrides) {
  const auto program = deferred(positive_rows());
  DeferredBindings bindings(program);
  const HeldTensor output = holding(*program, {DataType::f32, {2, 2}, {3, 1}}, {9, 9, 9, 9, 9});
  bindings.set(program->model().outputs[0], output);
  bindings.set("x", holding(*program, {DataType::f32, {3, 2}, {1, 3}}, {1, -3, 5, 2, -4, 6}));
  bindings.run_in_stages();
  EXPECT_THAT(elements_of(*program, output.tensor), ElementsAre(1, 2, 9, 5, 6));

  bindings.set("x", holding(*program, {DataType::f32, {3, 2}}, {1, 1, 1, 1, 1, 1}));
  EXPECT_THAT([&] { bindings.run_in_stages(); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("but this run makes it float32 3x2")));
}

}  // namespace
}  // namespace nnpass::compile
