// The cost model: a roofline, with prices that `nnpass calibrate` fits for each kernel.
//
//     time = steps * start + hypot(memory, compute)
//     memory = bytes / bandwidth, times the price `cache` or, as they outgrow the cache, `memory`
//     compute = matrix operations / their rate * the price `matrix` + each count * its price in cycles
#pragma once

#include <map>
#include <string>

#include "match/few_rows.h"
#include "plan/kernel.h"

namespace nnpass::plan {

/// What one kernel's work costs on one target.
class Prices {
 public:
  Prices(const Target& target, const std::string& kernel);

  double seconds_for(const Work& work) const;
  double cycles_per_second() const { return cycles_per_second_; }

  /// `start`, `cache`, `memory` and `matrix` are factors on the profile's rates, and 1 if they are absent.
  std::map<std::string, double> by_name;

 private:
  double price(const std::string& name, double otherwise) const;

  double launch_seconds_;
  double cycles_per_second_;
  double cache_bytes_;
  double bytes_per_second_;
  double matrix_operations_per_second_;
};

/// The name under which a profile prices a copy to another layout or type.
inline constexpr const char* kConversion = "conversion";

double seconds_to_convert(double bytes, const Target& target);

/// The share of an offer's estimate that falls to one of its steps. Those after the first only finish its
/// work.
double seconds_of_step(const Work& work, double seconds, int step, const Target& target);

/// Adds what any kernel has to do for the nodes of an offer: move their tensors, and evaluate their stores
/// and what they reduce. Returns the bytes of the tensors that a chain never stores.
double add_work_of_nodes(const ir::Graph& graph, const ir::Uses& uses, ir::NodeId first, const Target& target,
                         Offer& offer);

// For a kernel's own counts. All are at the largest sizes.

double count_of(const ir::Shape& shape);
/// The multiply-adds of a Conv or MatMul.
double multiply_adds_in(const ir::Node& node);
/// Of a MatMul whose kernel unpacks each 4-bit weight once.
Work work_with_four_bit_weights(const ir::Node& node, const Target& target);
/// The same for a chain, if its weights have 4 bits, and the norm that each workgroup repeats.
Work work_of_few_rows(const ir::Graph& graph, const match::FewRows& chain, const Target& target);
/// The workgroups that the busiest processor gets.
double groups_per_processor(double groups, const Target& target);

}  // namespace nnpass::plan
