#pragma once

#include "kernels/cuda/gemm_schedule.h"
#include "target/profile.h"

namespace nnpass::kernels::cuda {

/// The coefficients of the cost model, in nanoseconds.
struct GemmCosts {
  Coefficients read;
  double launch = read("launch");
  double tensor_cycle = read("tensor_cycle");
  double shared_cycle = read("shared_cycle");  ///< For 128 bytes of shared-memory traffic.
  double fetched_byte = read("fetched_byte");  ///< For each byte that one multiprocessor fetches.
  double device_byte = read("device_byte");    ///< For each byte that the whole device fetches.
  double k_tile = read("k_tile");
  double copy = read("copy");        ///< For one cp.async of one thread.
  double product = read("product");  ///< For one warp tile's MMA over two chunks of K.
  double latency = read("latency");
  double drain =
      read("drain");         ///< The fraction of a K tile's MMA time that a short pipeline fails to overlap.
  double sum = read("sum");  ///< For the epilogue of one accumulator of one thread.
  double output = read("output");
  double spilled_register = read("spilled_register");
  double split = read("split");
  double split_input = read("split_input");  ///< For splitting one row's float32 inputs of one step.
  double exposed_split = read("exposed_split");
  double partial_byte = read("partial_byte");
  double all_shared_memory = read(
      "all_shared_memory");  ///< For using all shared memory, which delays the next kernel's early launch.
  double further_block = read("further_block");
  double first_byte =
      read("first_byte");  ///< For each byte of the first K tile, whose load nothing overlaps.
};

GemmCosts gemm_costs(const GemmProblem& problem, const Target& target);

/// A schedule's estimated time in nanoseconds, without the costs that are equal for all schedules of one
/// GEMM.
double estimate_time(const GemmSchedule& schedule, const Target& target, const GemmCosts& costs);

}  // namespace nnpass::kernels::cuda
