// cpu.recurrence: a thread takes some sequences of one group through all their steps, with their variables in
// its own memory and the weights in its cache.
#include <array>
#include <memory>
#include <utility>

#include "base/integers.h"
#include "ir/recurrence.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/routines/parts.h"
#include "kernels/cpu/simd/few_rows.h"
#include "kernels/cpu/simd/multiply.h"
#include "kernels/cpu/tape/frame.h"
#include "plan/dense.h"

namespace nnpass::cpu {
namespace {

/// A tape's axes are (step, group, row, unit). The units are padded to whole vectors, so that a tile's lanes
/// lie as the rows of a variable do.
class RecurrenceTask final : public plan::HostTask {
 public:
  RecurrenceTask(plan::Builder& builder, plan::Signature& signature, const ir::Node& node, ir::ValueId result)
      : isa_(parse_isa(builder.target().architecture)),
        lanes_(micro_kernels(isa_).lanes),
        variables_(node.runs<ir::Recurrence>()->variables),
        units_(*node.domain[4].as_int()),
        space_{node.domain[0], node.domain[2], node.domain[3], round_up(units_, lanes_)},
        width_(round_up(units_, lanes_)),
        block_rows_(rows_in_block(builder.target())) {
    ir::Routine routine = *node.as<ir::Routine>();
    const ir::Index at = axes(space_);
    const ir::Expr is_unit = lt(at[3], units_);
    const auto flat = [&](const ir::Expr& element) { return signature.flatten(guarded(is_unit, element)); };
    TapeSource start = {kAxes};
    for (int i = 0; i < variables_; ++i)
      start.outputs.push_back(flat(routine.inputs[i].at({at[1], at[2], at[3]})));
    start_.emplace(isa_, signature, start);

    std::vector<ir::Expr> locals;
    for (int i = 0; i < variables_ + ir::Recurrence::kMostProducts; ++i)
      locals.push_back(ir::local(i, DataType::f32));
    const auto sums = locals.begin() + variables_;
    const std::vector<ir::Recurrence::Stage>& stages = node.runs<ir::Recurrence>()->stages;
    for (size_t i = 0; i < stages.size(); ++i) {
      TapeSource update = {kAxes, locals};
      const auto updates = updates_at(routine, i, at, {locals.begin(), sums}, {sums, locals.end()});
      for (const ir::Expr& element : updates) update.outputs.push_back(flat(element));
      for (int kept = 0; i + 1 == stages.size() && kept < node.domain[1].bounds().max; ++kept) {
        const ir::Expr offset = ravel({at[0], kept, at[1], at[2], at[3]}, node.domain);
        update.stores.push_back({signature.write(result), {offset}, update.outputs[kept], is_unit});
      }
      stages_.push_back({stages[i].source, Tape(isa_, signature, update)});
      pack_weights(builder, signature, routine.inputs[variables_ + i]);
    }
  }

  int64_t pieces(std::span<const int64_t> sizes) const override {
    return evaluate(space_[1], sizes) * ceil_div(evaluate(space_[2], sizes), block_rows_);
  }

  int64_t thread_bytes() const override {
    int64_t bytes = array_bytes() + start_->frame_bytes();
    for (const Stage& stage : stages_) bytes += stage.update.frame_bytes();
    return bytes;
  }

  void run(const Call& call, int64_t piece) const override {
    const int64_t groups = evaluate(space_[1], call.sizes);
    const int64_t first_row = piece / groups * block_rows_;
    Tile block = {.origin = {0, piece % groups, first_row},
                  .rows = std::min(block_rows_, evaluate(space_[2], call.sizes) - first_row)};
    auto* const arrays = reinterpret_cast<float*>(call.thread_memory);
    std::fill_n(call.thread_memory, array_bytes(), std::byte{0});
    std::byte* memory = call.thread_memory + array_bytes();
    const auto frame_for = [&](const Tape& tape) {
      return Frame(tape, call, std::exchange(memory, memory + tape.frame_bytes()));
    };
    Frame start = frame_for(*start_);
    update(start, block, arrays);
    std::array<std::optional<Frame>, ir::Recurrence::kMostStages> frames;
    for (size_t i = 0; i < stages_.size(); ++i) frames.at(i).emplace(frame_for(stages_[i].update));

    const MultiplyFewRows multiply = few_rows_kernel(isa_);
    const int64_t panel_size = units_ * kFewRowsVectors * lanes_;
    const int64_t steps = evaluate(space_[0], call.sizes);
    for (int64_t& step = block.origin[0]; step < steps; ++step) {
      for (size_t i = 0; i < stages_.size(); ++i) {
        const Stage& stage = stages_[i];
        const int64_t panels = std::ssize(stage.offsets) / kFewRowsVectors;
        const float* weights = buffer_of<float>(call, stage.weights) + block.origin[1] * panels * panel_size;
        for (int64_t done = 0; done < panels; ++done) {
          // Going to and fro, a step begins with the panels that are still in the cache.
          const int64_t panel = step % 2 == 0 ? done : panels - 1 - done;
          multiply({arrays + stage.source * array_size(), block.rows, width_, units_,
                    weights + panel * panel_size, arrays + variables_ * array_size(),
                    &stage.offsets[panel * kFewRowsVectors]});
        }
        update(*frames.at(i), block, arrays);
      }
    }
  }

 private:
  static constexpr TileAxes kAxes = {2, 3};
  static constexpr int kMostArrays = 8;

  struct Stage {
    int source;
    Tape update;
    int weights = 0;
    std::vector<int64_t> offsets;
  };

  /// Rows share each load of a weight, so there are only as many blocks as keep the threads busy.
  int64_t rows_in_block(const Target& target) const {
    constexpr int64_t kMostRows = 24;
    const int64_t rows = std::max<int64_t>(space_[2].bounds().max, 1);
    const int64_t blocks =
        std::max(ceil_div(target.processors, space_[1].bounds().max), ceil_div(rows, kMostRows));
    return ceil_div(rows, blocks);
  }

  /// The arrays are the variables, the sums, and one for the sums of a last panel's unused vectors.
  int64_t array_size() const { return block_rows_ * width_; }
  int64_t array_bytes() const {
    const int64_t floats = (variables_ + ir::Recurrence::kMostProducts + 1) * array_size() + kWidestVector;
    return round_up(floats * int64_t{sizeof(float)}, kAlignment);
  }

  void pack_weights(plan::Builder& builder, plan::Signature& signature, const ir::Operand& weights) {
    const int64_t panel_width = kFewRowsVectors * lanes_;
    const int64_t products = *weights.shape[1].as_int();
    const int64_t panels = ceil_div(products * width_, panel_width);
    const ir::Shape shape = {weights.shape[0], panels, units_, panel_width};
    const ir::Index at = axes(shape);
    const ir::Expr column = at[1] * panel_width + at[3];
    const ir::Index source = {at[0], column / width_, column % width_, at[2]};
    Stage& stage = stages_.back();
    stage.weights = signature.read(builder.materialize(
        {DataType::f32, shape, guarded(inside(source, weights.shape), weights.at(source))},
        plan::MemoryFormat::row_major(shape.size())));
    for (int64_t first = 0; first < panels * panel_width; first += lanes_) {
      const int64_t array = first / width_ < products ? first / width_ : ir::Recurrence::kMostProducts;
      stage.offsets.push_back(array * array_size() + first % width_);
    }
  }

  /// Replaces the variables of a block by the tape's outputs.
  void update(Frame& frame, const Tile& block, float* arrays) const {
    const int64_t most_rows = std::max<int64_t>(kTileLanes / width_, 1);
    Tile tile = block;
    for (int64_t row = 0; row < block.rows; row += most_rows) {
      for (int64_t unit = 0; unit < width_; unit += kTileLanes) {
        tile.origin[kAxes.row] = block.origin[kAxes.row] + row;
        tile.origin[kAxes.column] = unit;
        tile.rows = std::min(most_rows, block.rows - row);
        tile.columns = std::min(kTileLanes, width_ - unit);
        float* const first = arrays + row * width_ + unit;
        std::array<const void*, kMostArrays> inputs = {};
        for (int i = 0; i < variables_ + ir::Recurrence::kMostProducts; ++i)
          inputs.at(i) = first + i * array_size();
        frame.run(tile, inputs);
        for (int i = 0; i < variables_; ++i)
          std::copy_n(static_cast<const float*>(frame.output(i)), tile.rows * tile.columns,
                      first + i * array_size());
      }
    }
  }

  Isa isa_;
  int64_t lanes_;
  int variables_;
  int64_t units_;
  ir::Shape space_;
  int64_t width_;
  int64_t block_rows_;
  std::optional<Tape> start_;
  std::vector<Stage> stages_;
};

}  // namespace

plan::Answer offer_recurrence(plan::Site& site) {
  // Beyond this, a step is long enough to share among all threads, which then hold the weights between them.
  constexpr int64_t kMostWeightBytes = 4 << 20;
  const ir::Node& node = site.node();
  if (node.runs<ir::Recurrence>() == nullptr) return plan::Decline{"takes only Recurrence"};
  if (ir::result_type(node, 0) != DataType::f32) return plan::Decline{"it is not in float32"};
  if (weights_in_group(node) * byte_size(DataType::f32) > kMostWeightBytes)
    return plan::Decline{"its weights do not fit one core's caches"};
  return plan::offer_with_dense_result(
      node, 1, [](plan::Builder& builder, const ir::Node& own, ir::ValueId result) {
        plan::Signature signature(builder);
        const auto task = std::make_shared<RecurrenceTask>(builder, signature, own, result);
        builder.add_step(signature, task);
      });
}

}  // namespace nnpass::cpu
