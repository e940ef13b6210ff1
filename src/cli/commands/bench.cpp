#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/commands/commands.h"
#include "cli/session.h"

namespace nnpass::cli {
namespace {

constexpr size_t kBatches = 15;
constexpr double kBatchSeconds = 0.02;

/// Enough to fill a batch, and at least five unless a single run is longer than a batch.
int32_t runs_for_a_batch(const Bindings& bindings) {
  bindings.run().wait();
  if (bindings.time(1) > kBatchSeconds) return 1;
  const double one_run = bindings.time(10) / 10;
  return static_cast<int32_t>(std::clamp(kBatchSeconds / std::max(one_run, 1e-9), 5.0, 100'000.0));
}

}  // namespace

void bench_command(const Arguments& arguments) {
  const Session session = open_session(arguments, MissingInputs::random);
  const int32_t runs = runs_for_a_batch(session.bindings);
  std::vector<double> microseconds(kBatches);
  for (double& batch : microseconds) batch = session.bindings.time(runs) / runs * 1e6;
  std::sort(microseconds.begin(), microseconds.end());
  const double median = microseconds[kBatches / 2];
  session.write_outputs(arguments.output_pictures);

  session.print_notes();
  const auto info = session.program.info();
  const size_t kernels = nlohmann::json::parse(session.program.explain()).at("kernels").size();
  if (arguments.json) {
    const nlohmann::ordered_json report = {{"device", session.device.info().api},
                                           {"device_name", session.device.info().name},
                                           {"median_us", median},
                                           {"min_us", microseconds.front()},
                                           {"max_us", microseconds.back()},
                                           {"batches", kBatches},
                                           {"runs_per_batch", runs},
                                           {"compile_s", session.compile_seconds},
                                           {"kernels", kernels},
                                           {"persistent_bytes", info.persistent_bytes},
                                           {"scratch_bytes", info.scratch_bytes}};
    fmt::print("{}\n", report.dump(2, ' ', false, nlohmann::json::error_handler_t::replace));
    return;
  }
  fmt::print("device   {}\n", session.device_text());
  fmt::print("median   {:.1f} us ({:.1f} to {:.1f}, in {} batches of {})\n", median, microseconds.front(),
             microseconds.back(), kBatches, runs);
  fmt::print("compile  {:.2f} s, {} kernels\n", session.compile_seconds, kernels);
  fmt::print("memory   {:.1f} MB of weights, {:.1f} MB of scratch\n",
             static_cast<double>(info.persistent_bytes) / 1e6, static_cast<double>(info.scratch_bytes) / 1e6);
}

}  // namespace nnpass::cli
