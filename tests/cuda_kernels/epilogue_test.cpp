#include <gmock/gmock.h>

#include "harness/harness.h"
#include "harness/model_builder.h"

namespace nnpass::test {
namespace {

// In float32, 41 * (1 / 41) is just below 1. The simulator's quick division is exact, so the source is read
// too.
TEST(Epilogue, AQuotientThatIsCutToAWholeNumberIsExact) {
  for (const harness::TestDevice& device : harness::devices()) {
    if (device.device->target().compute_capability < 80) continue;
    for (const std::string last : {"Floor", "Relu"}) {
      harness::ModelBuilder m(DataType::f16);
      const std::string ones = m.op("Ceil", {m.op("Sigmoid", {m.input({20, 41})})});
      const std::string sums = m.op("MatMul", {ones, m.weights({41, 8}, 0, 1)});
      const std::string by_constant = m.op(last, {m.op("Div", {sums, m.scalar(41)})});
      const std::string by_tensor = m.op(last, {m.op("Div", {m.scalar(41), sums})});
      const harness::Outcome outcome =
          harness::run(device, m.finish({m.op("Mul", {by_constant, by_tensor})}), {});
      ASSERT_TRUE(outcome.matches) << device.name;
      const std::string& source = std::get<plan::Dispatch>(outcome.program.steps.back().launch).code.source;
      EXPECT_EQ(source.find("quick_divide") == std::string::npos, last == "Floor") << device.name;
    }
  }
}

}  // namespace
}  // namespace nnpass::test
