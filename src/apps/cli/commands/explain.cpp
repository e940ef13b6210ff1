#include <fmt/format.h>

#include "apps/cli/commands/commands.h"
#include "apps/cli/model_file.h"
#include "apps/cli/ports.h"
#include "apps/cli/session.h"

namespace nnpass::cli {
namespace {

std::string explanation(const Arguments& arguments, const Settings& form) {
  if (arguments.profile || arguments.format == "trace")
    return open_session(arguments, MissingInputs::random).bindings.profile(form);
  const Graph graph = load_model(arguments.model);
  const auto ports = declared_inputs(graph, arguments);
  const Inputs inputs = read_inputs(ports, arguments);
  const CompileOptions options = compile_options(ports, inputs, arguments);
  if (!arguments.target.empty()) return compile_for_target(arguments.target, graph, options).explain(form);
  const Session session = compile_session(arguments, graph, options);
  if (!session.outputs.front().has_free_rank) return session.program.explain(form);
  // A deferred program has no kernels until it has run. Where random inputs will not do, its note remains.
  try {
    Session running = session;
    running.bind_inputs(ports, inputs, MissingInputs::random);
    running.bindings.run().wait();
  } catch (const std::exception& error) {
    fmt::print(stderr, "nnpass: note: its kernels are chosen as it runs, and it did not: {}\n", error.what());
  }
  return session.program.explain(form);
}

}  // namespace

void explain_command(const Arguments& arguments) {
  const bool has_figures = arguments.json || arguments.format == "json" || arguments.format == "table";
  const std::string text =
      explanation(arguments, {{"format", arguments.json ? "json" : arguments.format},
                              {"thorough", has_figures && !arguments.quick ? "on" : "off"},
                              {"dump", arguments.dump_folder}});
  fmt::print("{}{}", text, text.ends_with('\n') ? "" : "\n");
}

}  // namespace nnpass::cli
