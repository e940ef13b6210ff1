// The forms of an explanation that are not JSON.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "base/error.h"
#include "ir/shape.h"
#include "plan/branches.h"
#include "plan/explain.h"
#include "target/profile.h"

namespace nnpass::plan {
namespace {

std::string_view without_hash(std::string_view problem) { return problem.substr(0, problem.rfind(' ')); }

std::string schedule_text(const Step& step) {
  std::string text;
  for (const Knob& knob : step.knobs) text += fmt::format(" {}={}", knob.name, knob.value);
  const auto* dispatch = std::get_if<Dispatch>(&step.launch);
  if (dispatch != nullptr && dispatch->max_registers != 0)
    text += fmt::format(" max_registers={}", dispatch->max_registers);
  return text;
}

std::string code_columns(const std::optional<CodeFacts>& code) {
  if (!code) return std::string(28, ' ');
  return fmt::format(" {:>4} {:>6} {:>7} {:>6.0f}%", code->registers, code->spill_bytes, code->shared_bytes,
                     100 * code->occupancy);
}

std::string table_of_steps(const Program& program, const Findings& findings) {
  const double total = std::accumulate(findings.seconds.begin(), findings.seconds.end(), 0.0);
  const std::vector<Pace> paces = paces_of(program, findings);
  const std::vector<int> phases = phases_of(program);
  std::string text = fmt::format(
      "step     estimate{}{}{}  {:<24} {:<32} schedule, nodes\n", total > 0 ? "         time  share" : "",
      total > 0 && findings.roofline ? "  of roofline" : "",
      findings.code.empty() ? "" : " regs spills  shared occupancy", "kernel", "problem");
  for (size_t i = 0; i < program.steps.size(); ++i) {
    const Step& step = program.steps[i];
    text += fmt::format("{:>4} {:>12}", i,
                        has_estimate(step) ? fmt::format("{:.1f} us", step.seconds * 1e6) : "-");
    if (total > 0)
      text +=
          fmt::format(" {:>9.1f} us {:>5.1f}%", findings.seconds[i] * 1e6, findings.seconds[i] / total * 100);
    if (total > 0 && findings.roofline) {
      text += fmt::format(" {:>3.0f}% {:<7}", 100 * paces[i].share,
                          paces[i].is_bound_by_memory ? "memory" : "compute");
    }
    if (!findings.code.empty()) text += code_columns(findings.code[i]) + "  ";
    text += fmt::format("  {:<24} {:<32}{}", step.kernel, without_hash(step.problem), schedule_text(step));
    for (const std::string& node : step.nodes) text += " " + quote(node);
    if (std::ranges::equal_range(phases, phases[i]).size() > 1)
      text += fmt::format(" [phase {}{}]", phases[i],
                          step.branch > 0 ? fmt::format(", branch {}", step.branch) : "");
    text += "\n";
    if (findings.code.empty() || !findings.code[i] || findings.code[i]->instructions.empty()) continue;
    text += "     SASS:";
    for (const auto& [kind, count] : findings.code[i]->instructions)
      text += fmt::format(" {}={}", kind, count);
    text += "\n";
  }
  return text;
}

/// Each offer's estimate, for the steps that had a choice.
std::string table_of_estimates(const Program& program, const Findings& findings) {
  std::string text;
  for (size_t i = 0; i < program.steps.size(); ++i) {
    std::vector<std::string> offers;
    for (const Candidate& candidate : program.steps[i].candidates) {
      if (candidate.nodes == 0) continue;
      std::string& offer =
          offers.emplace_back(fmt::format("{} {:.1f}", candidate.kernel, candidate.seconds * 1e6));
      if (candidate.nodes > 1) offer += fmt::format(" (saves {:.1f})", candidate.saved_seconds * 1e6);
      if (candidate.outcome == Candidate::Outcome::chosen && !findings.seconds.empty())
        offer += fmt::format(" (measured {:.1f})", findings.seconds[i] * 1e6);
    }
    if (offers.size() > 1) text += fmt::format("{:>4}  {}\n", i, fmt::join(offers, ", "));
  }
  return text.empty()
             ? ""
             : "\nestimates in us, with conversions; a chain saves the kernels of its later nodes\n" + text;
}

/// Steps whose candidates fared alike are listed together.
std::string table_of_candidates(const Program& program) {
  std::vector<std::pair<std::string, std::vector<size_t>>> lists;
  for (size_t i = 0; i < program.steps.size(); ++i) {
    std::string lines;
    for (const Candidate& candidate : program.steps[i].candidates) {
      const bool is_chosen = candidate.outcome == Candidate::Outcome::chosen;
      // A built-in kernel that beat custom ones comes up again, among its own kind.
      if (is_chosen && !candidate.problem.empty()) continue;
      lines += fmt::format("  {:<28} {:>6}  {:<9} {}{}\n", candidate.kernel, candidate.priority,
                           to_string(candidate.outcome), is_chosen ? "by " : "", candidate.reason);
    }
    auto same = std::ranges::find(lists, lines, &decltype(lists)::value_type::first);
    if (same == lists.end()) same = lists.insert(same, {lines, {}});
    same->second.push_back(i);
  }
  std::string text;
  for (const auto& [lines, steps] : lists) {
    text += fmt::format("\ncandidates for step{} {}\n{}", steps.size() == 1 ? "" : "s",
                        fmt::join(steps, ", "), lines);
  }
  return text;
}

/// For a quoted label, where a backslash or an ampersand would start an escape.
std::string graphviz_text(std::string_view name) {
  std::string text;
  for (const char c : name) {
    if (c == '"' || c == '\\') text += '\\';
    text += c == '&' ? "&amp;" : std::string(1, static_cast<unsigned char>(c) < ' ' ? ' ' : c);
  }
  return text;
}

std::string graphviz_label(const Step& step) {
  constexpr size_t kMostNames = 8;
  std::string label = graphviz_text(step.kernel);
  for (size_t i = 0; i < std::min(step.nodes.size(), kMostNames); ++i)
    label += "\\n" + graphviz_text(step.nodes[i]);
  if (step.nodes.size() > kMostNames) label += fmt::format("\\nand {} more", step.nodes.size() - kMostNames);
  return label;
}

/// The earlier steps whose writes a step's read sees. Parts of a Concat lie in its memory under values of
/// their own.
std::set<size_t> writers_before(const Program& program, size_t reader, const BufferUse& read) {
  const auto overlaps = [&](const BufferUse& use) {
    return use.written && use.memory == read.memory && use.port == read.port &&
           use.offset < read.offset + read.bytes && read.offset < use.offset + use.bytes;
  };
  const StoredTensor& tensor = program.tensors.at(read.value);
  std::set<size_t> own;
  std::set<size_t> parts;
  int64_t unwritten = element_count(tensor.shape).bounds().max;
  for (size_t i = reader; i-- > 0;) {
    for (const BufferUse& use : program.steps[i].buffers) {
      if (use.written && use.value == read.value) own.insert(i);
      if (!overlaps(use) || unwritten <= 0) continue;
      parts.insert(i);
      unwritten -= element_count(program.tensors.at(use.value).shape).bounds().max;
    }
  }
  return own.empty() ? parts : own;
}

}  // namespace

std::string explain_as_text(const Program& program, const Findings& findings) {
  size_t kernels = program.steps.size();
  for (const Program& part : program.parts) kernels += part.steps.size();
  std::string text = fmt::format(
      "{}:{}, {} kernels, {} bytes of weights, {} of scratch (at most {} alive), profile {}\n",
      to_string(program.target.api), program.target.architecture, kernels, program.persistent_bytes,
      program.scratch_bytes, program.peak_live_bytes, profile_of(program.target).label);
  if (!program.steps.empty())
    text += table_of_steps(program, findings) + table_of_estimates(program, findings) +
            table_of_candidates(program);
  if (!findings.compiler.empty()) text += "compiler: " + findings.compiler + "\n";
  for (const auto* notes : {&program.notes, &findings.notes}) {
    for (const std::string& note : *notes) text += "note: " + note + "\n";
  }
  return text;
}

std::string explain_as_graphviz(const Program& program, const Findings& findings) {
  std::vector<std::string> size_names;
  for (const ir::NamedSize& size : program.sizes) size_names.push_back(size.name);
  std::string text = "digraph plan {\n  node [shape=box];\n";
  for (const auto& [side, ports] :
       {std::pair("input", &program.inputs), std::pair("output", &program.outputs)}) {
    for (size_t i = 0; i < ports->size(); ++i) {
      text +=
          fmt::format("  {}{} [shape=ellipse, label=\"{}\"];\n", side, i, graphviz_text((*ports)[i].name));
    }
  }
  for (size_t i = 0; i < program.steps.size(); ++i) {
    const std::string time =
        findings.seconds.empty() ? "" : fmt::format("\\n{:.1f} us", findings.seconds[i] * 1e6);
    text += fmt::format("  step{} [label=\"{}: {}{}\"];\n", i, i, graphviz_label(program.steps[i]), time);
    for (const BufferUse& use : program.steps[i].buffers) {
      if (use.memory == Memory::persistent) continue;
      const std::string label = fmt::format(
          "[label=\" {}\"]", graphviz_text(to_string(program.tensors.at(use.value).shape, size_names)));
      if (use.memory == Memory::input) {
        text += fmt::format("  input{} -> step{} {};\n", use.port, i, label);
      } else if (!use.written) {
        for (const size_t writer : writers_before(program, i, use))
          text += fmt::format("  step{} -> step{} {};\n", writer, i, label);
      } else if (use.memory == Memory::output) {
        text += fmt::format("  step{} -> output{} {};\n", i, use.port, label);
      }
    }
  }
  return text + "}\n";
}

}  // namespace nnpass::plan
