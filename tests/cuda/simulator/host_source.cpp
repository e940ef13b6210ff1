#include "cuda/simulator/host_source.h"

#include <algorithm>
#include <cctype>
#include <set>
#include <sstream>

#include "base/embedded_file.h"
#include "base/error.h"

namespace nnpass {
std::span<const EmbeddedFile> cuda_stand_ins();
}

namespace nnpass::simulator {
namespace {

constexpr size_t kNowhere = std::string::npos;

const EmbeddedFile* find_file(std::span<const EmbeddedFile> files, std::string_view name) {
  const auto found = std::find_if(files.begin(), files.end(), [&](auto& file) { return file.name == name; });
  return found == files.end() ? nullptr : &*found;
}

bool is_in_name(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

void erase_first(std::string& line, std::string_view text) {
  if (const size_t at = line.find(text); at != kNowhere) line.erase(at, text.size());
}

/// `__shared__ float tile[8];`, alone on its line, becomes a reference into the block's memory.
std::string rewrite_shared(std::string line) {
  erase_first(line, "__shared__");
  const size_t semicolon = line.find(';');
  if (semicolon == kNowhere || line.find("extern") != kNowhere) {
    fail(Fault::unsupported, "the simulator takes one static __shared__ variable on a line, not {}",
         quote(line));
  }
  const size_t end = std::min(line.find('['), semicolon);
  size_t begin = end;
  while (begin > 0 && is_in_name(line[begin - 1])) --begin;
  return fmt::format(
      "struct Shared_{0} {{ {1}; }}; auto& {0} = ::nnpass::simulator::static_shared<Shared_{0}>().{0};",
      line.substr(begin, end - begin), line.substr(0, semicolon));
}

/// Puts headers in place of their #include lines, so that each kernel of a batch has its own copy.
class Inliner {
 public:
  /// Headers among `given` are there already.
  Inliner(std::span<const EmbeddedFile> files, std::span<const EmbeddedFile> given) : files_(files) {
    for (const EmbeddedFile& file : given) seen_.insert(file.name);
  }

  std::string expand(std::string_view name, const std::string& source) {
    std::string text = fmt::format("#line 1 \"{}\"\n", name);
    std::istringstream lines(source);
    int number = 1;
    for (std::string line; std::getline(lines, line);) {
      ++number;
      erase_first(line, "#pragma once");
      if (line.find("__global__") != kNowhere) erase_first(line, "extern \"C\"");
      if (line.find("__shared__") < line.find("//")) line = rewrite_shared(line);
      if (line.starts_with("#include \"")) {
        const size_t begin = line.find('"') + 1;
        line = include(line.substr(begin, line.find('"', begin) - begin)) +
               fmt::format("#line {} \"{}\"", number, name);
      }
      text += line + "\n";
    }
    return text;
  }

  std::string include(const std::string& name) {
    if (!seen_.insert(name).second) return "";
    const EmbeddedFile* file = find_file(files_, name);
    if (file == nullptr) fail(Fault::device, "there is no header {}", quote(name));
    return expand(name, file->text);
  }

 private:
  std::span<const EmbeddedFile> files_;
  std::set<std::string> seen_;
};

}  // namespace

const std::string& host_prelude() {
  static const std::string prelude = Inliner(cuda_stand_ins(), {}).include("ptx_hopper.cuh");
  return prelude;
}

std::string host_source(const plan::Code& code, std::string_view symbol) {
  return fmt::format(R"(namespace in_{0} {{
{1}}}
extern "C" __attribute__((visibility("default"))) const nnpass::simulator::EntryPoint {0} =
    nnpass::simulator::Caller<&in_{0}::{2}>::kEntryPoint;
)",
                     symbol, Inliner(cuda_headers(), cuda_stand_ins()).expand("kernel.cu", code.source),
                     code.entry);
}

}  // namespace nnpass::simulator
