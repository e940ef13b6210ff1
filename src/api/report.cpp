#include "api/report.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "base/error.h"
#include "base/files.h"
#include "base/system.h"
#include "plan/explain.h"

namespace nnpass::api {
namespace {

std::string_view code_extension(Api api) {
  if (api == Api::cuda) return "cu";
  return api == Api::vulkan ? "spv" : "hlsl";
}

std::string fit_for_file_name(std::string name) {
  std::replace_if(
      name.begin(), name.end(), [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return name;
}

void dump_code(const plan::Program& program, const std::string& folder) {
  std::error_code error;
  std::filesystem::create_directories(native_path(folder), error);
  if (error) fail(Fault::io, "cannot make the folder {}: {}", quote(folder), error.message());
  const std::string plan = plan::explain_as_json(program);
  write_file(folder + "/plan.json", std::as_bytes(std::span(plan)));
  for (size_t number = 0; number < program.steps.size(); ++number) {
    const plan::Step& step = program.steps[number];
    const auto* dispatch = std::get_if<plan::Dispatch>(&step.launch);
    if (dispatch == nullptr) continue;
    write_file(fmt::format("{}/{:03}_{}.{}", folder, number, fit_for_file_name(step.kernel),
                           code_extension(program.target.api)),
               std::as_bytes(std::span(dispatch->code.source)));
  }
}

}  // namespace

nnpass_text report_on(const plan::Program& program, const nnpass_options* options,
                      std::span<const double> step_seconds) {
  bool as_table = false;
  std::string folder;
  for (const auto& [key, value] : settings_of(options)) {
    if (key == "format") {
      require(value == "json" || value == "table", "format {} is not one of json, table", quote(value));
      as_table = value == "table";
    } else {
      require(key == "dump", "report option {} is not one of format, dump", quote(key));
      folder = value;
    }
  }
  if (!folder.empty()) dump_code(program, folder);
  return {as_table ? plan::explain_as_text(program, step_seconds)
                   : plan::explain_as_json(program, step_seconds)};
}

}  // namespace nnpass::api
