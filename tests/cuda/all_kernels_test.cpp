// Every kernel compiles, with NVRTC and no GPU, for each architecture that it serves.
#include <gmock/gmock.h>

#include <set>

#include "base/error.h"
#include "base/parallel.h"
#include "compile/compile.h"
#include "cuda/hand_made.h"
#include "devices/cuda/backend.h"
#include "devices/cuda/compiler.h"
#include "devices/cuda/launch_values.h"
#include "harness/cases.h"
#include "harness/networks.h"

namespace nnpass::cuda_test {
namespace {

namespace cuda = devices::cuda;

struct Instance {
  std::string origin;
  plan::Dispatch dispatch;
};

std::string two_convolutions(harness::ModelBuilder& m, const std::string& x) {
  return m.max_pool(m.relu(m.same_conv(m.relu(m.same_conv(x, 9, 32)), 32, 32)));
}

ops::Model inverted_bottleneck() {
  harness::ModelBuilder m(DataType::f16);
  const std::string wide = m.relu(m.conv(m.input({1, 24, 14, 14}), {96, 24, 1, 1}));
  const harness::Attributes window = {{"group", int64_t{96}}, {"pads", harness::Ints{1, 1, 1, 1}}};
  return m.finish({m.conv(m.relu(m.conv(wide, {96, 1, 3, 3}, window)), {24, 96, 1, 1})});
}

ops::Model attention_of_one_query() {
  harness::ModelBuilder m(DataType::f16);
  return m.finish(
      {m.op("Attention", {m.input({1, 4, 1, 64}), m.input({1, 2, 300, 64}), m.input({1, 2, 300, 64})})});
}

/// The usual cases, and frames that are too large to run in a test, since some kernels take only those.
std::vector<harness::Case> cases_to_compile() {
  std::vector<harness::Case> cases = {{"a bottleneck", inverted_bottleneck()},
                                      {"a token", attention_of_one_query()}};
  for (const auto network : {harness::denoiser, two_convolutions}) {
    harness::ModelBuilder builder(DataType::f16);
    const std::string output = network(builder, builder.input({1, 9, 1080, 1920}));
    cases.push_back({"a frame", builder.finish({output})});
  }
  cases.insert(cases.end(), harness::cases().begin(), harness::cases().end());
  return cases;
}

/// What the cases make of each kernel, by kernel and then by source.
class Instances {
 public:
  explicit Instances(const Target& target) : target_(target), kernels_(cuda::backend().kernels()) {
    const std::vector<harness::Case> cases = cases_to_compile();
    for (const harness::Case& each : cases) add(each, "");
    for (const auto& [kernel, where] : std::map(outranked_)) {
      if (!found_.contains(kernel)) add(*where, kernel);
    }
  }

  std::vector<std::string> unreached() const {
    std::vector<std::string> names;
    for (const plan::Kernel& kernel : kernels_) {
      // A loop's steps are those of the kernels in its body.
      if (!found_.contains(kernel.name) && kernel.name != "shared.loop") names.push_back(kernel.name);
    }
    return names;
  }

  std::vector<Instance> first_of_each_kernel(size_t count) const {
    std::vector<Instance> chosen;
    for (const auto& [kernel, instances] : found_) {
      std::copy_n(instances.begin(), std::min(count, instances.size()), std::back_inserter(chosen));
    }
    return chosen;
  }

 private:
  void add(const harness::Case& each, const std::string& pin) {
    compile::Options options = each.setup.options;
    if (!pin.empty()) options.set("pin", pin);
    for (const plan::Step& step : compile::for_target(each.model, options, target_, kernels_).steps) {
      for (const plan::Candidate& other : step.candidates) {
        if (other.outcome == plan::Candidate::Outcome::outranked) outranked_.emplace(other.kernel, &each);
      }
      const plan::Dispatch& dispatch = cuda::dispatch_of(step);
      if (!sources_.insert(dispatch.code.source).second) continue;
      found_[step.kernel].push_back({step.kernel + " in " + each.name, dispatch});
    }
  }

  Target target_;
  std::vector<plan::Kernel> kernels_;
  std::set<std::string> sources_;
  /// For each kernel, a case that it would take if it were pinned.
  std::map<std::string, const harness::Case*> outranked_;
  std::map<std::string, std::vector<Instance>> found_;
};

/// Gives the kernels that no case reaches.
std::vector<std::string> compile_all(const char* architecture, size_t instances_of_each) {
  const Target target = cuda::backend().target_named(architecture);
  const Instances instances(target);
  const std::vector<Instance> chosen = instances.first_of_each_kernel(instances_of_each);
  cuda::Compiler compiler(target);
  parallel_for(std::ssize(chosen), [&](int64_t i) {
    try {
      cuda::check_dispatch(chosen[i].dispatch, target);
      // The assembler says this when it has had to make wgmma wait.
      EXPECT_THAT(compiler.compile(chosen[i].dispatch.code).log,
                  testing::Not(testing::HasSubstr("Performance Loss")))
          << chosen[i].origin;
    } catch (const Error& error) {
      ADD_FAILURE() << chosen[i].origin << ": " << error.what();
    }
  });
  return instances.unreached();
}

TEST(AllKernels, CompileForHopper) {
  NNPASS_SKIP_WITHOUT_NVRTC();
  EXPECT_THAT(compile_all("sm_90a", 6), testing::IsEmpty());
}

// Generated code is the same on every architecture, so two instances of each kernel are enough here.
TEST(AllKernels, CompileForAmpereAndBlackwellButForWgmma) {
  NNPASS_SKIP_WITHOUT_NVRTC();
  for (const char* architecture : {"sm_80", "sm_120"}) {
    EXPECT_THAT(compile_all(architecture, 2), testing::Each(testing::HasSubstr("wgmma"))) << architecture;
  }
}

TEST(AllKernels, TuringRunsEveryCaseOnKernelsThatCompile) {
  NNPASS_SKIP_WITHOUT_NVRTC();
  EXPECT_THAT(compile_all("sm_75", 1), testing::Each(testing::StartsWith("cuda.")));
}

}  // namespace
}  // namespace nnpass::cuda_test
