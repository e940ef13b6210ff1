#pragma once

#include <map>
#include <mutex>

#include "apps/directml/program.h"

namespace nnpass::directml {

/// Lets equal operators share one program while any of them lives. With free sizes ONNX Runtime compiles a
/// network operator by operator, and its layers repeat. Threads may share it.
class ProgramPool {
 public:
  /// Takes what Program's constructor does.
  std::shared_ptr<const Program> find_or_compile(Compiler& compiler, const Graph& graph, uint32_t flags,
                                                 std::string_view title);

 private:
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const Program>> known_;
};

}  // namespace nnpass::directml
