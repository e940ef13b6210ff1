// cpu.scan: running totals, one element after another, for a block of neighbouring lines at a time.
#include <array>
#include <cstring>
#include <memory>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/routines/parts.h"
#include "kernels/cpu/tape/frame.h"
#include "plan/dense.h"

namespace nnpass::cpu {
namespace {

constexpr int64_t kMostLines = 512;

/// `lines` neighbours, each of `length` elements that are `stride` apart.
struct Lines {
  const std::byte* in;
  std::byte* out;
  int64_t lines;
  int64_t length;
  int64_t stride;
};

using ScanLines = std::function<void(const plan::HostTask::Call&, const Lines&)>;

template <ir::Op kOp, class T>
void scan_lines(const plan::HostTask::Call& /*call*/, const Lines& block) {
  // A long sum of float32 would lose its digits one term after another.
  using Total = std::conditional_t<kOp == ir::Op::add && std::is_same_v<T, float>, double, T>;
  const auto* in = reinterpret_cast<const T*>(block.in);
  auto* out = reinterpret_cast<T*>(block.out);
  const auto [lines, length, stride] = std::array{block.lines, block.length, block.stride};
  if (lines == 1) {
    Total total = out[0] = in[0];
    for (int64_t i = stride; i < length * stride; i += stride)
      out[i] = static_cast<T>(total = combine_two<kOp, Total>(total, in[i]));
    return;
  }
  std::array<Total, kMostLines> totals;  // NOLINT(*-member-init)
  for (int64_t line = 0; line < lines; ++line) totals[line] = out[line] = in[line];
  for (int64_t i = 1; i < length; ++i) {
    in += stride;
    out += stride;
    fill_in_vectors(out, lines, [&totals, in](int64_t line) {
      return static_cast<T>(totals[line] = combine_two<kOp, Total>(totals[line], in[line]));
    });
  }
}

/// For any function of two floats. A tape reads whole vectors, so it gets copies.
void scan_lines_by_tape(const Tape& tape, int64_t bytes, const plan::HostTask::Call& call,
                        const Lines& block) {
  std::array<std::array<double, kMostLines + kWidestVector>, 2> pair = {};
  const std::array<const void*, 2> inputs = {pair[0].data(), pair[1].data()};
  Frame frame(tape, call, call.thread_memory);
  const Tile tile = {.columns = block.lines};
  for (int64_t i = 0; i < block.length; ++i) {
    std::memcpy(pair[i == 0 ? 0 : 1].data(), block.in + i * block.stride * bytes, block.lines * bytes);
    if (i > 0) {
      frame.run(tile, inputs);
      std::memcpy(pair[0].data(), frame.output(0), block.lines * bytes);
    }
    std::memcpy(block.out + i * block.stride * bytes, pair[0].data(), block.lines * bytes);
  }
}

void add_scan(plan::Builder& builder, const ir::Node& node, ir::ValueId result) {
  const ir::Scan& scan = *node.runs<ir::Scan>();
  const ir::Operand& x = node.as<ir::Routine>()->inputs[0];
  plan::Signature signature(builder);
  const int in = signature.read(plan::dense_input(builder, x));
  const int out = signature.write(result);
  const int64_t bytes = byte_size(x.type);
  const ir::Expr inner = extents_between(x.shape, scan.axis + 1);
  RowWork work = {extents_between(x.shape, 0, scan.axis) * ceil_div(inner, kMostLines)};
  work.most_pieces = pieces_for(builder.target(), work.rows, element_count(x.shape));

  const std::vector<ir::Expr> pair = {ir::local(0, x.type), ir::local(1, x.type)};
  ScanLines scan_block = with_wide_type(x.type, [&]<class T>(T) -> ScanLines {
    if (scan.combine == pair[0] + pair[1]) return scan_lines<ir::Op::add, T>;
    return scan.combine == pair[0] * pair[1] ? ScanLines(scan_lines<ir::Op::mul, T>) : nullptr;
  });
  if (!scan_block) {
    if (!is_float(x.type)) fail(Fault::unsupported, "it combines integers only by adding or multiplying");
    const auto tape = std::make_shared<Tape>(parse_isa(builder.target().architecture), signature,
                                             TapeSource{{.column = 0}, pair, {scan.combine}});
    work.thread_bytes = tape->frame_bytes();
    scan_block = [=](const plan::HostTask::Call& call, const Lines& block) {
      scan_lines_by_tape(*tape, bytes, call, block);
    };
  }
  work.run = [=, extent = x.shape[scan.axis]](const plan::HostTask::Call& call, const RowWork::Range& range) {
    const int64_t length = evaluate(extent, call.sizes);
    const int64_t stride = evaluate(inner, call.sizes);
    const int64_t blocks = (stride + kMostLines - 1) / kMostLines;
    for (int64_t row = range.begin; row < range.end && length > 0; ++row) {
      const int64_t line = row % blocks * kMostLines;
      const int64_t start = (row / blocks * length * stride + line) * bytes;
      scan_block(call, {call.buffers[in] + start, call.buffers[out] + start,
                        std::min(kMostLines, stride - line), length, stride});
    }
  };
  add_row_work(builder, signature, std::move(work));
}

}  // namespace

plan::Answer offer_scan(plan::Site& site) {
  if (site.node().runs<ir::Scan>() == nullptr) return plan::Decline{"takes only Scan"};
  return plan::offer_with_dense_result(site.node(), 1, add_scan);
}

}  // namespace nnpass::cpu
