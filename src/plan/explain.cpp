#include "plan/explain.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <numeric>

#include "base/error.h"
#include "ir/shape.h"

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
  }
  return list;
}

std::string_view name_of(Candidate::Outcome outcome) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"chosen", "outranked", "declined", "disabled", "failed"});
  return kNames.at(static_cast<size_t>(outcome));
}

Json as_json(const Step& step, const std::vector<std::string>& size_names) {
  Json json = {
      {"name", step.kernel}, {"nodes", step.nodes}, {"problem", step.problem}, {"knobs", Json::object()}};
  for (const Knob& knob : step.knobs) json["knobs"][knob.name] = knob.value;
  if (const auto* dispatch = std::get_if<Dispatch>(&step.launch)) {
    json["grid"] = as_json(dispatch->grid, size_names);
    json["workgroup"] = dispatch->workgroup;
    json["max_registers"] = dispatch->max_registers;
  }
  for (const Candidate& candidate : step.candidates) {
    json["candidates"].push_back({{"name", candidate.kernel},
                                  {"priority", candidate.priority},
                                  {"outcome", name_of(candidate.outcome)},
                                  {"reason", candidate.reason}});
  }
  return json;
}

}  // namespace

std::string explain_as_json(const Program& program, std::span<const double> step_seconds) {
  const std::vector<std::string> size_names = names_of_sizes(program);
  Json json = {{"target", fmt::format("{}:{}", to_string(program.target.api), program.target.architecture)},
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
  for (size_t i = 0; i < step_seconds.size(); ++i) json["kernels"][i]["time_us"] = step_seconds[i] * 1e6;
  // Names come from the user's model, and need not be UTF-8.
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

std::string explain_as_text(const Program& program, std::span<const double> step_seconds) {
  const double total = std::accumulate(step_seconds.begin(), step_seconds.end(), 0.0);
  std::string text =
      fmt::format("{}:{}, {} kernels, {} bytes of weights, {} of scratch (at most {} alive)\n",
                  to_string(program.target.api), program.target.architecture, program.steps.size(),
                  program.persistent_bytes, program.scratch_bytes, program.peak_live_bytes);
  for (size_t i = 0; i < program.steps.size(); ++i) {
    const Step& step = program.steps[i];
    text += fmt::format("{:>4}", i);
    if (total > 0)
      text += fmt::format(" {:>9.1f} us {:>5.1f}%", step_seconds[i] * 1e6, step_seconds[i] / total * 100);
    text += fmt::format("  {:<24} {:<32}", step.kernel, step.problem.substr(0, step.problem.rfind(' ')));
    for (const Knob& knob : step.knobs) text += fmt::format(" {}={}", knob.name, knob.value);
    for (const std::string& node : step.nodes) text += " " + quote(node);
    text += "\n";
  }
  for (const std::string& note : program.notes) text += "note: " + note + "\n";
  return text;
}

}  // namespace nnpass::plan
