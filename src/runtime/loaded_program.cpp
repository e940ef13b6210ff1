#include "runtime/loaded_program.h"

#include <algorithm>
#include <utility>

#include "plan/parts.h"
#include "runtime/tensor.h"
#include "target/apis.h"

namespace nnpass::runtime {
namespace {

/// Frees each piece once it is copied, so that the weights are not there twice. That is for the CPU, where a
/// copy cannot fail. It goes backwards, since the heap shrinks only from its end.
void move_weights(std::vector<plan::Weights>& weights, Device& device, const Region& to) {
  constexpr int64_t kPieceBytes = 1 << 20;
  for (; !weights.empty(); weights.pop_back()) {
    auto& [offset, content] = weights.back();
    while (content.size() > 0) {
      const int64_t kept = std::max<int64_t>(std::ssize(content.span()) - kPieceBytes, 0);
      const auto piece = content.span().subspan(kept);
      device.upload({to.handle, to.offset + offset + kept, std::ssize(piece)}, piece);
      content.shrink(kept);
    }
  }
}

}  // namespace

LoadedProgram::LoadedProgram(std::shared_ptr<Device> device, plan::Program program,
                             std::optional<Region> persistent)
    : device_(std::move(device)) {
  evicted_weights_ = std::exchange(program.weights, {});
  program_ = std::make_shared<const plan::Program>(std::move(program));
  for (const plan::Program& part : plan::plans_of(*program_))
    executables_.push_back(device_->load({program_, &part}));
  make_resident(persistent);
}

void LoadedProgram::check_persistent(const Region& memory) const {
  with_context("persistent memory", [&] {
    check_memory(memory, program_->persistent_bytes, DataType::f64, program_->target);
    device_->check_binding(nullptr, false, memory);
  });
}

std::shared_ptr<const LoadedProgram::Scratch> LoadedProgram::allocate_scratch() const {
  auto scratch =
      std::make_shared<Scratch>(is_resident_ ? device_->allocate(program_->scratch_bytes) : nullptr);
  const std::lock_guard lock(scratch_mutex_);
  std::erase_if(scratches_, [](const std::weak_ptr<Scratch>& old) { return old.expired(); });
  scratches_.push_back(scratch);
  return scratch;
}

std::vector<std::shared_ptr<LoadedProgram::Scratch>> LoadedProgram::scratches() const {
  const std::lock_guard lock(scratch_mutex_);
  std::vector<std::shared_ptr<Scratch>> alive;
  for (const std::weak_ptr<Scratch>& scratch : scratches_) {
    if (auto held = scratch.lock()) alive.push_back(std::move(held));
  }
  return alive;
}

void LoadedProgram::evict() {
  if (!is_resident_) return;
  if (program_->persistent_bytes > 0 && !executable().keeps_weights()) {
    const Bytes content = Bytes::allocate(program_->persistent_bytes);
    device_->download(persistent_, content.span());
    evicted_weights_ = {{0, content}};
  }
  persistent_owner_.reset();
  for (const auto& scratch : scratches()) scratch->reset();
  is_resident_ = false;
  ++evictions_;
}

void LoadedProgram::make_resident(std::optional<Region> persistent, std::shared_ptr<Allocation> owner) {
  if (persistent) {
    check_persistent(*persistent);
    evict();
  }
  if (is_resident_) return;
  // All is allocated before any is kept, so that running out of memory leaves the program evicted.
  const std::vector<std::shared_ptr<Scratch>> wanted = scratches();
  std::vector<Scratch> allocated(wanted.size());
  for (Scratch& scratch : allocated) scratch = device_->allocate(program_->scratch_bytes);
  owns_persistent_ = !persistent && program_->persistent_bytes > 0;
  if (owns_persistent_) owner = device_->allocate(program_->persistent_bytes);
  persistent_ = owns_persistent_ ? owner->region() : persistent.value_or(Region());
  if (traits_of(program_->target.api).is_host) move_weights(evicted_weights_, *device_, persistent_);
  executable().fill_persistent(*device_, persistent_, evicted_weights_);
  persistent_owner_ = std::move(owner);
  for (size_t i = 0; i < wanted.size(); ++i) *wanted[i] = std::move(allocated[i]);
  evicted_weights_.clear();
  is_resident_ = true;
}

int LoadedProgram::require_resident() const {
  require(is_resident_, "the program is evicted: call make_resident first");
  return evictions_;
}

int64_t LoadedProgram::device_bytes() const {
  if (!is_resident_) return 0;
  return (owns_persistent_ ? program_->persistent_bytes : 0) +
         std::ssize(scratches()) * program_->scratch_bytes;
}

}  // namespace nnpass::runtime
