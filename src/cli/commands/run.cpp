#include <algorithm>

#include "base/error.h"
#include "cli/commands/commands.h"
#include "cli/ports.h"
#include "cli/session.h"

namespace nnpass::cli {
namespace {

std::string first_elements(const Array& array) {
  constexpr int64_t kShown = 6;
  const int64_t count = element_count(array.sizes);
  std::string text;
  for (int64_t i = 0; i < std::min(count, kShown); ++i) {
    text += fmt::format("{}{:.6g}", i == 0 ? "" : ", ", element(array, i));
  }
  return "[" + text + (count > kShown ? ", ...]" : "]");
}

}  // namespace

void run_command(const Arguments& arguments) {
  const Session session = open_session(arguments, MissingInputs::refused);
  session.bindings.run().wait();
  session.write_outputs(arguments.output_pictures);

  session.print_notes();
  fmt::print("ran on {}\n", session.device_text());
  for (size_t i = 0; i < session.outputs.size(); ++i) {
    const Port port = {session.outputs[i].name, session.bindings.output(session.outputs[i].name).desc()};
    const std::string& file = session.output_files[i];
    fmt::print("{} {} {} {}\n", quote(port.name), to_string(data_type_of(port)), shape_text(port.desc.sizes),
               file.empty() ? first_elements(session.download(i)) : "-> " + file);
  }
}

}  // namespace nnpass::cli
