#include <algorithm>

#include "ir/rewrite.h"
#include "plan/kernel.h"

namespace nnpass::plan {

ir::Expr Signature::flatten(const ir::Expr& expr) {
  return replace_loads(expr, [&](const ir::Expr& load) {
    const ir::Expr offset = builder_.layout(load.id()).offset(index_of(load));
    return ir::load(read(load.id()), load.type(), {offset}, condition_of(load));
  });
}

ir::Store Signature::flatten(const ir::Store& store) {
  return {write(store.value),
          {flatten(builder_.layout(store.value).offset(store.index))},
          flatten(store.element),
          flatten(store.when)};
}

int Signature::number_of(ir::ValueId value, bool written) {
  auto found = std::ranges::find(buffers_, value, &Buffer::value);
  if (found == buffers_.end()) {
    const ir::Value& tensor = builder_.graph().values.at(value);
    found = buffers_.insert(found, {value, tensor.type, false, tensor.constant.has_value()});
  }
  found->written = found->written || written;
  return static_cast<int>(found - buffers_.begin());
}

}  // namespace nnpass::plan
