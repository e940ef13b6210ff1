#include "devices/common/dxc.h"

#include <algorithm>
#include <array>

#include "base/dynamic_library.h"
#include "base/error.h"
#include "base/process.h"
#include "base/system.h"
#include "codegen/hlsl_emitter.h"
#include "devices/common/dispatches.h"
#include "target/shader_model.h"

#ifdef _WIN32
#include "devices/common/dxc_library.h"
#endif

namespace nnpass::devices {
namespace {

/// Without strictness it reorders arithmetic, and assumes that there are no NaNs.
constexpr std::array kDxilOptions = {"-Gis", "-Qstrip_reflect"};

std::string dxc_path() {
  std::optional<std::string> path = environment_variable("NNPASS_DXC");
  if (path == "none") fail(Fault::device, "NNPASS_DXC is none");
#ifdef _WIN32
  // By its bare name, any program's copy on the PATH could be found.
  if (!path) path = shipped_file("dxcompiler.dll");
  if (!path) fail(Fault::device, "there is no dxcompiler.dll beside the program, and NNPASS_DXC is not set");
#else
  if (!path) fail(Fault::device, "NNPASS_DXC does not name the program dxc");
#endif
  return *path;
}

#ifdef _WIN32

DynamicLibrary dxc_dll() {
  const std::string path = dxc_path();
  const DynamicLibrary library = DynamicLibrary::open(path);
  if (library.find<void*>("DxcCreateInstance") == nullptr)
    fail(Fault::device, "{} is not DXC's dxcompiler.dll", quote(path));
  return library;
}

Bytes run_dxc(const std::vector<std::string>& arguments, std::string_view source) {
  // For dx/linalg.h.
  std::vector<std::wstring> words = {L"-I", std::filesystem::absolute(native_path(dxc_path())).parent_path()};
  for (const std::string& argument : arguments) words.push_back(native_path(argument));
  const auto create = dxc_dll().find<dxc_library::CreateInstance>("DxcCreateInstance");
  const dxc_library::Result result = dxc_library::compile(create, source, words);
  if (result.code.empty()) fail_to_compile_hlsl(result.messages);
  return Bytes::of<char>(result.code);
}

#else

Bytes output_of_dxc(std::vector<std::string> words, std::string_view input) {
  words.insert(words.begin(), dxc_path());
  const ProcessResult result = with_context("NNPASS_DXC", [&] { return run_process(words, input); });
  if (!result.succeeded || result.output.empty()) fail_to_compile_hlsl(result.errors);
  return Bytes::of<char>(result.output);
}

Bytes run_dxc(std::vector<std::string> arguments, std::string_view source) {
  arguments.insert(arguments.end(), {"-Fo", "/dev/stdout", "/dev/stdin"});
  return output_of_dxc(std::move(arguments), source);
}

#endif

/// A DXC that finds no validator leaves the container's hash at zero, and Direct3D refuses that.
void require_validated(const Bytes& dxil) {
  constexpr size_t kHashOffset = 4;
  constexpr size_t kHashBytes = 16;
  const auto is_set = [](std::byte byte) { return byte != std::byte(); };
  if (dxil.size() < kHashOffset + kHashBytes ||
      std::ranges::none_of(dxil.span().subspan(kHashOffset, kHashBytes), is_set))
    fail(Fault::unsupported, "this DXC did not sign the shader; put its dxil.dll beside it");
}

}  // namespace

bool needs_dxc(const plan::Code& code) { return codegen::shader_model_of(code.source) > kModelOfFxc; }

void require_dxc() {
#ifdef _WIN32
  dxc_dll();
#else
  dxc_path();
#endif
}

void require_dxc_for(const plan::Program& program) {
  const auto needs_it = [](const plan::Step& step) { return needs_dxc(dispatch_of(step).code); };
  if (std::ranges::any_of(program.steps, needs_it)) require_dxc();
}

std::string dxc_version() {
#ifdef _WIN32
  const std::string version = dxc_dll().build();
#else
  const Bytes text = output_of_dxc({"--version"}, "");
  const std::string_view version(text.as<char>().data(), text.size());
#endif
  return fmt::format("{} {}", version, fmt::join(kDxilOptions, " "));
}

Bytes compile_with_dxc(const plan::Code& code, DxcOutput output) {
  const int model = codegen::shader_model_of(code.source);
  std::vector<std::string> arguments = {"-T",  "cs_" + shader_model_name(model, '_'), "-E", code.entry, "-HV",
                                        "2021"};
  if (model >= kModelWith16Bits) arguments.emplace_back("-enable-16bit-types");
  if (output == DxcOutput::spirv) {
    arguments.insert(arguments.end(), {"-spirv", "-fspv-target-env=vulkan1.2"});
    return run_dxc(arguments, code.source);
  }
  arguments.insert(arguments.end(), kDxilOptions.begin(), kDxilOptions.end());
  Bytes dxil = run_dxc(arguments, code.source);
  require_validated(dxil);
  return dxil;
}

void fail_to_compile_hlsl(std::string_view messages) {
  const size_t error = messages.find("error");
  if (error != std::string_view::npos) messages.remove_prefix(messages.rfind('\n', error) + 1);
  fail(Fault::unsupported, "the HLSL compiler failed: {}",
       messages.substr(0, messages.find_first_of(std::string_view("\r\n\0", 3))));
}

}  // namespace nnpass::devices
