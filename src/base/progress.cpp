#include "base/progress.h"

#include <algorithm>
#include <array>
#include <utility>

namespace nnpass {
namespace {

struct StageShare {
  const char* name;
  double from;
  double to;
};

/// Compiling kernels takes most of a GPU's time.
constexpr auto kStageShares = std::to_array<StageShare>(
    {{"lowering", 0, 0.05}, {"optimising", 0.05, 0.15}, {"planning", 0.15, 0.3}, {"loading", 0.3, 0.99}});

const StageShare& share_of(Stage stage) { return kStageShares.at(static_cast<size_t>(stage)); }

thread_local Progress* current_progress = nullptr;

}  // namespace

Progress::Progress(Listener listener)
    : listener_(std::move(listener)), outer_(std::exchange(current_progress, listener_ ? this : nullptr)) {}

Progress::~Progress() { current_progress = outer_; }

void Progress::tell(double done) {
  done_ = std::max(done_, done);
  // The listener may call nnpass, and is not to hear of that.
  const Progress deaf(nullptr);
  if (!listener_(share_of(stage_).name, done_)) throw Cancelled();
}

void Progress::advance(Stage stage, int64_t item, int64_t count) {
  if (current_progress == nullptr) return;
  const StageShare& share = share_of(stage);
  const double part = static_cast<double>(item) / static_cast<double>(std::max<int64_t>(count, 1));
  current_progress->tell(stage == current_progress->stage_ ? share.from + part * (share.to - share.from) : 0);
}

void Progress::begin(Stage stage) {
  if (current_progress != nullptr) current_progress->stage_ = stage;
  advance(stage, 0, 1);
}

void Progress::finish() {
  if (current_progress != nullptr) current_progress->tell(1);
}

}  // namespace nnpass
