// A Program, for people and for their tools.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plan/program.h"

namespace nnpass::plan {

/// What compiling a step's code tells.
struct CodeFacts {
  int registers = 0;
  int spill_bytes = 0;   ///< That each thread stores.
  int shared_bytes = 0;  ///< For one workgroup, static and dynamic.
  /// The share of a multiprocessor's warps that can be resident.
  double occupancy = 0;
  /// By kind, as they stand in the machine code. Empty without a disassembly.
  std::map<std::string, int> instructions;
};

/// The best rates that were measured on a device, for each second.
struct Roofline {
  double bytes = 0;
  double operations_16bit = 0;
  double operations_32bit = 0;
};

/// What was found out about a program after planning. Each list is empty, or has an entry for each step.
struct Findings {
  std::vector<std::optional<CodeFacts>> code;
  std::vector<double> seconds;
  std::optional<Roofline> roofline;
  std::vector<std::string> notes;
  /// As runtime::Device::compiler gives it.
  std::string compiler;
};

/// A step against the roofline.
struct Pace {
  double bytes = 0;
  double operations = 0;
  bool has_16bit_floats = false;
  /// The least time that the roofline allows, over the time taken.
  double share = 0;
  bool is_bound_by_memory = true;
};

/// One for each step that was timed. Without a roofline they have no share.
std::vector<Pace> paces_of(const Program& program, const Findings& findings);

/// A custom kernel's step has none that is worth showing.
bool has_estimate(const Step& step);

std::string_view to_string(Candidate::Outcome outcome);

// docs/guides/tuning.md describes all four.
std::string explain_as_json(const Program& program, const Findings& findings = {});
std::string explain_as_text(const Program& program, const Findings& findings = {});
std::string explain_as_graphviz(const Program& program, const Findings& findings = {});
/// In the Trace Event Format, which Perfetto opens. It needs the steps' times, and lays them end to end.
std::string explain_as_trace(const Program& program, const Findings& findings);

}  // namespace nnpass::plan
