// cpu.compaction: one pass without a branch.
#include "ir/rewrite.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/routines/parts.h"
#include "plan/dense.h"

namespace nnpass::cpu {
namespace {

void add_compaction(plan::Builder& builder, const ir::Node& node, ir::ValueId result) {
  const ir::Operand& mask = node.as<ir::Routine>()->inputs[0];
  plan::Signature signature(builder);
  const int in = signature.read(plan::dense_input(builder, mask));
  const int out = signature.write(result);
  const auto run = [=, extent = mask.shape[0]](const plan::HostTask::Call& call, const RowWork::Range&) {
    const auto length = static_cast<int32_t>(evaluate(extent, call.sizes));
    const auto* const flags = buffer_of<uint8_t>(call, in);
    int32_t* const positions = buffer_of<int32_t>(call, out) + 1;
    int64_t count = 0;
    // Each position goes to both ends of the gap, and only the right one keeps it.
    for (int32_t i = 0; i < length; ++i) {
      const int64_t is_true = flags[i] != 0 ? 1 : 0;
      positions[count] = positions[length - 1 - i + count] = i;
      count += is_true;
    }
    positions[-1] = static_cast<int32_t>(count);
  };
  add_row_work(builder, signature, {1, 1, run});
}

}  // namespace

plan::Answer offer_compaction(plan::Site& site) {
  if (site.node().runs<ir::Compaction>() == nullptr) return plan::Decline{"takes only Compaction"};
  return plan::offer_with_dense_result(site.node(), 1, add_compaction);
}

}  // namespace nnpass::cpu
