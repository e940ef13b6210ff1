#include "api/targets.h"

#include <algorithm>

#include "api/common/device_ids.h"
#include "base/parallel.h"
#include "compile/compile.h"

namespace nnpass::api {
namespace {

void require_loadable(const devices::Backend& backend, const plan::Program& program,
                      std::span<const plan::Kernel> kernels) {
  if (backend.obstacle_to_loading == nullptr) return;
  plan::Failures failures;
  std::mutex mutex;
  parallel_for(std::ssize(program.steps), [&](int64_t i) {
    const plan::Step& step = program.steps[i];
    const auto& dispatch = std::get<plan::Dispatch>(step.launch);
    const bool is_custom = !std::ranges::find(kernels, step.kernel, &plan::Kernel::name)->op.empty();
    if (!is_custom && dispatch.max_registers == 0) return;
    if (const auto obstacle = backend.obstacle_to_loading(program.target, dispatch)) {
      const std::lock_guard lock(mutex);
      failures[{step.problem, step.kernel}] = *obstacle;
    }
  });
  if (!failures.empty()) throw plan::KernelsFailed{std::move(failures)};
}

}  // namespace

plan::Program plan_for_target(std::string_view name, const ops::Model& model,
                              const compile::Options& options) {
  const auto [api, architecture] = split_at_colon(name);
  const devices::Backend& backend = backend_named(api);
  const Target target = backend.target_named(architecture);
  return compile::in_parts(model, options, target, backend.kernels(),
                           [&](const compile::Planner& planner, const plan::Program& program) {
                             require_loadable(backend, program, planner.kernels());
                           });
}

}  // namespace nnpass::api
