// shared.scan and shared.compaction. A thread scans a few elements of a line, and the threads of a workgroup
// then scan their totals in shared memory. A longer line takes three steps: the totals of its blocks, their
// scan, and the blocks again, each starting from the total before it.
#include <algorithm>
#include <bit>
#include <utility>

#include "base/integers.h"
#include "codegen/coalesce.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernels/portable/kernels.h"
#include "kernels/portable/parts/all_reduce.h"
#include "kernels/portable/parts/step_builder.h"
#include "kernels/portable/routines/parts.h"
#include "plan/dense.h"

namespace nnpass::portable {
namespace {

using ir::Expr;
using Tuple = std::vector<Expr>;

class Scanner {
 public:
  Scanner(plan::Builder& builder, const TupleScan& scan) : builder_(builder), scan_(scan) {
    constexpr int64_t kNeighbours = 32;
    int bytes = 0;
    for (const Expr& member : scan.elements) bytes += byte_size(member.type());
    const int most_threads = threads_for_row(builder.target(), bytes);
    const auto power_of_two = [](int64_t n) {
      return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(n)));
    };
    const int64_t length = std::max<int64_t>(scan.space[1].bounds().max, 1);
    each_ = std::min<int64_t>({length, 8, schedule_figure(builder.target(), "map/elements")});
    // Neighbouring threads take neighbouring lines, if that is how they lie in memory.
    across_ = std::min(power_of_two(scan.space[2].bounds().max), kNeighbours);
    along_ = std::min(power_of_two(ceil_div(length, each_)), most_threads / across_);
    threads_ = static_cast<int>(std::max<int64_t>(across_ * along_, std::min(most_threads, 128)));
    blocks_ = {scan.space[0], ir::ceil_div(scan.space[1], along_ * each_), scan.space[2]};
  }

  void add_steps() {
    if (blocks_[1].bounds().max <= 1) return add_step(scan_.stores, {}, false);
    TupleScan of_blocks = {blocks_, {}, scan_.combine};
    std::vector<ir::Store> totals;
    Tuple carries;
    for (int i = 0; i < std::ssize(scan_.elements); ++i) {
      const DataType type = scan_.elements[i].type();
      totals.push_back({builder_.workspace(type, blocks_), axes(blocks_), ir::result(i, type)});
      of_blocks.elements.push_back(builder_.graph().operand(totals.back().value).element);
      of_blocks.stores.push_back({builder_.workspace(type, blocks_), axes(blocks_), ir::result(i, type)});
      carries.push_back(builder_.graph().operand(of_blocks.stores.back().value).element);
    }
    add_step(totals, {}, true);
    add_scan(builder_, of_blocks);
    add_step(scan_.stores, carries, false);
  }

 private:
  /// `later`, after `earlier` if there is one.
  Tuple following(codegen::Writer& w, const Expr& has_earlier, const Tuple& earlier, Tuple later) const {
    const Tuple both = combined({.combine = scan_.combine}, earlier, later);
    for (size_t i = 0; i < later.size(); ++i) later[i] = w.let(select(has_earlier, both[i], later[i]));
    return later;
  }

  /// Replaces each thread's total by that of all threads up to it. Gives that of the threads before it.
  Tuple scan_threads(codegen::Writer& w, const Expr& lane, Tuple& total) const {
    std::vector<codegen::Memory> memories;
    for (const Expr& member : total) memories.push_back(w.shared(threads_ * byte_size(member.type())));
    const auto write = [&](const Tuple& tuple) {
      for (size_t i = 0; i < tuple.size(); ++i)
        w.store(memories[i], tuple[i].type(), w.thread(), {&tuple[i], 1});
      w.barrier();
    };
    const auto read = [&](const Expr& lanes_back) {
      Tuple tuple;
      for (size_t i = 0; i < total.size(); ++i)
        tuple.push_back(
            w.load(memories[i], total[i].type(), max(w.thread() - lanes_back * across_, 0), 1)[0]);
      return tuple;
    };
    write(total);
    w.loop(std::countr_zero(static_cast<uint64_t>(along_)), [&](const Expr& level) {
      const Expr power = make(ir::Op::shift_left, {1, cast(DataType::i32, level)});
      const Expr distance = w.let_below(cast(DataType::index, power), along_);
      const Tuple earlier = read(distance);
      const Tuple longer = following(w, le(distance, lane), earlier, read(0));
      w.barrier();
      write(longer);
    });
    total = read(0);
    return read(1);
  }

  /// With `stores_totals`, the stores are of each block, and not of each element. What lies past the end of a
  /// line spoils only totals that nothing uses.
  void add_step(const std::vector<ir::Store>& given, Tuple carries, bool stores_totals) {
    StepBuilder step(builder_);
    Tuple elements = scan_.elements;
    for (Tuple* tuple : {&elements, &carries}) {
      for (Expr& member : *tuple) member = step.flatten(member);
    }
    const std::vector<ir::Store> stores = step.flatten(given);
    const ir::Shape tiles = {blocks_[0], blocks_[1], ir::ceil_div(blocks_[2], across_)};
    const int64_t tiles_in_group = threads_ / (across_ * along_);
    codegen::Writer w = step.begin("scan", ir::ceil_div(element_count(tiles), tiles_in_group), threads_);
    const Expr tile = w.let(w.group() * tiles_in_group + w.thread() / (across_ * along_));
    const Expr lane = w.thread() / across_ % along_;
    const ir::Index block = {w.let(tile / (tiles[1] * tiles[2])), w.let(tile / tiles[2] % tiles[1]),
                             w.let(tile % tiles[2] * across_ + w.thread() % across_)};
    const auto read = [&](const Tuple& tuple, const ir::Index& at, const ir::Shape& shape) {
      Tuple values = substitute(tuple, ir::Variable::axis, at);
      for (Expr& value : values)
        value = w.let(guarded(inside(at, shape), value, ir::number(value.type(), 0)));
      return values;
    };
    const auto point = [&](int64_t i) -> ir::Index {
      return {block[0], (block[1] * along_ + lane) * each_ + i, block[2]};
    };

    std::vector<Tuple> own;
    for (int64_t i = 0; i < each_; ++i) own.push_back(read(elements, point(i), scan_.space));
    for (int64_t i = 1; i < each_; ++i) own[i] = following(w, ir::boolean(true), own[i - 1], own[i]);
    Tuple total = own.back();
    const Tuple before = along_ > 1 ? scan_threads(w, lane, total) : total;
    std::vector<ir::Store> all;
    if (stores_totals)
      append_stores_at(all, stores, block, total, eq(lane, along_ - 1) & inside(block, blocks_));
    const Tuple carry = read(carries, {block[0], block[1] - 1, block[2]}, blocks_);
    for (int64_t i = 0; i < each_ && !stores_totals; ++i) {
      Tuple so_far = following(w, lt(0, lane), before, own[i]);
      if (!carry.empty()) so_far = following(w, lt(0, block[1]), carry, so_far);
      append_stores_at(all, stores, point(i), so_far, inside(point(i), scan_.space));
    }
    store_together(w, all);
    step.finish(std::move(w));
  }

  plan::Builder& builder_;
  const TupleScan& scan_;
  int64_t each_;    ///< Elements of a thread.
  int64_t across_;  ///< Lines of a tile.
  int64_t along_;   ///< Threads on a line.
  int threads_;
  ir::Shape blocks_;
};

void add_scan_node(plan::Builder& builder, const ir::Node& node, ir::ValueId result) {
  const ir::Scan& scan = *node.runs<ir::Scan>();
  const ir::Operand& x = node.as<ir::Routine>()->inputs[0];
  const ir::Shape space = around_axis(x.shape, scan.axis);
  const ir::Store store = {result, ir::unravel(ravel(axes(space), space), x.shape), ir::result(0, x.type)};
  add_scan(builder, {space, {with_shape(x, space).element}, {scan.combine}, {store}});
}

/// It scans one false element more, which stores the count: so does an empty mask.
void add_compaction(plan::Builder& builder, const ir::Node& node, ir::ValueId result) {
  const ir::Operand& mask = node.as<ir::Routine>()->inputs[0];
  const Expr& length = mask.shape[0];
  const Expr at = ir::axis(1, length + 1);
  const Expr is_element = lt(at, length);
  const Expr is_true = guarded(is_element, mask.at({at}), ir::boolean(false));
  const Expr so_far = ir::result(0, DataType::i32);
  const Expr count = position_below(so_far, length + 1);
  const ir::Store store = {result,
                           {select(is_element, select(is_true, count, length - at + count), 0)},
                           select(is_element, cast(DataType::i32, at), so_far)};
  add_scan(builder, {{1, length + 1, 1},
                     {cast(DataType::i32, is_true)},
                     {ir::local(0, DataType::i32) + ir::local(1, DataType::i32)},
                     {store}});
}

}  // namespace

void add_scan(plan::Builder& builder, const TupleScan& scan) { Scanner(builder, scan).add_steps(); }

plan::Answer offer_scan(plan::Site& site) {
  if (site.node().runs<ir::Scan>() == nullptr) return plan::Decline{"takes only Scan"};
  if (auto decline = lacks_types_for(site)) return *std::move(decline);
  return plan::offer_with_dense_result(site.node(), 1, add_scan_node);
}

plan::Answer offer_compaction(plan::Site& site) {
  if (site.node().runs<ir::Compaction>() == nullptr) return plan::Decline{"takes only Compaction"};
  if (auto decline = lacks_types_for(site)) return *std::move(decline);
  return plan::offer_with_dense_result(site.node(), 1, add_compaction);
}

}  // namespace nnpass::portable
