// shared.four_bit_product: weight-only int4 GEMV, for up to 16 rows, with the norm before it and the gate
// after it. The weights stay packed in memory and are dequantised in registers.
//
// Tiling: a workgroup computes one panel of 16 columns of each matrix, for up to four rows. Slices of 32
// threads take its K tiles round-robin. In a K tile, a thread has 32 weights of each of two columns.
#include <algorithm>

#include "base/integers.h"
#include "codegen/coalesce.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernels/portable/kernels.h"
#include "kernels/portable/parts/all_reduce.h"
#include "kernels/portable/parts/step_builder.h"
#include "match/few_rows.h"
#include "match/four_bit.h"
#include "match/gemm.h"
#include "plan/cost.h"

namespace nnpass::portable {
namespace {

using ir::Expr;
using match::kWeightsInWord;

constexpr int kPanelColumns = match::kGpuFourBitTile.columns;
constexpr int kSliceThreads = 32;
/// Of each of a thread's columns, in a K tile.
constexpr int kOwnWeights = 32;
constexpr int kQuarters = match::kGpuFourBitTile.depth / kOwnWeights;
/// The four floats of padding keep the quarters in different banks.
constexpr int kStagedPitch = kOwnWeights + 4;

struct FourBitProduct {
  std::optional<match::RowNorm> norm;
  /// The first product, over (1, row, column).
  ir::Node gemm;
  std::vector<match::FourBitWeights> matrices;
  int threads = 0;
  int rows = 1;   ///< Of one workgroup.
  int ahead = 1;  ///< The K tiles that a thread loads at once.

  int slices() const { return threads / kSliceThreads; }
  int members() const { return rows * static_cast<int>(matrices.size()); }
  int64_t staged_row() const { return matrices[0].k_tiles * kQuarters * kStagedPitch; }
  int64_t shared_bytes(const Target& target) const {
    const int64_t reduced = target.subgroup_size >= kQuarters ? 0 : 2 * members() * threads;
    const int64_t for_norm = norm ? rows * (staged_row() + 2 * std::ssize(norm->terms) * threads) : 0;
    return 4 * (slices() * members() * kPanelColumns + reduced + for_norm);
  }
};

class FourBitWriter {
 public:
  FourBitWriter(plan::Builder& builder, const FourBitProduct& product)
      : step_(builder), product_(product), w_(begin()) {
    const Expr row_groups = ceil_div(all_rows(), product.rows);
    panel_ = w_.let_below(w_.group() / row_groups, weights().panels);
    first_row_ = w_.let_below(w_.group() % row_groups, row_groups) * product.rows;
    quarter_ = w_.let_below(w_.thread() % kQuarters, kQuarters);
    column_ = w_.let_below(w_.thread() % kSliceThreads / kQuarters, kPanelColumns / 2);
    slice_ = w_.let_below(w_.thread() / kSliceThreads, product.slices());
  }

  void write() {
    const int64_t rounds = ceil_div(weights().k_tiles, product_.slices() * product_.ahead);
    // The first weights are on their way while the norm is computed.
    const std::vector<Fetched> first = rounds == 1 ? fetch(0) : std::vector<Fetched>();
    if (product_.norm) stage_norm();
    for (int i = 0; i < 2 * product_.members(); ++i) sums_.push_back(w_.variable(zero()));
    w_.loop(rounds, [&](const Expr& round) {
      for (const Fetched& k_tile : rounds == 1 ? first : fetch(round)) multiply(k_tile);
    });
    store();
    step_.finish(std::move(w_));
  }

 private:
  /// What a thread has of one K tile. For each matrix, column and word there are the word, its scale and its
  /// zero point.
  struct Fetched {
    Expr number;
    Expr exists;
    std::vector<Expr> parts;
  };

  static Expr zero() { return ir::number(DataType::f32, 0); }
  const match::FourBitWeights& weights() const { return product_.matrices[0]; }
  const Expr& all_rows() const { return product_.gemm.domain[1]; }
  const ir::Operand& input() const { return product_.gemm.as<ir::MatMul>()->a; }
  /// Rows past the last repeat it, and are not stored.
  Expr row_at(int row) const { return min(first_row_ + row, all_rows() - 1); }

  codegen::Writer begin() {
    for (const match::FourBitWeights& matrix : product_.matrices) step_.flatten(matrix.weight(0, 0));
    for (const Expr& term : product_.norm ? product_.norm->terms : std::vector<Expr>()) step_.flatten(term);
    step_.flatten(product_.norm ? product_.norm->normalized.element : input().element);
    stores_ = step_.flatten(product_.gemm.stores);
    return step_.begin("four_bit_product", weights().panels * ceil_div(all_rows(), product_.rows),
                       product_.threads);
  }

  std::vector<Fetched> fetch(const Expr& round) {
    std::vector<Fetched> k_tiles;
    for (int i = 0; i < product_.ahead; ++i) {
      const Expr number = (round * product_.ahead + i) * product_.slices() + slice_;
      Fetched k_tile = {w_.let_below(min(number, weights().k_tiles - 1), weights().k_tiles),
                        lt(number, weights().k_tiles)};
      for (const match::FourBitWeights& matrix : product_.matrices) {
        for (int k = 0; k < 2 * kOwnWeights; k += kWeightsInWord) {
          const Expr column = panel_ * kPanelColumns + k / kOwnWeights * (kPanelColumns / 2) + column_;
          const Expr depth = (k_tile.number * kQuarters + quarter_) * kOwnWeights + k % kOwnWeights;
          for (const Expr& part :
               {matrix.word(column, depth), matrix.scale(column, depth), matrix.zero(column, depth)})
            k_tile.parts.push_back(step_.flatten(part));
        }
      }
      k_tile.parts = load_together(w_, std::move(k_tile.parts));
      k_tiles.push_back(std::move(k_tile));
    }
    return k_tiles;
  }

  /// Writes the workgroup's rows to shared memory as floats, with zeros after their ends.
  void stage_norm() {
    constexpr int kRun = 8;
    const match::RowNorm& norm = *product_.norm;
    const int64_t runs = weights().k_tiles * kQuarters * kOwnWeights / kRun;
    const int64_t passes = ceil_div(runs, product_.threads);
    staged_ = w_.shared(static_cast<int>(4 * product_.rows * product_.staged_row()));
    for (int row = 0; row < product_.rows; ++row) {
      std::vector<Expr> results;
      const auto evaluated = [&](const Expr& expr, const Expr& run) {
        std::vector<Expr> elements;
        for (int i = 0; i < kRun; ++i) {
          const Expr k = run * kRun + i;
          const Expr there =
              guarded(lt(k, input().shape[2]), substitute(expr, ir::Variable::axis, {row_at(row), k}));
          elements.push_back(substitute(step_.flatten(there), ir::Variable::result, results));
        }
        return load_together(w_, std::move(elements));
      };
      for (const Expr& term : norm.terms) {
        const codegen::Variable sum = w_.variable(zero());
        w_.loop(passes, [&](const Expr& pass) {
          Expr total = w_.get(sum);
          for (const Expr& element : evaluated(term, pass * product_.threads + w_.thread()))
            total = total + element;
          w_.set(sum, total);
        });
        results.push_back(
            all_reduce(w_, step_.target(), {product_.threads}, ir::Reduce::sum({}, term), {w_.get(sum)})[0]);
      }
      w_.loop(passes, [&](const Expr& pass) {
        const Expr run = pass * product_.threads + w_.thread();
        w_.when(lt(run, runs), [&] {
          const std::vector<Expr> elements = evaluated(norm.normalized.element, run);
          const Expr start = row * product_.staged_row() + run / 4 * kStagedPitch + run % 4 * kRun;
          for (int i = 0; i < kRun; i += 4)
            w_.store(staged_, DataType::f32, start + i, std::span(elements).subspan(i, 4));
        });
      });
    }
    w_.barrier();
  }

  std::vector<Expr> inputs_of(const Fetched& k_tile, int row) {
    const Expr own = k_tile.number * kQuarters + quarter_;
    std::vector<Expr> elements;
    for (int i = 0; i < kOwnWeights; i += product_.norm ? 4 : 1) {
      if (product_.norm) {
        const Expr start = row * product_.staged_row() + own * kStagedPitch + i;
        std::ranges::copy(w_.load(staged_, DataType::f32, start, 4), std::back_inserter(elements));
      } else {
        const Expr k = own * kOwnWeights + i;
        elements.push_back(step_.flatten(guarded(lt(k, input().shape[2]), input().at({0, row_at(row), k}))));
      }
    }
    return load_together(w_, std::move(elements));
  }

  void multiply(const Fetched& k_tile) {
    constexpr int kOwnWords = kOwnWeights / kWeightsInWord;
    const auto in_block = static_cast<int>(std::min<int64_t>(weights().block, kOwnWeights));
    const int columns = 2 * static_cast<int>(product_.matrices.size());
    for (int row = 0; row < product_.rows; ++row) {
      const std::vector<Expr> x = inputs_of(k_tile, row);
      for (int column = 0; column < columns; ++column) {
        const codegen::Variable variable = sums_[row * columns + column];
        const Expr before = w_.get(variable);
        Expr total = before;
        Expr sum = zero();
        for (int k = 0; k < kOwnWeights; ++k) {
          const Expr* part = &k_tile.parts[3 * static_cast<size_t>(column * kOwnWords + k / kWeightsInWord)];
          sum = sum + match::centred_weight(part[0], k % kWeightsInWord, part[2]) * x[k];
          if ((k + 1) % in_block == 0) total = total + std::exchange(sum, zero()) * part[1];
        }
        w_.set(variable, select(k_tile.exists, total, before));
      }
    }
  }

  /// Adds up the quarters and then the slices. One thread finishes each column of each row.
  void store() {
    std::vector<Expr> sums;
    for (const codegen::Variable sum : sums_) sums.push_back(w_.get(sum));
    sums = all_reduce(w_, step_.target(), {kQuarters}, ir::Reduce::sum({}, zero()), sums);
    const codegen::Memory partials = w_.shared(4 * product_.slices() * product_.members() * kPanelColumns);
    const auto place = [&](const Expr& slice, const Expr& member, const Expr& column) {
      return (slice * product_.members() + member) * kPanelColumns + column;
    };
    w_.when(eq(quarter_, 0), [&] {
      for (size_t i = 0; i < sums.size(); ++i)
        w_.store(partials, DataType::f32, place(slice_, i / 2, i % 2 * (kPanelColumns / 2) + column_),
                 {&sums[i], 1});
    });
    w_.barrier();
    w_.when(lt(w_.thread(), product_.rows * kPanelColumns), [&] {
      const Expr row = w_.let_below(w_.thread() / kPanelColumns, product_.rows);
      const Expr column = w_.thread() % kPanelColumns;
      std::vector<Expr> results(product_.matrices.size(), zero());
      for (size_t matrix = 0; matrix < results.size(); ++matrix) {
        for (int slice = 0; slice < product_.slices(); ++slice) {
          const Expr at = place(slice, row * results.size() + matrix, column);
          results[matrix] = results[matrix] + w_.load(partials, DataType::f32, at, 1)[0];
        }
      }
      const ir::Index point = {0, first_row_ + row, panel_ * kPanelColumns + column};
      std::vector<ir::Store> all;
      append_stores_at(all, stores_, point, results, inside(point, product_.gemm.domain));
      store_together(w_, all);
    });
  }

  StepBuilder step_;
  const FourBitProduct& product_;
  std::vector<ir::Store> stores_;
  codegen::Writer w_;
  Expr panel_;
  Expr first_row_;
  Expr quarter_;
  Expr column_;  ///< The first of the thread's two, within the panel.
  Expr slice_;
  codegen::Memory staged_;
  /// By row, matrix and the thread's column.
  std::vector<codegen::Variable> sums_;
};

void choose_four_bit_schedule(plan::Site& site, FourBitProduct& product) {
  const Target& target = site.target;
  const match::FourBitWeights& weights = product.matrices[0];
  const auto matrices = static_cast<int>(product.matrices.size());
  product.rows = static_cast<int>(std::clamp<int64_t>(product.gemm.domain[1].bounds().max, 1,
                                                      schedule_figure(target, "four_bit_product/rows")));
  const int most_ahead =
      matrices > 1 ? 1 : std::max(schedule_figure(target, "four_bit_product/ahead") / product.rows, 1);
  int threads = 128;
  while (threads < std::min(target.max_workgroup_size, 512) && threads / kSliceThreads < weights.k_tiles &&
         weights.panels * threads < int64_t{target.processors} * 768)
    threads *= 2;
  product.threads = static_cast<int>(site.knob("threads", threads, {128, 256, 512}));
  const auto ahead = site.knob("ahead", most_ahead, {1, 2, 4});
  product.ahead = static_cast<int>(std::min(ahead, ceil_div(weights.k_tiles, product.slices())));
}

}  // namespace

plan::Answer offer_four_bit_product(plan::Site& site) {
  const auto chain = match::few_rows_from(site.graph, site.uses, site.id);
  const auto weights = chain ? match::as_four_bit(site.graph, chain->products[0]) : std::nullopt;
  if (!weights || weights->tile != match::kGpuFourBitTile)
    return plan::Decline{"not a product of up to 16 rows with one matrix of 4-bit blocks"};
  if (auto decline = lacks_types_for(site)) return *std::move(decline);
  FourBitProduct product = {chain->norm, match::as_batched_gemm(chain->products[0])};
  for (const ir::Node& node : chain->products)
    product.matrices.push_back(*match::as_four_bit(site.graph, node));
  choose_four_bit_schedule(site, product);
  if (product.threads > site.target.max_workgroup_size ||
      product.shared_bytes(site.target) > site.target.max_shared_bytes)
    return plan::Decline{"the workgroup needs too many threads or too much shared memory"};
  return plan::Offer{.also_covers = chain->later_nodes,
                     .build = [product](plan::Builder& builder) { FourBitWriter(builder, product).write(); },
                     .work = plan::work_of_few_rows(site.graph, *chain, site.target)};
}

}  // namespace nnpass::portable
