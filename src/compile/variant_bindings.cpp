#include "compile/variant_bindings.h"

#include <algorithm>

namespace nnpass::compile {
namespace {

std::shared_ptr<runtime::Bindings> bindings_for(const std::shared_ptr<const Variant>& variant,
                                                const std::shared_ptr<runtime::Allocation>& scratch) {
  struct Holder {
    Holder(std::shared_ptr<const Variant> held, std::shared_ptr<runtime::Allocation> memory)
        : variant(std::move(held)),
          scratch(std::move(memory)),
          bindings(variant->program, scratch ? std::optional(scratch->region()) : std::nullopt,
                   variant->streams.get()) {}
    std::shared_ptr<const Variant> variant;
    std::shared_ptr<runtime::Allocation> scratch;
    runtime::Bindings bindings;
  };
  const auto holder = std::make_shared<Holder>(variant, scratch);
  size_t port = variant->program->program().inputs.size() - variant->weights.size();
  for (const auto& block : variant->weights) {
    holder->bindings.set_input(port++, {{DataType::u8, {block->region().bytes}}, block->region()});
  }
  return {holder, &holder->bindings};
}

}  // namespace

HeldTensor allocate_tensor(runtime::Device& device, const runtime::TensorDescription& description) {
  const std::shared_ptr<runtime::Allocation> allocation =
      device.allocate(std::max(description.bytes(), kAlignment));
  return {{description, allocation->region()}, allocation};
}

std::shared_ptr<runtime::Bindings> VariantBindings::of(const std::shared_ptr<const Variant>& variant,
                                                       std::span<const int64_t> sizes) {
  if (!kept_.contains(variant.get())) {
    if (kept_.size() >= most_) kept_.clear();
    const int64_t bytes = variant->program->program().scratch_bytes;
    if (bytes > (scratch_ != nullptr ? scratch_->region().bytes : 0)) {
      kept_.clear();
      scratch_.reset();
      scratch_ = variant->program->device().allocate(bytes);
    }
    kept_.emplace(variant.get(), bindings_for(variant, bytes > 0 ? scratch_ : nullptr));
  }
  const std::shared_ptr<runtime::Bindings>& bindings = kept_.at(variant.get());
  bindings->set_sizes(sizes);
  return bindings;
}

}  // namespace nnpass::compile
