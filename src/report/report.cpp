#include "report/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <numeric>

#include "api/common/device_ids.h"
#include "base/error.h"
#include "base/files.h"
#include "base/system.h"
#include "compile/deferred_bindings.h"
#include "devices/common/compile_steps.h"
#include "plan/explain.h"
#include "target/apis.h"
#include "target/shader_model.h"
#include "tune/roofline.h"

namespace nnpass::report {
namespace {

struct ReportOptions {
  std::string format = "json";
  std::string folder;
  bool is_thorough = false;
};

ReportOptions report_options(const nnpass_options* options) {
  ReportOptions result;
  for (const auto& setting : api::settings_of(options)) {
    const auto one_of = [&](std::initializer_list<std::string_view> words) {
      require(std::ranges::count(words, setting.second) != 0, "{} {} is not one of {}", setting.first,
              quote(setting.second), fmt::join(words.begin(), words.end(), ", "));
      return setting.second;
    };
    if (setting.first == "format") {
      result.format = one_of({"json", "table", "graphviz", "trace"});
    } else if (setting.first == "thorough") {
      result.is_thorough = one_of({"off", "on"}) == "on";
    } else {
      require(setting.first == "dump", "report option {} is not one of format, thorough, dump",
              quote(setting.first));
      result.folder = setting.second;
    }
  }
  return result;
}

std::string file_stem(const std::string& folder, const plan::Program& program, size_t step) {
  std::string name = program.steps[step].kernel;
  std::replace_if(
      name.begin(), name.end(), [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return fmt::format("{}/{:03}_{}", folder, step, name);
}

void write_text(const std::string& path, const std::string& text) {
  write_file(path, std::as_bytes(std::span(text)));
}

void dump_sources(const plan::Program& program, const std::string& folder) {
  std::error_code error;
  std::filesystem::create_directories(native_path(folder), error);
  if (error) fail(Fault::io, "cannot make the folder {}: {}", quote(folder), error.message());
  const ApiTraits& api = traits_of(program.target.api);
  for (size_t i = 0; i < program.steps.size(); ++i) {
    const auto* dispatch = std::get_if<plan::Dispatch>(&program.steps[i].launch);
    if (dispatch == nullptr) continue;
    // A saved program has machine code in the place of its sources.
    if (!api.has_binary_source && dispatch->code.source.find('\0') != std::string::npos) continue;
    write_text(fmt::format("{}.{}", file_stem(folder, program, i), api.source_extension),
               dispatch->code.source);
  }
}

/// Steps with the same code are compiled once, and only the first of them gets listings.
void inspect_code(const devices::Backend& backend, const plan::Program& program, const std::string& folder,
                  plan::Findings& findings) {
  const size_t count = program.steps.size();
  const auto key_of = [](const plan::Step& step) {
    const plan::Dispatch& dispatch = devices::dispatch_of(step);
    return std::tie(dispatch.max_registers, dispatch.dynamic_shared_bytes, dispatch.workgroup,
                    dispatch.code.entry, dispatch.code.source);
  };
  std::vector<std::string> faults(count);
  const auto inspect = [&](size_t i, const auto& /*key*/) -> std::optional<plan::CodeFacts> {
    try {
      return backend.inspect(program.target, devices::dispatch_of(program.steps[i]),
                             folder.empty() ? "" : file_stem(folder, program, i));
    } catch (const Error& error) {
      if (error.fault() == Fault::io) throw;
      faults[i] = error.what();
      return std::nullopt;
    }
  };
  findings.code = devices::compile_steps(
      program, [](const plan::Step&) {}, key_of, inspect);
  std::set<std::string> told = {""};
  bool lacks_sass = false;
  for (size_t i = 0; i < count; ++i) {
    if (told.insert(faults[i]).second)
      findings.notes.push_back(fmt::format("step {} has no machine code: {}", i, faults[i]));
    const std::optional<plan::CodeFacts>& code = findings.code[i];
    lacks_sass = lacks_sass || (!folder.empty() && code && code->instructions.empty());
  }
  if (lacks_sass)
    findings.notes.emplace_back("there is no SASS: put an nvdisasm that knows this GPU on the PATH");
}

/// Names the steps that matter, and that neither memory nor arithmetic can explain.
void note_slow_steps(const plan::Program& program, plan::Findings& findings) {
  constexpr double kLeastShareOfRun = 0.03;
  constexpr double kLeastSeconds = 10e-6;
  constexpr double kExpectedShareOfRoofline = 0.4;
  const double total = std::reduce(findings.seconds.begin(), findings.seconds.end());
  const std::vector<plan::Pace> paces = paces_of(program, findings);
  for (size_t i = 0; i < paces.size(); ++i) {
    const double seconds = findings.seconds[i];
    if (seconds <= std::max(kLeastShareOfRun * total, kLeastSeconds) ||
        paces[i].share >= kExpectedShareOfRoofline)
      continue;
    findings.notes.push_back(
        fmt::format("step {} ({}) takes {:.0f}% of the time, and reaches only {:.0f}% of its roofline", i,
                    program.steps[i].kernel, 100 * seconds / total, 100 * paces[i].share));
  }
}

std::string compiler_of(const plan::Program& program, const runtime::Device* device) {
  const int model = program.target.shader_model;
  // Saved code may be of another model than the device would compile.
  if (device != nullptr && device->target().shader_model == model && !device->compiler().empty())
    return device->compiler();
  return model == 0 ? "" : "shader model " + shader_model_name(model);
}

void add_roofline(const plan::Program& program, runtime::Device& device, plan::Findings& findings) {
  try {
    findings.roofline =
        tune::measure_roofline(device, api::backend_named(to_string(program.target.api)).kernels(),
                               paces_of(program, findings), findings.seconds);
    note_slow_steps(program, findings);
  } catch (const Error& error) {
    findings.notes.push_back(fmt::format("the roofline could not be measured: {}", error.what()));
  }
}

std::string report_on_plan(const plan::Program& program, const ReportOptions& options,
                           const runtime::Device* device, runtime::Bindings* profiled) {
  const auto& [format, folder, is_thorough] = options;
  require(format != "trace" || profiled != nullptr, "a trace needs a profile");
  plan::Findings findings = {.compiler = compiler_of(program, device)};
  if (!folder.empty()) dump_sources(program, folder);
  if (profiled != nullptr) {
    // A first run pays for cold memory, and leaves real data for steps that are timed apart.
    profiled->run()->wait();
    findings.seconds = profiled->whole_runner().time_steps();
    if (is_thorough) add_roofline(program, profiled->program().device(), findings);
  }
  const devices::Backend& backend = api::backend_named(to_string(program.target.api));
  if (backend.inspect != nullptr && (is_thorough || !folder.empty()))
    inspect_code(backend, program, folder, findings);

  if (!folder.empty()) {
    write_text(folder + "/plan.json", explain_as_json(program, findings));
    write_text(folder + "/plan.dot", explain_as_graphviz(program, findings));
    if (profiled != nullptr) write_text(folder + "/trace.json", explain_as_trace(program, findings));
  }
  if (format == "table") return explain_as_text(program, findings);
  if (format == "graphviz") return explain_as_graphviz(program, findings);
  return format == "trace" ? explain_as_trace(program, findings) : explain_as_json(program, findings);
}

/// One report out of those on several plans.
class JoinedReport {
 public:
  explicit JoinedReport(const nnpass_options* options) : options_(report_options(options)) {}

  void add(const plan::Program& plan, const runtime::Device* device, runtime::Bindings* profiled) {
    ReportOptions own = options_;
    if (!own.folder.empty()) own.folder += fmt::format("/plan{}", count_);
    const std::string report = report_on_plan(plan, own, device, profiled);
    if (options_.format == "json") {
      auto json = nlohmann::ordered_json::parse(report);
      for (auto& kernel : json["kernels"]) kernels_.emplace_back(std::move(kernel))["plan"] = count_;
      plans_.push_back(
          {{"sizes", json["sizes"]}, {"scratch_bytes", json["scratch_bytes"]}, {"notes", json["notes"]}});
    } else {
      text_ += (options_.format == "table" ? title_of(plan) : "") + report;
    }
    ++count_;
  }

  /// After what is said of the whole.
  std::string finish(const plan::Program& whole, const runtime::Device* device) const {
    const std::string report = report_on_plan(whole, options_, device, nullptr);
    if (count_ == 0) return report;
    // The whole has no steps to draw.
    if (options_.format != "json") return options_.format == "table" ? report + text_ : text_;
    auto json = nlohmann::ordered_json::parse(report);
    json["kernels"] = kernels_;
    json["plans"] = plans_;
    return json.dump(2);
  }

 private:
  std::string title_of(const plan::Program& plan) const {
    std::string title = fmt::format("\nplan {}", count_);
    for (const auto& [name, range] : plan.sizes)
      title += fmt::format(", {} {}{}", name, range.min,
                           range.min == range.max ? "" : fmt::format("..{}", range.max));
    return title + "\n";
  }

  const ReportOptions options_;
  int count_ = 0;
  std::string text_;
  nlohmann::ordered_json kernels_ = nlohmann::ordered_json::array();
  nlohmann::ordered_json plans_;
};

}  // namespace

nnpass_text report_on(const plan::Program& program, const nnpass_options* options,
                      const runtime::Device* device, runtime::Bindings* profiled) {
  if (program.parts.empty()) return {report_on_plan(program, report_options(options), device, profiled)};
  JoinedReport report(options);
  for (const plan::Program& part : program.parts) report.add(part, device, nullptr);
  return {report.finish(program, device)};
}

nnpass_text profile_stages(compile::DeferredBindings& bindings, const nnpass_options* options) {
  const compile::DeferredProgram& program = bindings.program();
  if (report_options(options).format == "trace")
    fail(Fault::unsupported, "a model that runs in stages has no trace; ask for a table or for JSON");
  JoinedReport report(options);
  plan::Program whole = {.target = program.device()->target(), .notes = {program.reason()}};
  bindings.run_in_stages([&](runtime::Bindings& stage) {
    report.add(stage.plan(), program.device().get(), &stage);
    whole.target = stage.plan().target;
    whole.parts.push_back({.steps = stage.plan().steps});
  });
  return {report.finish(whole, nullptr)};
}

}  // namespace nnpass::report
