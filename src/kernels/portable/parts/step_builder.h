// From a node to a kernel-language function, and from that to a step of the program.
#pragma once

#include <string>
#include <vector>

#include "codegen/writer.h"
#include "plan/kernel.h"
#include "target/profile.h"

namespace nnpass::portable {

/// The default number of threads in a workgroup.
int usual_threads(const Target& target);

/// Builds one step of the program. Flatten everything that it reads and writes, which turns indices into
/// buffer offsets, before calling `begin`.
class StepBuilder {
 public:
  explicit StepBuilder(plan::Builder& builder) : builder_(builder), signature_(builder) {}

  const Target& target() const { return builder_.target(); }
  DataType type_of(int buffer) const { return signature_.buffers().at(buffer).type; }
  int read(ir::ValueId value) { return signature_.read(value); }
  int write(ir::ValueId value) { return signature_.write(value); }
  ir::Expr flatten(const ir::Expr& expr) { return signature_.flatten(expr); }
  std::vector<ir::Store> flatten(const std::vector<ir::Store>& stores);

  codegen::Writer begin(std::string name, const ir::Expr& groups, int threads) const;
  /// Emits code for the target's API, and adds the step to the program.
  void finish(codegen::Writer&& writer);

 private:
  plan::Builder& builder_;
  plan::Signature signature_;
};

/// Appends `stores` as they are at one point of their domain, given the core's results there. They are
/// carried out only if `wanted` holds.
void append_stores_at(std::vector<ir::Store>& all, const std::vector<ir::Store>& stores,
                      const ir::Index& point, const std::vector<ir::Expr>& results,
                      const ir::Expr& wanted = ir::boolean(true));

/// Why the target cannot compute the node, if it cannot.
std::optional<plan::Decline> lacks_types_for(const plan::Site& site);

}  // namespace nnpass::portable
