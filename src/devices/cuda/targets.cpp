#include "devices/cuda/targets.h"

#include "base/error.h"
#include "target/profile_catalog.h"
#include "target/profile_format.h"

namespace nnpass::devices::cuda {

Target make_target(int compute_capability, int processors, int max_shared_bytes) {
  Target target;
  target.api = Api::cuda;
  // Every 9.0 card has the instructions of sm_90a, and no other card has.
  target.architecture = fmt::format("sm_{}{}", compute_capability, compute_capability == 90 ? "a" : "");
  target.processors = processors;
  target.max_shared_bytes = max_shared_bytes;
  target.compute_capability = compute_capability;
  target.has_byte_dot_product = compute_capability >= 61;
  // At 6.1 it is there, but very slow.
  target.has_float16_arithmetic = compute_capability >= 60 && compute_capability != 61;
  target.has_bfloat16_matrices = compute_capability >= 80;
  if (compute_capability >= 75) {
    target.has_mma_layout = true;
    target.matrix_tile = {16, 16, 16};
    target.byte_tile = {16, 16, 32, DataType::i8};
  }
  return target;
}

Target target_described_by(const std::shared_ptr<const Profile>& profile) {
  const Target stated = described_by(profile, {});
  return described_by(profile,
                      make_target(stated.compute_capability, stated.processors, stated.max_shared_bytes));
}

Target target_named(std::string_view architecture) {
  return target_described_by(built_in_profiles().for_target(architecture, Api::cuda, "CUDA"));
}

}  // namespace nnpass::devices::cuda
