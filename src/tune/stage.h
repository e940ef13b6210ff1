#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compile/planner.h"
#include "runtime/excerpt.h"

namespace nnpass::tune {

using Plan = compile::Planner::Plan;

/// Device memory in which the holder, the best plan so far, and one challenger at a time can run. The two
/// share inputs, outputs, scratch memory and the weights that they have in common, so where those lie favours
/// neither.
class Stage {
 public:
  /// With random inputs, at their largest sizes.
  Stage(std::shared_ptr<runtime::Device> device, Plan holder);

  runtime::Device& device() const { return *device_; }
  const Plan& holder() const { return holder_; }
  void set_holder(Plan holder);

  /// Moves memory if it is too small for the program, which ends the use of all runners.
  void make_room_for(const plan::Program& challenger);
  /// Uploads what `share_weights` left it, over that of the challenger before.
  void admit(const plan::Program& challenger);

  const runtime::Arguments& arguments() const { return arguments_; }
  runtime::Runner& holder_runner();

  /// How the first tensor that the challenger computes in `changed` differs from the holder's, if it does.
  std::optional<std::string> check(const Plan& challenger, runtime::StepRange changed, bool allows_tf32);

 private:
  void bind_ports();
  Bytes compute(const plan::Program& program, ir::ValueId value);

  std::shared_ptr<runtime::Device> device_;
  std::vector<std::unique_ptr<runtime::Allocation>> ports_;
  std::unique_ptr<runtime::Allocation> persistent_;
  std::unique_ptr<runtime::Allocation> scratch_;
  runtime::Arguments arguments_;
  Plan holder_;
  std::optional<runtime::Excerpt> loaded_holder_;
  std::unique_ptr<runtime::Runner> holder_runner_;
};

}  // namespace nnpass::tune
