#include "cuda/simulator/host_compiler.h"

#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>

#include "base/dynamic_library.h"
#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"
#include "cuda/simulator/host_source.h"
#include "runtime/disk_cache.h"

namespace nnpass::simulator {
namespace {

// The sanitizers' own libraries are not linked: builtins.cuh takes their calls.
constexpr std::string_view kHostCompiler = NNPASS_SIMULATOR_COMPILER
    " -std=c++20 -Og -w -pipe -fPIC -shared -nostdlib -fvisibility=hidden -fno-exceptions -fno-rtti"
    " -fasynchronous-unwind-tables -fno-strict-aliasing -fno-math-errno -fmax-errors=4"
    " -fsanitize=thread,alignment --param=tsan-instrument-func-entry-exit=0 -Wl,-Bsymbolic";

std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }
std::string text_of(const Bytes& bytes) { return {bytes.as<char>().data(), bytes.size()}; }

class TemporaryFolder {
 public:
  TemporaryFolder() : path_(std::filesystem::temp_directory_path() / "nnpass-simulator-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) fail(Fault::io, "cannot create {}", quote(path_));
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

Bytes compile_library(const std::string& command, const std::string& source) {
  const TemporaryFolder folder;
  write_file(folder.path() + "/kernels.cpp", bytes_of(source));
  const std::string line =
      fmt::format("cd '{}' && {} kernels.cpp -o kernels.so 2>log", folder.path(), command);
  if (std::system(line.c_str()) != 0) {
    fail(Fault::device, "the simulator cannot compile this:\n{}", text_of(read_file(folder.path() + "/log")));
  }
  return read_file(folder.path() + "/kernels.so");
}

/// The disk cache maps a kernel's symbol to its library's digest, and that to the library.
class HostLibraries {
 public:
  const EntryPoint* find(const std::string& symbol) {
    if (const auto digest = cache_.find(symbol); digest && !names_.contains(symbol)) {
      names_[symbol] = text_of(*digest);
    }
    const auto name = names_.find(symbol);
    if (name == names_.end()) return nullptr;
    if (!libraries_.contains(name->second)) {
      const auto image = cache_.find(name->second);
      if (!image) return nullptr;
      open(name->second, *image);
    }
    return libraries_.at(name->second).find<const EntryPoint*>(symbol.c_str());
  }

  void add(const std::map<std::string, std::string>& sources, const std::string& command) {
    std::string source = host_prelude();
    for (const auto& kernel : sources) source += kernel.second;
    const Bytes image = compile_library(command, source);
    const std::string name = "simulated library " + digest(command + source);
    open(name, image);
    cache_.store(name, image.span());
    for (const auto& kernel : sources) {
      names_[kernel.first] = name;
      cache_.store(kernel.first, bytes_of(name));
    }
  }

 private:
  void open(const std::string& name, const Bytes& image) {
    const TemporaryFolder folder;
    const std::string path = fmt::format("{}/{}.so", folder.path(), digest(name));
    write_file(path, image.span());
    libraries_.emplace(name, DynamicLibrary::open(path));
  }

  runtime::DiskCache cache_ = runtime::DiskCache::from_environment();
  std::map<std::string, std::string> names_;
  std::map<std::string, DynamicLibrary> libraries_;
};

}  // namespace

std::vector<const EntryPoint*> load_on_host(std::span<const plan::Code* const> kernels,
                                            int compute_capability) {
  static std::mutex mutex;
  static HostLibraries libraries;
  const std::lock_guard lock(mutex);

  const std::string command = fmt::format("{} -D__CUDA_ARCH__={}0", kHostCompiler, compute_capability);
  std::vector<std::string> symbols;
  std::map<std::string, std::string> missing;
  for (const plan::Code* code : kernels) {
    const std::string symbol = "kernel_" + digest(command + host_prelude() + host_source(*code, ""));
    if (libraries.find(symbol) == nullptr) missing[symbol] = host_source(*code, symbol);
    symbols.push_back(symbol);
  }
  if (!missing.empty()) libraries.add(missing, command);

  std::vector<const EntryPoint*> entry_points;
  entry_points.reserve(symbols.size());
  for (const std::string& symbol : symbols) entry_points.push_back(libraries.find(symbol));
  return entry_points;
}

}  // namespace nnpass::simulator
