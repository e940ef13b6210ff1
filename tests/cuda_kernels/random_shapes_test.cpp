// Each hand-written kernel against the interpreter, on seeded random shapes and schedules.
// NNPASS_TEST_SEEDS sets how many; the default keeps the simulator quick.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "cuda/simulator/simulator.h"
#include "cuda_kernels/random_convolution.h"
#include "harness/cases.h"
#include "harness/harness.h"

namespace nnpass::test {
namespace {

const bool kSimulated = simulator::register_devices();

struct Trial {
  explicit Trial(int seed) : rng(seed) {}

  void knob(const char* name, int64_t value) { settings += fmt::format(";knob={}={}", name, value); }

  /// Mostly float16.
  DataType tensor_core_type() {
    if (is_float32) return DataType::f32;
    if (!rng.one_in(4)) return DataType::f16;
    if (rng.one_in(2)) return DataType::bf16;
    settings += ";precision=tf32";
    return DataType::f32;
  }

  /// Sometimes a range, of which the harness runs both ends.
  ir::Expr extent(int64_t low, int64_t high) {
    const int64_t size = rng.between(low, high);
    return rng.one_in(4) && size > low
               ? graph.add_size(fmt::format("size{}", graph.sizes.size()), {low, size})
               : size;
  }

  void end_with(ir::ValueId value) {
    graph.outputs.push_back({"output", value});
    if (graph.values[value].shape.size() > 2 && rng.one_in(2)) {
      settings += ";layout=input0=channels-last;layout=output=channels-last";
    }
  }

  Rng rng;
  ir::Graph graph;
  std::string settings;
  /// At its own accuracy, and with constant weights.
  bool is_float32 = false;
};

void any_convolution(Trial& trial) {
  Rng& rng = trial.rng;
  ConvolutionShape shape = {.type = trial.tensor_core_type(), .batch = trial.extent(1, 3)};
  const int64_t rank = rng.among({1, 2, 2, 2, 3});
  shape.stride = rng.among({1, 1, 2});
  shape.dilation = rng.among({1, 1, 2});
  shape.pads = !rng.one_in(4);
  const bool is_pointwise = rng.one_in(4);
  for (int i = 0; i < rank; ++i) {
    shape.taps.push_back(is_pointwise ? 1 : rng.between(1, 3));
    shape.picture.push_back(trial.extent(5, rank == 1 ? 90 : rank == 2 ? 13 : 6));
  }
  shape.groups = rng.among({1, 1, 1, 3});
  shape.sources = {shape.groups * rng.among({16, 20, 64, 72})};
  if (shape.groups == 1 && rng.one_in(3)) shape.sources.push_back(rng.among({5, 8}));
  shape.outputs = shape.groups * rng.among({3, 16, 40, 72});
  shape.has_constant_weights = !rng.one_in(5) || trial.is_float32;
  shape.has_residual = rng.one_in(2);
  trial.end_with(add_convolution(trial.graph, shape));
}

void matrix_product(Trial& trial) {
  Rng& rng = trial.rng;
  const DataType type = trial.tensor_core_type();
  const int64_t batch = rng.between(1, 3);
  const ir::Expr rows = trial.extent(1, 150);
  const int64_t depth = rng.among({7, 64, 200, 512});
  const int64_t columns = rng.among({1, 24, 100, 128});
  ir::Graph& graph = trial.graph;
  const ir::Operand a = graph.operand(graph.add_input("input0", type, {batch, rows, depth}));
  ir::Operand b = {type, {batch, depth, columns}};
  const ir::Index at = axes(b.shape);
  b.element = rng.one_in(2) || trial.is_float32
                  ? graph.load(add_weights(graph, type, {columns, depth}, 0.2), {at[2], at[1]})
                  : graph.load(graph.add_input("input1", type, b.shape), at);
  graph.outputs.push_back({"output", graph.add_node(type, {batch, rows, columns}, ir::MatMul{a, b})});
}

void gemm(Trial& trial) {
  trial.rng.one_in(4) ? matrix_product(trial) : any_convolution(trial);
  trial.knob("small_products", 1);
  if (trial.rng.one_in(2)) trial.knob("share_taps", 1);
  if (trial.rng.one_in(3)) return;
  trial.knob("tile_rows", trial.rng.among({64, 128}));
  trial.knob("tile_columns", trial.rng.among({24, 32, 64, 128}));
  trial.knob("step_chunks", trial.rng.among({2, 4}));
  trial.knob("stages", trial.rng.among({2, 3, 4}));
}

void gemm_in_parts(Trial& trial) {
  trial.is_float32 = true;
  trial.rng.one_in(4) ? matrix_product(trial) : any_convolution(trial);
  if (trial.rng.one_in(2)) trial.settings += ";knob=share_taps=1;knob=direct=1";
  if (trial.rng.one_in(3)) return;
  trial.knob("tile_rows", trial.rng.among({64, 128}));
  trial.knob("tile_columns", trial.rng.among({24, 32, 64}));
  trial.knob("split_ahead", trial.rng.between(0, 1));
}

void rows(Trial& trial) {
  Rng& rng = trial.rng;
  ConvolutionShape shape = {.type = trial.tensor_core_type(), .batch = trial.extent(1, 2)};
  shape.picture = {trial.extent(6, 17), trial.extent(6, 140)};
  shape.taps = rng.one_in(3) ? std::vector{rng.between(2, 5), rng.between(1, 5)} : std::vector<int64_t>{3, 3};
  shape.pads = !rng.one_in(4);
  shape.sources = {rng.among({16, 24, 32})};
  if (rng.one_in(2)) shape.sources.push_back(rng.among({9, 16}));
  // A named size must be a whole dimension of some input.
  shape.upsamples_first_source = shape.sources.size() == 2;
  shape.outputs = rng.among({4, 12, 32, 48, 88});
  shape.has_constant_weights = !rng.one_in(5);
  shape.has_residual = rng.one_in(3);
  const ir::ValueId result = add_convolution(trial.graph, shape);
  const int64_t ending = rng.between(0, 2);
  trial.end_with(ending == 0   ? result
                 : ending == 1 ? add_max_pool(trial.graph, result)
                               : add_pixel_shuffle(trial.graph, result));
  trial.knob("small_pictures", 1);
  if (rng.one_in(2)) trial.knob("teams", rng.between(1, 2));
}

void stem_rows(Trial& trial) {
  Rng& rng = trial.rng;
  const int64_t channels = rng.among({1, 3, 4, 9});
  const ir::ValueId between =
      add_convolution(trial.graph, {.type = rng.one_in(4) ? DataType::bf16 : DataType::f16,
                                    .batch = trial.extent(1, 2),
                                    .picture = {trial.extent(9, 14), trial.extent(9, 130)},
                                    .sources = {channels},
                                    .outputs = rng.among({16, 32, 48}),
                                    .taps = {rng.between(2, 5), rng.between(1, channels > 4 ? 3 : 5)},
                                    .pads = !rng.one_in(4),
                                    .has_residual = rng.one_in(4)});
  const ConvolutionShape second = {.outputs = rng.among({3, 16, 32}),
                                   .taps = {rng.between(2, 3), rng.between(2, 3)},
                                   .pads = !rng.one_in(4),
                                   .has_residual = rng.one_in(3)};
  const ir::ValueId result = add_convolution(trial.graph, second, between);
  trial.end_with(rng.one_in(2) ? result : add_max_pool(trial.graph, result));
  trial.knob("small_pictures", 1);
  trial.knob("teams", rng.between(1, 2));
}

void stem(Trial& trial) {
  Rng& rng = trial.rng;
  const int64_t channels = rng.between(1, 12);
  trial.end_with(
      add_convolution(trial.graph, {.type = rng.one_in(4) ? DataType::bf16 : DataType::f16,
                                    .batch = trial.extent(1, 2),
                                    .picture = {trial.extent(13, 30), trial.extent(13, 100)},
                                    .sources = {channels},
                                    .outputs = rng.among({5, 16, 48, 72}),
                                    .taps = {rng.between(1, channels > 4 ? 3 : 7), rng.between(1, 7)},
                                    .stride = rng.between(1, 2),
                                    .dilation = rng.among({1, 1, 2}),
                                    .pads = !rng.one_in(4),
                                    .has_residual = rng.one_in(3)}));
}

ir::ValueId add_depthwise(Trial& trial, DataType type, int64_t channels) {
  Rng& rng = trial.rng;
  trial.knob("rows", rng.among({1, 2, 4}));
  return add_convolution(trial.graph, {.type = type,
                                       .batch = trial.extent(1, 2),
                                       .picture = {trial.extent(9, 20), trial.extent(9, 40)},
                                       .sources = {channels},
                                       .outputs = channels,
                                       .groups = channels,
                                       .taps = {rng.between(1, 5), rng.between(1, 3)},
                                       .stride = rng.between(1, 2),
                                       .dilation = rng.among({1, 1, 2}),
                                       .pads = !rng.one_in(4),
                                       .has_residual = rng.one_in(3)});
}

void depthwise(Trial& trial) {
  trial.end_with(add_depthwise(trial, trial.tensor_core_type(), trial.rng.among({3, 8, 20, 32})));
}

void separable(Trial& trial) {
  const ir::ValueId between = add_depthwise(trial, DataType::f32, trial.rng.among({4, 20, 32}));
  const ConvolutionShape pointwise = {
      .outputs = trial.rng.among({3, 16, 24}), .taps = {1, 1}, .has_residual = trial.rng.one_in(2)};
  trial.end_with(add_convolution(trial.graph, pointwise, between));
}

void wide_depthwise(Trial& trial) {
  Rng& rng = trial.rng;
  const int64_t channels = rng.among({8, 20});
  trial.end_with(add_convolution(trial.graph, {.type = trial.tensor_core_type(),
                                               .picture = {trial.extent(14, 20), trial.extent(14, 20)},
                                               .sources = {channels},
                                               .outputs = channels,
                                               .groups = channels,
                                               .taps = {rng.between(5, 7), rng.between(6, 7)},
                                               .stride = rng.between(1, 2),
                                               .dilation = rng.among({1, 1, 2}),
                                               .pads = !rng.one_in(4)}));
  trial.knob("rows", rng.among({2, 4, 7}));
}

void expand_depthwise(Trial& trial) {
  Rng& rng = trial.rng;
  const int64_t channels = rng.among({12, 32, 72});
  const ir::ValueId between =
      add_convolution(trial.graph, {.type = rng.one_in(4) ? DataType::bf16 : DataType::f16,
                                    .batch = trial.extent(1, 2),
                                    .picture = {trial.extent(7, 16), trial.extent(7, 22)},
                                    .sources = {rng.among({5, 24, 72})},
                                    .outputs = channels,
                                    .taps = {1, 1},
                                    .has_residual = rng.one_in(3)});
  const ConvolutionShape depthwise = {.outputs = channels,
                                      .groups = channels,
                                      .taps = {rng.between(1, 3), rng.between(2, 5)},
                                      .stride = rng.between(1, 2),
                                      .pads = !rng.one_in(4),
                                      .has_residual = rng.one_in(3)};
  trial.end_with(add_convolution(trial.graph, depthwise, between));
  if (rng.one_in(2)) trial.settings += ";knob=columns=32;knob=tile_height=4;knob=rows=2";
}

void check_kernel(const std::string& kernel, void (*make_trial)(Trial&), int usual_seeds = 6) {
  const int seeds = harness::seeds_wanted().value_or(usual_seeds);
  bool has_run = false;
  for (const harness::TestDevice& device : harness::devices()) {
    const Target& target = device.device->target();
    if (target.compute_capability < 80 || (kernel.ends_with("wgmma") && target.architecture != "sm_90a"))
      continue;
    for (int seed = 0; seed < seeds; ++seed) {
      Trial trial(seed + target.compute_capability * 1000);
      make_trial(trial);
      harness::Setup setup;
      setup.options.set_all("pin=" + kernel + trial.settings);
      const harness::Outcome outcome = harness::run(device, trial.graph, setup);
      SCOPED_TRACE(
          fmt::format("{}, seed {}{}\n{}", device.name, seed, trial.settings, to_string(trial.graph)));
      ASSERT_TRUE(outcome.matches);
      EXPECT_THAT(outcome.kernels, testing::Contains(kernel));
      has_run = true;
    }
  }
  if (!has_run) GTEST_SKIP() << "no device or simulator that " << kernel << " serves";
}

TEST(RandomShapes, GemmWithMma) { check_kernel("cuda.conv_gemm_mma", gemm); }
TEST(RandomShapes, GemmWithWgmma) { check_kernel("cuda.conv_gemm_wgmma", gemm); }
TEST(RandomShapes, Float32WithMma) { check_kernel("cuda.conv_gemm_mma", gemm_in_parts, 1); }
TEST(RandomShapes, Float32WithWgmma) { check_kernel("cuda.conv_gemm_wgmma", gemm_in_parts, 2); }
TEST(RandomShapes, Float32WithMatrices) { check_kernel("shared.matrix_product", gemm_in_parts, 1); }
TEST(RandomShapes, RowsWithMma) { check_kernel("cuda.conv_rows_mma", rows); }
TEST(RandomShapes, RowsWithWgmma) { check_kernel("cuda.conv_rows_wgmma", rows); }
TEST(RandomShapes, StemRowsWithMma) { check_kernel("cuda.stem_rows_mma", stem_rows); }
TEST(RandomShapes, StemRowsWithWgmma) { check_kernel("cuda.stem_rows_wgmma", stem_rows); }
TEST(RandomShapes, Stem) { check_kernel("cuda.conv_stem", stem); }
TEST(RandomShapes, Depthwise) { check_kernel("cuda.depthwise", depthwise); }
TEST(RandomShapes, WideDepthwise) { check_kernel("cuda.depthwise", wide_depthwise); }
TEST(RandomShapes, ExpandDepthwise) { check_kernel("cuda.expand_depthwise", expand_depthwise); }
TEST(RandomShapes, SharedSeparable) { check_kernel("shared.separable", separable); }
TEST(RandomShapes, Separable) { check_kernel("cuda.separable", separable); }

// A thread takes a column of outputs only where there are enough to fill the device.
TEST(RandomShapes, ReduceSharesSlidingWindows) {
  for (const harness::TestDevice& device : harness::devices()) {
    if (device.device->target().api == Api::cpu) continue;
    Trial trial(device.device->target().compute_capability);
    const int64_t taps = trial.rng.between(4, 7);
    const int64_t width = 4 + 8000 * device.device->target().processors / (60 * taps);
    trial.end_with(add_convolution(trial.graph, {.type = DataType::f32,
                                                 .picture = {60, trial.extent(width - 3, width)},
                                                 .sources = {1},
                                                 .outputs = 1,
                                                 .taps = {taps, 2},
                                                 .dilation = trial.rng.between(1, 2)}));
    harness::Setup setup;
    setup.options.set_all("pin=shared.reduce");
    EXPECT_TRUE(harness::run(device, trial.graph, setup).matches) << device.name;
  }
}

// With all 132 multiprocessors, small shapes get the small tiles and the split-K that the real card gives
// them.
TEST(SimulatedH200, RandomShapesMatchWithItsOwnChoices) {
  const harness::TestDevice h200 = simulator::test_device("h200", 132);
  for (int seed = 0; seed < harness::seeds_wanted().value_or(4); ++seed) {
    Trial trial(seed);
    (seed % 2 == 0 ? any_convolution : matrix_product)(trial);
    harness::Setup setup;
    setup.options.set_all(trial.settings);
    EXPECT_TRUE(harness::run(h200, trial.graph, setup).matches) << "seed " << seed << trial.settings;
  }
}

TEST(SimulatedH200, CasesMatchWithItsOwnChoices) {
  const harness::TestDevice h200 = simulator::test_device("h200", 132);
  for (const char* name : {"conv_3x3_f16", "product_one_row_f16", "inverted_residual_f16", "attention_f16"}) {
    const auto tested = std::ranges::find(harness::cases(), name, &harness::Case::name);
    ASSERT_NE(tested, harness::cases().end()) << name;
    EXPECT_TRUE(harness::run(h200, tested->model, tested->setup).matches) << name;
  }
}

}  // namespace
}  // namespace nnpass::test
