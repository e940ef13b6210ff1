#include "harness/cases.h"

#include <algorithm>

#include "harness/model_builder.h"
#include "harness/networks.h"

namespace nnpass::harness {
namespace {

using M = ModelBuilder;
using Name = const std::string&;

enum Types { kF32 = 1, kF16 = 2, kBoth = 3 };

class CaseList {
 public:
  std::vector<Case> cases;

  /// `network` takes a builder and an input of these sizes, and gives an output or a list of them.
  template <class Network>
  void add(Name name, Types types, const Ints& sizes, const Network& network, Name options = "") {
    for (const DataType type : {DataType::f32, DataType::f16}) {
      if ((types & (type == DataType::f32 ? kF32 : kF16)) == 0) continue;
      M builder(type);
      const std::vector<std::string> outputs = {network(builder, builder.input(sizes))};
      Case& added =
          cases.emplace_back(Case{name + (type == DataType::f32 ? "_f32" : "_f16"), builder.finish(outputs)});
      added.setup.options.set_all(options);
    }
  }

  void add_conv(Name name, Types types, const Ints& sizes, const Ints& weights,
                const Attributes& attributes = {}, Name options = "") {
    add(
        "conv_" + name, types, sizes, [&](M& m, Name x) { return m.conv(x, weights, attributes); }, options);
  }

  void add_op(Name name, Types types, const Ints& sizes, Name op, const Attributes& attributes = {}) {
    add(name, types, sizes, [&](M& m, Name x) { return m.op(op, {x}, attributes); });
  }
};

void add_convolutions(CaseList& list) {
  const Ints two = {2, 2};
  const Ints one_around = {1, 1, 1, 1};
  list.add_conv("3x3", kBoth, {2, 16, 9, 21}, {24, 16, 3, 3}, {{"pads", one_around}});
  list.add_conv("1x1_odd_channels", kBoth, {3, 19, 5, 7}, {37, 19, 1, 1});
  list.add_conv("tf32", kF32, {1, 32, 6, 9}, {32, 32, 3, 3}, {}, "precision=tf32");
  list.add_conv("one_pixel", kF16, {1, 200, 1, 1}, {10, 200, 1, 1});
  list.add_conv("strided_dilated_lopsided", kBoth, {1, 8, 13, 17}, {8, 8, 2, 3},
                {{"strides", Ints{1, 2}}, {"dilations", Ints{3, 2}}, {"pads", Ints{0, 3, 2, 1}}});
  list.add_conv("same_lower", kF16, {1, 5, 8, 10}, {6, 5, 4, 4},
                {{"auto_pad", "SAME_LOWER"}, {"strides", Ints{3, 3}}});
  list.add_conv("padding_wider_than_kernel", kF32, {1, 4, 3, 3}, {4, 4, 1, 1}, {{"pads", Ints(4, 2)}});
  list.add_conv("grouped", kBoth, {1, 12, 6, 7}, {18, 4, 3, 3},
                {{"group", int64_t{3}}, {"pads", one_around}});
  list.add_conv("depthwise_strided", kBoth, {2, 20, 9, 11}, {20, 1, 5, 5},
                {{"group", int64_t{20}}, {"strides", two}, {"pads", Ints(4, 2)}});
  list.add_conv("depthwise_doubling", kF32, {1, 8, 6, 6}, {16, 1, 3, 3}, {{"group", int64_t{8}}});
  list.add_conv("1d", kF16, {2, 16, 40}, {16, 16, 5}, {{"pads", two}});
  list.add_conv("3d", kF32, {1, 4, 4, 5, 6}, {8, 4, 2, 3, 3}, {{"strides", Ints{1, 2, 1}}});
  list.add("conv_weights_as_input", kBoth, {1, 8, 7, 7}, [](M& m, Name x) {
    return m.op("Conv", {x, m.input({8, 8, 3, 3})});
  });
  list.add("conv_transposed", kBoth, {1, 16, 5, 6}, [&](M& m, Name x) {
    const Attributes attributes = {{"strides", two}, {"pads", one_around}, {"output_padding", Ints{1, 0}}};
    return m.relu(m.op("ConvTranspose", {x, m.weights({16, 8, 3, 3}, 0.3), m.weights({8})}, attributes));
  });
}

void add_products(CaseList& list) {
  list.add("product_ragged", kBoth, {37, 45}, [](M& m, Name x) {
    return m.op("MatMul", {x, m.weights({45, 70})});
  });
  list.add("product_one_row", kBoth, {1, 256}, [](M& m, Name x) {
    return m.op("MatMul", {x, m.weights({256, 40})});
  });
  list.add("product_four_bit", kF32, {2, 64}, [](M& m, Name x) {
    return m.op("MatMul", {x, m.op("DequantizeLinear", {"levels", m.scalar(0.1)})});
  });
  std::vector<uint8_t> quantized_values(size_t{64} * 9);
  std::ranges::generate(quantized_values, [i = 0]() mutable { return i++ * 7 % 16; });
  list.cases.back().model.constants["levels"] = {DataType::u8, {64, 9}, Bytes::of<uint8_t>(quantized_values)};
  list.add("product_broadcast_batch", kBoth, {2, 1, 9, 16}, [](M& m, Name x) {
    return m.op("MatMul", {x, m.input({3, 16, 24})});
  });
  list.add("product_constant_left", kF32, {12, 5}, [](M& m, Name x) {
    return m.op("MatMul", {m.weights({7, 12}), x});
  });
  list.add("gemm_transposed_scaled", kBoth, {24, 10}, [](M& m, Name x) {
    return m.op("Gemm", {x, m.weights({18, 24}), m.weights({10, 1})},
                {{"transA", int64_t{1}}, {"transB", int64_t{1}}, {"alpha", 0.5F}, {"beta", 2.0F}});
  });
}

void add_pools_and_sums(CaseList& list) {
  const Attributes window = {{"kernel_shape", Ints{3, 2}},
                             {"strides", Ints{2, 2}},
                             {"pads", Ints{1, 0, 1, 1}},
                             {"ceil_mode", int64_t{1}}};
  list.add_op("max_pool", kBoth, {2, 5, 8, 9}, "MaxPool", window);
  list.add_op("average_pool", kF32, {2, 5, 8, 9}, "AveragePool", window);
  list.add_op("global_average_pool", kF16, {2, 9, 23, 31}, "GlobalAveragePool");
  list.add_op("softmax_rows", kBoth, {5, 301}, "Softmax");
  list.add_op("softmax_channels", kF32, {2, 7, 4, 5}, "Softmax", {{"axis", int64_t{1}}});
  list.add_op("empty", kF32, {0, 3}, "Relu");
  list.add_op("scalar", kF32, {}, "Sigmoid");
}

void add_fusions(CaseList& list) {
  const Ints picture = {1, 16, 6, 10};
  list.add("intermediate_is_needed_too", kBoth, picture, [](M& m, Name x) {
    const std::string y = m.same_conv(x, 16, 16);
    return std::vector{y, m.same_conv(m.relu(m.batch_norm(y, 16)), 16, 8, 1)};
  });
  list.add("instance_norm", kF16, picture, [](M& m, Name x) {
    return m.op("InstanceNormalization", {x, m.weights({16}, 0.5, 1), m.weights({16})});
  });
  list.add("crop_after_conv", kF16, picture, [](M& m, Name x) {
    return m.op("Add", {m.slice(m.same_conv(x, 16, 16), 3, 1, 8, 2), m.input({1, 16, 6, 4})});
  });
  list.add("pad_before_conv", kF16, picture, [](M& m, Name x) {
    return m.conv(m.op("Pad", {x, m.integers({0, 0, 1, 2, 0, 0, 0, 1})}), {8, 16, 3, 3});
  });
  list.add("split_and_gate", kF32, picture, [](M& m, Name x) {
    const std::string y = m.same_conv(x, 16, 32, 1);
    return m.op("Mul", {m.slice(y, 1, 0, 16), m.op("Sigmoid", {m.same_conv(m.slice(y, 1, 16, 32), 16, 16)})});
  });
  list.add("concat_into_output", kBoth, picture, [](M& m, Name x) {
    return m.concat({m.same_conv(x, 16, 5, 1), x, m.relu(m.same_conv(x, 16, 16))});
  });
  list.add("concat_off_blocks", kF16, picture, [](M& m, Name x) {
    const std::string y = m.same_conv(x, 16, 6, 1);
    return m.same_conv(m.max_pool(m.concat({y, m.relu(y), y})), 18, 8);
  });
  list.add("concat_of_rows", kF16, picture, [](M& m, Name x) {
    return m.same_conv(m.concat({m.same_conv(x, 16, 16, 1), m.same_conv(x, 16, 16)}, 2), 16, 8);
  });
}

void add_networks(CaseList& list) {
  list.add("upscaler", kBoth, {1, 3, 9, 14}, upscaler);
  list.add("denoiser", kBoth, {1, 9, 8, 12}, denoiser);
  list.add("resnet", kBoth, {2, 3, 24, 24}, resnet);
  list.add("resnet_narrowed", kF32, {2, 3, 24, 24}, resnet, "precision=f16");
  list.add("separable", kF32, {2, 7, 9, 32}, separable);
  list.add("inverted_residual", kBoth, {1, 16, 7, 7}, inverted_residual);
  list.add("dense_block", kBoth, {1, 16, 8, 8}, dense_block);
  list.add("inception", kBoth, {1, 16, 8, 8}, inception);
  list.add("attention", kBoth, {1, 11, 32}, attention);
}

void add_ranges_and_strides(CaseList& list) {
  list.add("range_upscaler", kBoth, {-1, 3, -1, -1}, upscaler, "shape=1..2x3x1..9x2..19");
  list.add("range_denoiser", kF16, {1, 9, -1, -1}, denoiser, "shape=1x9x4..12x4..16");
  list.add("range_dense_block", kF32, {1, 16, -1, -1}, dense_block, "shape=1x16x2..7x3..9");
  list.add("range_inception", kF16, {1, 16, -1, -1}, inception, "shape=1x16x2..7x3..9");
  list.add("range_attention", kF32, {1, -1, 32}, attention, "shape=1x1..20x32");

  const auto conv = [](M& m, Name x) { return m.same_conv(x, 16, 16); };
  const Ints picture = {2, 16, 5, 6};
  list.add("channels_last", kBoth, picture, conv, "layout=x=channels-last; layout=Conv0=channels-last");
  list.add("padded_rows", kF16, picture, conv, "layout=x=5120,320,64,1; layout=Conv0=640,1,128,17");
  list.add("broadcast_input", kF32, picture, conv, "layout=x=0,6,0,1");
  list.add("any_strides", kBoth, picture, conv, "layout=x=any; layout=Conv0=any");
}

void add_textures(CaseList& list) {
  const auto network = [](M& m, Name x) { return m.same_conv(m.relu(m.same_conv(x, 4, 16)), 16, 3); };
  list.add(
      "textures", kF16, {1, 4, -1, -1}, network,
      "shape=1x4x3..7x5..9; texture=x=bgra8-srgb,name=colour,scale=200,pad=4; texture=x=r32f,name=depth; "
      "texture=Conv2=rgba16f,channels=bgr,bias=1,alpha=colour");
}

void add_quantized(CaseList& list) {
  const Attributes padded = {{"pads", Ints(4, 1)}};
  list.add("quantized_block", kF32, {2, 3, 9, 11}, [&](M& m, Name x) {
    const auto after_relu = [&](Name y) { return m.quantized(y, 0x1p-7, DataType::i8, -128); };
    const std::string stem =
        m.quantized_conv(m.quantized(x, 0x1p-6, DataType::u8, 99), {32, 3, 3, 3}, padded);
    const std::string skip = after_relu(m.max_pool(after_relu(stem)));
    const std::string inner =
        m.quantized(m.quantized_conv(skip, {32, 32, 3, 3}, padded), 0x1p-7, DataType::i8, 6);
    return after_relu(m.op("Add", {inner, skip}));
  });
  list.add("quantized_sums_past_float32", kF32, {1, 80, 4, 5}, [&](M& m, Name x) {
    const std::string zero = m.zero_point(DataType::u8, 3);
    const std::string bytes = m.op("QuantizeLinear", {m.op("Abs", {x}), m.scalar(0x1p-12), zero});
    return m.op("ConvInteger", {bytes, m.quantized_values(DataType::i8, {9, 80, 3, 3}, 100, 127), zero},
                padded);
  });
}

void add_run_state(CaseList& list) {
  list.add("checked_indices", kF32, {3, 50}, [](M& m, Name x) {
    const std::string at = m.op("Cast", {m.op("Mul", {x, m.scalar(3)})}, {{"to", int64_t{7}}});
    return m.op("Add", {m.op("Gather", {m.weights({40}), at}), m.op("Gather", {m.weights({30}), at})});
  });
  list.add_op("first_seeded_draw", kF32, {5, 70}, "RandomUniformLike", {{"seed", 2.0F}});
}

void add_routines(CaseList& list) {
  list.add("sorted_scattered_and_summed", kF32, {2, 70}, [](M& m, Name x) {
    const std::string best = m.op("TopK", {x, m.integers({40})});
    const std::string at = m.op("Cast", {m.op("Mul", {best, m.scalar(9)})}, {{"to", int64_t{7}}});
    const std::string y =
        m.op("ScatterElements", {x, at, best}, {{"axis", int64_t{1}}, {"reduction", "add"}});
    return m.op("CumSum", {y, m.integers({1})});
  });
  list.add("suppressed_boxes", kF32, {1, 40, 4}, [](M& m, Name x) {
    const std::string scores = m.transpose(m.slice(x, 2, 0, 2), {0, 2, 1});
    return m.op("ReduceSum",
                {m.op("NonMaxSuppression", {x, scores, m.integers({9}), m.floats({0.25})}), m.integers({0})});
  });
  list.add("lstm_in_a_cluster", kF32, {3, 1, 4}, [](M& m, Name x) {
    return m.op("LSTM", {x, m.weights({2, 272, 4}), m.weights({2, 272, 68}, 0.2)},
                {{"direction", "bidirectional"}});
  });
  const auto gru = [](M& m, Name x) {
    return m.op("GRU", {x, m.weights({1, 30, 4}), m.weights({1, 30, 10}, 0.4)});
  };
  list.add("gru", kF32, {5, 2, 4}, gru);
  list.add("gru_step_by_step", kF32, {3, 2, 4}, gru,
           "disable-kernel=cpu.recurrence,cuda.recurrence,shared.recurrence");
}

void add_each_optimisation_off(CaseList& list) {
  const auto network = [](M& m, Name x) {
    const std::string y = m.max_pool(m.relu(m.batch_norm(m.same_conv(x, 16, 16, 1), 16)));
    m.op("Sigmoid", {y});
    const std::string scaled =
        m.op("Conv", {m.relu(y), m.op("Mul", {m.weights({16, 16, 1, 1}), m.scalar(0.5)})});
    return m.max_pool(m.concat({scaled, m.relu(y)}));
  };
  list.add("with_all", kF16, {1, 16, 8, 8}, network);
  list.add("without_all", kF16, {1, 16, 8, 8}, network, "without=all");
  for (const std::string_view optimisation : compile::optimisation_names()) {
    std::string name(optimisation);
    std::ranges::replace(name, '-', '_');
    list.add("without_" + name, kF16, {1, 16, 8, 8}, network, "without=" + std::string(optimisation));
  }
}

}  // namespace

const std::vector<Case>& cases() {
  static const std::vector<Case> all = [] {
    CaseList list;
    for (const auto add : {add_convolutions, add_products, add_pools_and_sums, add_fusions, add_networks,
                           add_ranges_and_strides, add_textures, add_quantized, add_run_state, add_routines,
                           add_each_optimisation_off}) {
      add(list);
    }
    return list.cases;
  }();
  return all;
}

}  // namespace nnpass::harness
