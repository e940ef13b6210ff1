#include "kernels/cuda/epilogue.h"

#include <algorithm>

#include "base/integers.h"
#include "codegen/approximations.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernels/cuda/vector_access.h"
#include "match/quantized_values.h"

namespace nnpass::kernels::cuda {
namespace {

class EpilogueWriter {
 public:
  EpilogueWriter(KernelWriter& writer, const Epilogue& epilogue)
      : writer_(writer),
        epilogue_(epilogue),
        group_(writer.coordinate("p.group", epilogue.groups)),
        run_(writer.coordinate("p.run", ceil_div(epilogue.computed_channels, epilogue.run))),
        valid_(writer.flag("p.valid")) {
    std::vector<ir::Store> stores = epilogue.stores;
    for (ir::Store& store : stores) store.element = with_quick_functions(store);
    for (int component = 0; component < epilogue.run; ++component) {
      for (const ir::Store& store : stores) {
        stores_.push_back(flattened(store, component));
        elements_.push_back(stores_.back().element);
      }
    }
    for (const VectorAccess& load : join_loads(elements_, writer.signature())) {
      (depends_on_pixel(load.members[0]) ? per_pixel_ : per_channel_).push_back(load);
    }
  }

  void write() {
    writer_.member(fmt::format("  struct {} {{\n", epilogue_.name));
    writer_.constant("Run", epilogue_.run);
    write_fetch(writer_, "PerChannel", "per_channel", "const Place& p", per_channel_);
    write_fetch(writer_, "PerPixel", "per_pixel", "const Place& p", per_pixel_);
    write_finish();
    writer_.member("  };\n");
  }

 private:
  /// Approximates where the error cannot show: in 16-bit results, and in the GELU after an int8 GEMM.
  ir::Expr with_quick_functions(const ir::Store& store) const {
    if (store.value < 0) return store.element;
    const DataType type = writer_.builder().graph().values[store.value].type;
    if (compute_type(type) != type) return codegen::approximated(store.element);
    return epilogue_.accumulator_type == DataType::i32 ? codegen::with_approximate_gelu(store.element)
                                                       : store.element;
  }

  /// The channels that may be touched in a tensor. They include the unused end of a last block.
  int64_t channels_in(ir::ValueId id, const ir::Index& index) const {
    const int64_t channels = epilogue_.channels_per_group;
    if (id < 0 || epilogue_.groups > 1) return channels;
    const size_t i = std::ranges::find(index, ir::axis(1, channels)) - index.begin();
    const auto has_channel = [](const ir::Expr& coordinate) { return (coordinate.axes_used() & 2) != 0; };
    if (i == index.size() || std::ranges::count_if(index, has_channel) != 1 ||
        !writer_.builder().graph().values[id].shape[i].is(channels)) {
      return channels;
    }
    return round_up(channels, writer_.builder().layout(id).axes[i].block);
  }

  /// Gives the whole run one condition where possible, because accesses with different conditions cannot be
  /// vectorised.
  ir::Expr channel_exists(int component, int64_t channels) const {
    return lt(run_, ceil_div(channels - component, epilogue_.run));
  }

  bool is_per_channel(const ir::Expr& load, const ir::Expr& when) const {
    const ir::Value& value = writer_.builder().graph().values[load.id()];
    return value.constant && (load.axes_used() & ~2U) == 0 &&
           (when.is(1) || inside(index_of(load), value.shape).is(1));
  }

  bool depends_on_pixel(const ir::Expr& load) const {
    bool found = false;
    ir::visit(load, [&](const ir::Expr& part) { found = found || part == valid_; });
    return found;
  }

  ir::Store flattened(const ir::Store& store, int component) {
    ir::Index index = epilogue_.index;
    index[1] = group_ * epilogue_.channels_per_group + run_ * epilogue_.run + component;
    const auto placed = [&](const ir::Expr& expr, const ir::Expr& when) {
      const ir::Expr safe = replace_loads(expr, [&](const ir::Expr& load) {
        const ir::Expr exists = channel_exists(component, channels_in(load.id(), index_of(load)));
        const ir::Expr wanted = is_per_channel(load, when) ? exists : exists & valid_ & when;
        return ir::load(load.id(), load.type(), index_of(load), wanted & condition_of(load));
      });
      std::vector<ir::Expr> sums;
      for (int i = 0; i < epilogue_.results; ++i)
        sums.push_back(ir::result(i * epilogue_.run + component, epilogue_.accumulator_type));
      return substitute(substitute(safe, ir::Variable::axis, index), ir::Variable::result, sums);
    };
    const ir::Expr always = ir::boolean(true);
    const ir::Expr element = placed(store.element, store.when);
    if (epilogue_.keeps_values) return {.element = writer_.signature().flatten(element)};
    const ir::Expr exists = channel_exists(
        component, store.when.is(1) ? channels_in(store.value, store.index) : epilogue_.channels_per_group);
    return writer_.signature().flatten(ir::Store{store.value,
                                                 substitute(store.index, ir::Variable::axis, index), element,
                                                 exists & valid_ & placed(store.when, always)});
  }

  /// Uses a shorter instruction sequence where a value is quantised and at once dequantised, as before a
  /// residual is added.
  void use_quick_requantization(codegen::CudaExpressions& code) const {
    for (const ir::Expr& element : elements_) {
      if (element.has_fold()) continue;
      ir::visit(element, [&](const ir::Expr& part) {
        const auto quantized = part.type() == DataType::f32 ? match::as_quantized_value(part) : std::nullopt;
        if (!quantized || quantized->byte.type() != DataType::u8 || !quantized->zero.as_int()) return;
        if (const auto real = rounded_from(quantized->byte))
          code.bind(part, fmt::format("quantize_minus_zero_point({}, {})", code.text(*real),
                                      *quantized->zero.as_int()));
      });
    }
  }

  void write_finish() {
    codegen::CudaExpressions code = writer_.body();
    for (size_t i = 0; i < per_channel_.size(); ++i)
      bind_load(code, per_channel_[i], fmt::format("channel.v{}", i));
    for (size_t i = 0; i < per_pixel_.size(); ++i) {
      bind_load(code, per_pixel_[i], fmt::format("pixel.v{}", i));
      bind_quantized_values(code, per_pixel_[i], fmt::format("pixel.v{}", i), elements_);
    }
    for (int component = 0; component < epilogue_.results * epilogue_.run; ++component) {
      code.bind(ir::result(component, epilogue_.accumulator_type), fmt::format("sum[{}]", component));
    }
    use_quick_requantization(code);
    if (epilogue_.keeps_values) {
      for (int component = 0; component < epilogue_.run; ++component) {
        code.line(fmt::format("sum[{}] = {};", component, code.text(stores_[component].element)));
      }
    } else {
      write_stores(code, stores_, writer_.signature());
    }
    writer_.function("void", "finish",
                     fmt::format("const Place& p, const PerChannel& channel, const PerPixel& pixel, {}* sum",
                                 codegen::cuda_type(epilogue_.accumulator_type)),
                     code);
  }

  KernelWriter& writer_;
  const Epilogue& epilogue_;
  ir::Expr group_;
  ir::Expr run_;
  ir::Expr valid_;
  std::vector<ir::Store> stores_;
  std::vector<ir::Expr> elements_;
  std::vector<VectorAccess> per_channel_;
  std::vector<VectorAccess> per_pixel_;
};

}  // namespace

void write_epilogue(KernelWriter& writer, const Epilogue& epilogue) {
  EpilogueWriter(writer, epilogue).write();
}

ir::Index place_in_picture(KernelWriter& writer, const ir::Shape& domain) {
  return {writer.coordinate("p.n", domain[0]), 0, writer.coordinate("p.y", domain[2]),
          writer.coordinate("p.x", domain[3])};
}

int run_for(int64_t columns) { return columns % 32 == 0 ? 8 : columns % 16 == 0 ? 4 : 2; }

}  // namespace nnpass::kernels::cuda
