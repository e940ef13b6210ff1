#include "kernels/cpu/routines/parts.h"

#include <memory>
#include <utility>

#include "ir/rewrite.h"
#include "ir/shape.h"

namespace nnpass::cpu {
namespace {

class RowTask final : public plan::HostTask {
 public:
  explicit RowTask(RowWork work) : work_(std::move(work)) {}

  int64_t pieces(std::span<const int64_t> sizes) const override {
    return std::min(evaluate(work_.rows, sizes), work_.most_pieces);
  }

  int64_t thread_bytes() const override { return work_.thread_bytes; }

  void run(const Call& call, int64_t piece) const override {
    const int64_t rows = evaluate(work_.rows, call.sizes);
    const int64_t count = std::min(rows, work_.most_pieces);
    work_.run(call, {piece, rows * piece / count, rows * (piece + 1) / count});
  }

 private:
  RowWork work_;
};

}  // namespace

int64_t pieces_for(const Target& target, const ir::Expr& rows, const ir::Expr& elements) {
  constexpr int64_t kFewestElements = 16384;
  const int64_t worthwhile = std::min(rows.bounds().max, elements.bounds().max / kFewestElements);
  return std::clamp<int64_t>(worthwhile, 1, target.processors);
}

void add_row_work(plan::Builder& builder, const plan::Signature& signature, RowWork work) {
  builder.add_step(signature, std::make_shared<RowTask>(std::move(work)));
}

ir::Expr extents_between(const ir::Shape& shape, size_t first, size_t end) {
  ir::Expr count = 1;
  for (size_t i = first; i < std::min(end, shape.size()); ++i) count = count * shape[i];
  return count;
}

}  // namespace nnpass::cpu
