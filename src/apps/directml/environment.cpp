#include "apps/directml/environment.h"

#include <charconv>
#include <cstdio>
#include <fstream>
#include <sstream>

#include "base/dynamic_library.h"
#include "base/files.h"
#include "base/system.h"
#include "custom/registry.h"
#include "devices/d3d12/device.h"
#include "kernels/portable/kernels.h"
#include "plan/explain.h"
#include "plan/tuning_file.h"
#include "tune/tuner.h"

#ifdef _WIN32
#include <d3d12sdklayers.h>
#endif

namespace nnpass::directml {
namespace {

/// A plug-in registers through the nnpass library that it links, and that hands us its own C++ objects.
void load_plugin(const std::string& path, nnpass_options& options) {
  const auto plugin = DynamicLibrary::open(utf8_path(std::filesystem::absolute(native_path(path))));
  const auto start = plugin.find<decltype(&nnpass_plugin_register)>("nnpass_plugin_register");
  require(start != nullptr, "it does not define nnpass_plugin_register");
#ifdef _WIN32
  const auto library = DynamicLibrary::open("nnpass.dll");
#else
  const auto& library = plugin;
#endif
  const auto version = library.find<decltype(&nnpass_version)>("nnpass_version");
  const auto last_error = library.find<decltype(&nnpass_last_error)>("nnpass_last_error");
  require(version != nullptr && last_error != nullptr && std::string_view(version()) == NNPASS_VERSION,
          "it must load the nnpass library of this build, which is {}", NNPASS_VERSION);
  if (start(&options) != NNPASS_OK) fail(Fault::invalid, "it fails to register: {}", last_error());
}

}  // namespace

Log::Log(ID3D12Device* device, bool is_debug_layer)
    : device_(device), is_debug_layer_(is_debug_layer), file_(environment_variable("NNPASS_DIRECTML_LOG")) {}

void Log::write(const std::string& message, bool is_error) const noexcept try {
  const std::string line = fmt::format("nnpass DirectML: {}{}\n", is_error ? "error: " : "", message);
  const std::lock_guard lock(mutex_);
  if (file_) std::ofstream(native_path(*file_), std::ios::app) << line;
  if (!is_debug_layer_ || is_muted_) return;
  std::fputs(line.c_str(), stderr);
#ifdef _WIN32
  Com<ID3D12InfoQueue> queue;
  if (device_ != nullptr &&
      SUCCEEDED(device_->QueryInterface(d3d12::id_of<ID3D12InfoQueue>(), queue.receive_void()))) {
    queue->AddApplicationMessage(is_error ? D3D12_MESSAGE_SEVERITY_ERROR : D3D12_MESSAGE_SEVERITY_INFO,
                                 line.c_str());
  } else {
    OutputDebugStringA(line.c_str());
  }
#endif
} catch (...) {
  // There is nowhere left to say so.
}

compile::Options options_from_environment() {
  compile::Options options;
  // Dispatches are laid out before anything is bound.
  options.plan.updates = false;
  options.set_from_environment();
  nnpass_options registered;
  std::istringstream paths(environment_variable("NNPASS_DIRECTML_PLUGINS").value_or(""));
  for (std::string path; std::getline(paths, path, ';');) {
    if (!path.empty()) with_context("plug-in " + quote(path), [&] { load_plugin(path, registered); });
  }
  if (registered.registry) options.extensions = {registered.registry, &registered.registry->extensions};
  return options;
}

void tune_if_asked(const compile::Planner::Lower& lower, compile::Options& options, ID3D12Device* device,
                   const Log& log) {
  const auto file = environment_variable("NNPASS_DIRECTML_TUNE");
  if (!file) return;
  const std::string budget = environment_variable("NNPASS_DIRECTML_TUNE_SECONDS").value_or("10");
  int seconds = -1;
  require(std::from_chars(budget.data(), budget.data() + budget.size(), seconds).ptr ==
                  budget.data() + budget.size() &&
              seconds >= 0,
          "NNPASS_DIRECTML_TUNE_SECONDS is {}, which is not a whole number", quote(budget));
  // Two searches would spoil each other's timings, and each other's file.
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  if (std::filesystem::exists(native_path(*file))) options.set("tuning", *file);

  d3d12::Handles handles = {Com(device), d3d12::create_queue(device)};
  const tune::Result result = tune::tune(lower, options, std::make_shared<d3d12::Device>(std::move(handles)),
                                         portable::kernels(), {static_cast<double>(seconds)});
  const std::string text = plan::format_tuning(result.entries);
  write_file(*file, std::as_bytes(std::span(text)));
  if (result.failure) std::rethrow_exception(result.failure);
  options.plan.tuning = result.entries;
  log.note(
      fmt::format("tuning tried {} candidates, and kept {}", result.candidates, result.improvements.size()));
}

void write_explanation(const plan::Program& program, std::string_view title) {
  const auto folder = environment_variable("NNPASS_DIRECTML_EXPLAIN");
  if (!folder) return;
  static std::atomic<int> count = 0;
  const std::string stem = fmt::format("{}/{:04}-{}", *folder, count++, title);
  std::error_code ignored;
  std::filesystem::create_directories(native_path(*folder), ignored);
  for (const auto& [ending, text] : {std::pair(".txt", plan::explain_as_text(program)),
                                     std::pair(".json", plan::explain_as_json(program))})
    write_file(stem + ending, std::as_bytes(std::span(text)));
}

bool is_each_compile_wanted() {
  return environment_variable("NNPASS_DIRECTML_TUNE") || environment_variable("NNPASS_DIRECTML_EXPLAIN");
}

}  // namespace nnpass::directml
