#include "tune/paired.h"

#include <gtest/gtest.h>

#include <random>

#include "compile/compile.h"
#include "harness/harness.h"
#include "harness/model_builder.h"

namespace nnpass::tune {
namespace {

TEST(Paired, TheIntervalIsThatOfAPairedTTest) {
  int count = 0;
  const Comparison comparison = Pairs([] { return 100.0; }, [&] { return 93.0 + count++; }).finish();
  // scipy.stats.ttest_rel(range(93, 113), [100] * 20).confidence_interval()
  EXPECT_NEAR(comparison.difference() - comparison.margin, -0.268811, 1e-5);
  EXPECT_NEAR(comparison.difference() + comparison.margin, 5.268811, 1e-5);
  EXPECT_EQ(comparison.won_by_first, 12);
  EXPECT_EQ(comparison.won_by_second, 7);
  EXPECT_FALSE(comparison.differs());
}

/// Each timing is off by about 0.4%, and the device slows by 0.1% from one to the next.
int differences_in_100_trials(double real_share) {
  std::mt19937 random(1);
  int found = 0;
  for (int trial = 0; trial < 100; ++trial) {
    double drift = 1;
    const auto timer_of = [&](double seconds) {
      return
          [&, seconds] { return seconds * (drift += 0.001) * std::normal_distribution(1.0, 0.004)(random); };
    };
    found += Pairs(timer_of(1), timer_of(1 + real_share)).finish().differs() ? 1 : 0;
  }
  return found;
}

TEST(Paired, FindsHalfAPercentUnderNoiseAndDrift) {
  EXPECT_LE(differences_in_100_trials(0), 10);
  EXPECT_GE(differences_in_100_trials(0.005), 80);
}

/// A program of equal steps, in memory of its own.
class Layers {
 public:
  Layers(const harness::TestDevice& device, int count) : device_(device) {
    harness::ModelBuilder m(DataType::f16);
    std::string x = m.input({1, 32, 32, 32});
    for (int i = 0; i < count; ++i) x = m.same_conv(x, 32, 32);
    program_ = compile::for_target(m.finish({x}), {}, device.device->target(), device.kernels);
  }

  runtime::Bindings& load_afresh() {
    auto loaded = std::make_shared<runtime::LoadedProgram>(device_.device, program_);
    bindings_.emplace(loaded);
    const runtime::TensorDescription description = bindings_->describe_output(0);
    for (auto& tensor : tensors_) tensor = device_.device->allocate(description.bytes());
    device_.device->upload(tensors_[0]->region(),
                           runtime::random_content(DataType::f16, description.bytes() / 2, 1).span());
    bindings_->set_input(0, {description, tensors_[0]->region()});
    bindings_->set_output(0, {description, tensors_[1]->region()});
    return *bindings_;
  }

 private:
  const harness::TestDevice& device_;
  plan::Program program_;
  std::array<std::unique_ptr<runtime::Allocation>, 2> tensors_;
  std::optional<runtime::Bindings> bindings_;
};

/// One layer more than 200 is a real difference of 0.5%.
void count_differences_on_a_gpu(int extra_layers, int fewest, int most) {
  const harness::TestDevice* device = harness::find_device("cuda");
  if (device == nullptr) GTEST_SKIP() << "it needs a CUDA device";
  Layers first(*device, 200);
  Layers second(*device, 200 + extra_layers);
  int found = 0;
  int beyond_margin = 0;
  std::vector<double> percents;
  Comparison last;
  for (int trial = 0; trial < 100; ++trial) {
    last = compare(first.load_afresh(), second.load_afresh());
    found += last.differs() && (extra_layers == 0 || last.difference() > 0) ? 1 : 0;
    beyond_margin += last.differs_by(0) ? 1 : 0;
    percents.push_back(100 * last.difference() / last.first);
  }
  std::ranges::sort(percents);
  fmt::print(
      R"({{"extra_layers": {}, "different": {}, "beyond_margin": {}, "us": {:.1f}, "margin_us": {:.2f}, )"
      R"("percent_5th_50th_95th": [{:.3f}, {:.3f}, {:.3f}]}}{})",
      extra_layers, found, beyond_margin, last.first * 1e6, last.margin * 1e6, percents[5], percents[50],
      percents[94], '\n');
  EXPECT_GE(found, fewest);
  EXPECT_LE(found, most);
}

TEST(PairedOnAGpu, AProgramIsSeldomCalledDifferentFromItself) { count_differences_on_a_gpu(0, 0, 10); }
TEST(PairedOnAGpu, HalfAPercentIsMostlyFound) { count_differences_on_a_gpu(1, 80, 100); }

}  // namespace
}  // namespace nnpass::tune
