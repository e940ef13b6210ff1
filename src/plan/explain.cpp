#include "plan/explain.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "ir/shape.h"
#include "plan/branches.h"
#include "target/profile.h"

namespace nnpass::plan {
namespace {

using Json = nlohmann::ordered_json;

std::vector<std::string> names_of_sizes(const Program& program) {
  std::vector<std::string> names;
  for (const ir::NamedSize& size : program.sizes) names.push_back(size.name);
  return names;
}

/// Each a number, or a formula in the named sizes.
Json as_json(std::span<const ir::Expr> exprs, const std::vector<std::string>& size_names) {
  Json list = Json::array();
  for (const ir::Expr& expr : exprs) {
    const auto fixed = expr.as_int();
    list.push_back(fixed ? Json(*fixed) : Json(to_string(expr, size_names)));
  }
  return list;
}

Json as_json(const std::vector<Port>& ports, const std::vector<std::string>& size_names) {
  Json list = Json::array();
  for (const Port& port : ports) {
    std::vector<ir::Expr> strides;
    for (const Layout::Axis& axis : port.layout.axes) strides.push_back(axis.stride);
    list.push_back({{"name", port.name},
                    {"type", to_string(port.type)},
                    {"shape", as_json(port.shape, size_names)},
                    {"strides", as_json(strides, size_names)}});
    if (port.is_by_value()) list.back()["by_value"] = true;
    if (port.fed_by >= 0) list.back()["fed_back"] = true;
  }
  return list;
}

Json as_json(const Step& step, const std::vector<std::string>& size_names) {
  Json json = {{"name", step.kernel},
               {"nodes", step.nodes},
               {"problem", step.problem},
               {"group", step.group},
               {"knobs", Json::object()}};
  if (has_estimate(step)) json["estimate_us"] = step.seconds * 1e6;
  for (const Knob& knob : step.knobs) json["knobs"][knob.name] = knob.value;
  for (const Knob& knob : step.knobs) json["knob_choices"][knob.name] = knob.choices;
  if (const auto* dispatch = std::get_if<Dispatch>(&step.launch)) {
    json["grid"] = as_json(dispatch->grid, size_names);
    json["workgroup"] = dispatch->workgroup;
    json["cluster"] = dispatch->cluster;
    json["dynamic_shared_bytes"] = dispatch->dynamic_shared_bytes;
    json["max_registers"] = dispatch->max_registers;
  }
  for (const Candidate& candidate : step.candidates) {
    // A built-in kernel that beat custom ones comes up again, among its own kind.
    if (candidate.outcome == Candidate::Outcome::chosen && !candidate.problem.empty()) continue;
    json["candidates"].push_back({{"name", candidate.kernel},
                                  {"priority", candidate.priority},
                                  {"outcome", to_string(candidate.outcome)},
                                  {"reason", candidate.reason}});
    if (candidate.nodes == 0) continue;
    Json work = {{"steps", candidate.work.steps},
                 {"bytes", candidate.work.bytes},
                 {"matrix_operations", candidate.work.matrix_operations}};
    work.update(Json(candidate.work.counts));
    json["candidates"].back().update({{"estimate_us", candidate.seconds * 1e6},
                                      {"covers", candidate.nodes},
                                      {"saved_us", candidate.saved_seconds * 1e6},
                                      {"work", work}});
  }
  return json;
}

void add_findings(Json& json, const Program& program, const Findings& findings) {
  for (size_t i = 0; i < findings.code.size(); ++i) {
    const std::optional<CodeFacts>& code = findings.code[i];
    if (!code) continue;
    json["kernels"][i].update({{"registers", code->registers},
                               {"spill_bytes", code->spill_bytes},
                               {"shared_bytes", code->shared_bytes},
                               {"theoretical_occupancy", code->occupancy}});
    if (!code->instructions.empty()) json["kernels"][i]["instructions"] = code->instructions;
  }
  const std::vector<Pace> paces = paces_of(program, findings);
  for (size_t i = 0; i < paces.size(); ++i) {
    Json& kernel = json["kernels"][i];
    kernel.update({{"time_us", findings.seconds[i] * 1e6},
                   {"bytes", paces[i].bytes},
                   {"operations", paces[i].operations}});
    if (!findings.roofline) continue;
    kernel.update(
        {{"roofline_share", paces[i].share}, {"bound", paces[i].is_bound_by_memory ? "memory" : "compute"}});
  }
  if (findings.roofline) {
    json["roofline"] = {{"bytes_per_s", findings.roofline->bytes},
                        {"operations_per_s_16bit", findings.roofline->operations_16bit},
                        {"operations_per_s_32bit", findings.roofline->operations_32bit}};
  }
  if (!findings.compiler.empty()) json["compiler"] = findings.compiler;
  for (const std::string& note : findings.notes) json["notes"].push_back(note);
}

}  // namespace

std::string_view to_string(Candidate::Outcome outcome) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"chosen", "outranked", "declined", "disabled", "failed"});
  return kNames.at(static_cast<size_t>(outcome));
}

bool has_estimate(const Step& step) {
  return std::ranges::any_of(step.candidates, [](const Candidate& candidate) { return candidate.nodes > 0; });
}

std::vector<Pace> paces_of(const Program& program, const Findings& findings) {
  // The steps of one offer share its operations by their times.
  std::map<std::pair<int, std::string>, double> offer_seconds;
  for (size_t i = 0; i < findings.seconds.size(); ++i) {
    offer_seconds[{program.steps[i].group, program.steps[i].problem}] += findings.seconds[i];
  }
  std::vector<Pace> paces(findings.seconds.size());
  for (size_t i = 0; i < paces.size(); ++i) {
    const Step& step = program.steps[i];
    Pace& pace = paces[i];
    for (const BufferUse& use : step.buffers) {
      const StoredTensor& tensor = program.tensors.at(use.value);
      pace.bytes += static_cast<double>(element_count(tensor.shape).bounds().max) * byte_size(tensor.type);
      pace.has_16bit_floats = pace.has_16bit_floats || (is_float(tensor.type) && byte_size(tensor.type) == 2);
    }
    if (findings.seconds[i] <= 0) continue;
    pace.operations = step.operations * findings.seconds[i] / offer_seconds.at({step.group, step.problem});
    if (!findings.roofline) continue;
    const Roofline& roofline = *findings.roofline;
    const double moving = pace.bytes / roofline.bytes;
    const double computing =
        pace.operations / (pace.has_16bit_floats ? roofline.operations_16bit : roofline.operations_32bit);
    pace.is_bound_by_memory = moving >= computing;
    pace.share = std::max(moving, computing) / findings.seconds[i];
  }
  return paces;
}

std::string explain_as_json(const Program& program, const Findings& findings) {
  const std::vector<std::string> size_names = names_of_sizes(program);
  Json json = {{"target", fmt::format("{}:{}", to_string(program.target.api), program.target.architecture)},
               {"profile", profile_of(program.target).label},
               {"sizes", Json::array()},
               {"inputs", as_json(program.inputs, size_names)},
               {"outputs", as_json(program.outputs, size_names)},
               {"persistent_bytes", program.persistent_bytes},
               {"scratch_bytes", program.scratch_bytes},
               {"peak_live_bytes", program.peak_live_bytes},
               {"kernels", Json::array()},
               {"notes", program.notes}};
  for (const ir::NamedSize& size : program.sizes) {
    json["sizes"].push_back({{"name", size.name}, {"min", size.range.min}, {"max", size.range.max}});
  }
  for (const Step& step : program.steps) json["kernels"].push_back(as_json(step, size_names));
  const std::vector<int> phases = phases_of(program);
  for (size_t i = 0; i < phases.size(); ++i)
    json["kernels"][i].update({{"phase", phases[i]}, {"branch", program.steps[i].branch}});
  add_findings(json, program, findings);
  // Names come from the user's model, and need not be UTF-8.
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

std::string explain_as_trace(const Program& program, const Findings& findings) {
  Json events = Json::array();
  double start = 0;
  for (size_t i = 0; i < findings.seconds.size(); ++i) {
    const Step& step = program.steps[i];
    const double microseconds = findings.seconds[i] * 1e6;
    events.push_back({{"name", step.kernel},
                      {"ph", "X"},
                      {"pid", 1},
                      {"tid", 1},
                      {"ts", start},
                      {"dur", microseconds},
                      {"args", {{"step", i}, {"nodes", step.nodes}, {"problem", step.problem}}}});
    start += microseconds;
  }
  return Json{{"traceEvents", events}}.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace nnpass::plan
