// Kernels that overlap, and sums that several blocks share, must not make one run differ from the next.
#include <gtest/gtest.h>

#include "compile/compile.h"
#include "harness/harness.h"
#include "harness/networks.h"
#include "runtime/bindings.h"

namespace nnpass::test {
namespace {

void expect_same_bits(std::string (*network)(harness::ModelBuilder&, const std::string&),
                      const harness::Ints& sizes, std::string_view settings = "") {
  const harness::TestDevice* gpu = harness::find_device("cuda");
  if (gpu == nullptr) GTEST_SKIP() << "needs a GPU, since the simulator has no timing to vary";
  harness::ModelBuilder builder(DataType::f16);
  const ops::Model model = builder.finish({network(builder, builder.input(sizes))});
  const auto program =
      compile::for_device(model, compile::Options().set_all(settings), gpu->device, gpu->kernels);

  runtime::Device& device = *gpu->device;
  const runtime::TensorDescription in = runtime::describe(program->program().inputs[0], {});
  const runtime::TensorDescription out = runtime::describe(program->program().outputs[0], {});
  const auto input = device.allocate(in.bytes());
  const auto output = device.allocate(out.bytes());
  runtime::Bindings bindings(program);
  bindings.set_input(0, {in, input->region()});
  bindings.set_output(0, {out, output->region()});

  // Two inputs take turns, so that a read that comes too early finds the wrong values.
  std::array<Bytes, 2> inputs;
  std::array<std::vector<std::byte>, 2> first_results;
  std::vector<std::byte> result(out.bytes());
  for (int run = 0; run < 1000; ++run) {
    if (run < 2) inputs[run] = harness::random_content(in.type, in.bytes() / 2, run + 1);
    device.upload(input->region(), inputs[run % 2].span());
    bindings.run();
    device.download(output->region(), result);
    if (run < 2) first_results[run] = result;
    ASSERT_TRUE(result == first_results[run % 2]) << "run " << run;
  }
  EXPECT_FALSE(first_results[0] == first_results[1]);
}

TEST(AThousandRuns, OfAFrame) { expect_same_bits(harness::denoiser, {1, 9, 272, 480}); }
TEST(AThousandRuns, OfInvertedResiduals) { expect_same_bits(harness::inverted_residual, {4, 16, 28, 28}); }
TEST(AThousandRuns, WithDividedSums) {
  expect_same_bits(harness::resnet, {2, 3, 64, 64}, "knob=split=3;knob=small_products=1");
}

}  // namespace
}  // namespace nnpass::test
