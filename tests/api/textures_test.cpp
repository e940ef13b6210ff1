// The texture option on every device, with texels in pitched memory. Expected values are worked out from the
// Khronos Data Format Specification.
#include <cmath>
#include <cstring>
#include <numeric>

#include "api/support.h"

namespace nnpass::api_test {
namespace {

using testing::ElementsAre;
using testing::ElementsAreArray;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;
using TexelBytes = std::vector<uint8_t>;

template <class T>
TexelBytes bytes_of(const std::vector<T>& elements) {
  const auto* first = reinterpret_cast<const uint8_t*>(elements.data());
  return {first, first + elements.size() * sizeof(T)};
}

Graph identity_graph(const Sizes& sizes) {
  Graph graph;
  graph.output("y", graph.node("Identity", {graph.input("x", f32, sizes)}));
  return graph;
}

size_t count_kernels(const Program& program) {
  const std::string table = program.explain({{"format", "table"}});
  return std::stoul(table.substr(table.rfind(' ', table.find(" kernel") - 1)));
}

class Textures : public OnEachDevice {
 protected:
  /// Binds each input to dense content, and gives the one output.
  TexelBytes convert(const Graph& graph, const std::vector<std::string>& textures,
                     const std::vector<TexelBytes>& inputs) const {
    const Program program = device.compile(graph, {.textures = textures});
    const Bindings bindings(program);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Tensor input = device.allocate(program.inputs().at(i).desc);
      input.upload(inputs[i]);
      bindings.set(program.inputs()[i].name, input);
    }
    const Tensor output = device.allocate(program.outputs()[0].desc);
    bindings.set(program.outputs()[0].name, output);
    bindings.run().wait();
    return output.download<uint8_t>();
  }

  std::vector<float> decode(const Sizes& sizes, const std::vector<std::string>& textures,
                            const std::vector<TexelBytes>& texels) const {
    const TexelBytes bytes = convert(identity_graph(sizes), textures, texels);
    std::vector<float> values(bytes.size() / sizeof(float));
    std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
  }

  TexelBytes encode(const Sizes& sizes, const std::string& texture, const std::vector<float>& values) const {
    return convert(identity_graph(sizes), {texture}, {bytes_of(values)});
  }
};

INSTANTIATE_TEST_SUITE_P(Api, Textures, testing::ValuesIn(device_ids()),
                         [](const auto& each) { return each.param; });

TEST_P(Textures, DecodeAsASamplerDoes) {
  const auto near = [](const std::vector<float>& values) { return Pointwise(FloatNear(1e-6F), values); };
  const Sizes four = {1, 4, 1, 1};
  EXPECT_THAT(decode(four, {"x=bgra8"}, {{0, 51, 255, 102}}), near({1, 0.2F, 0, 0.4F}));
  EXPECT_THAT(decode(four, {"x=rgba8-srgb"}, {{10, 128, 255, 128}}),
              near({0.00303527F, 0.2158605F, 1, 0.5019608F}));
  EXPECT_THAT(decode({1, 1, 1, 1}, {"x=bgra8-srgb,srgb=encoded"}, {{0, 0, 51, 0}}), near({0.2F}));
  EXPECT_THAT(decode(four, {"x=rgb10a2"}, {bytes_of<uint32_t>({1023 | 341 << 10 | 1 << 20 | 2U << 30})}),
              near({1, 1.0F / 3, 1.0F / 1023, 2.0F / 3}));
  EXPECT_THAT(decode({1, 3, 1, 2}, {"x=r11g11b10f"},
                     {bytes_of<uint32_t>({0x3c0 | 0x7bf << 11 | 0x1f0U << 22, 1 | 0x7c0 << 11 | 1 << 22})}),
              ElementsAre(1, 0x1p-20F, 65024, INFINITY, 1.5F, 0x1p-19F));
  EXPECT_THAT(decode({1, 1, 1, 2}, {"x=d24"}, {bytes_of<uint32_t>({0xffffffff, 0xab333333})}),
              near({1, 0.2F}));
}

TEST_P(Textures, EncodeRoundsAndClamps) {
  const Sizes three = {1, 3, 1, 1};
  EXPECT_THAT(encode({1, 3, 1, 2}, "y=bgra8", {0.2F, -1, 0.499F, 7, 1, NAN}),
              ElementsAre(255, 127, 51, 255, 0, 255, 0, 255));
  EXPECT_THAT(encode({1, 4, 1, 1}, "y=rgba8-srgb", {0.003F, 0.2158605F, -1, 0.2F}),
              ElementsAre(10, 128, 0, 51));
  EXPECT_EQ(encode(three, "y=rgb10a2", {2, 1.0F / 3, -1}), bytes_of<uint32_t>({1023 | 341 << 10 | 3U << 30}));
  EXPECT_EQ(encode({1, 3, 1, 2}, "y=r11g11b10f", {1.0078125F, 0x1p-20F, 1e9F, -1, 1.51F, NAN}),
            bytes_of<uint32_t>({0x3c0 | 0x7bf << 11 | 0x1f0U << 22, 1}));
  EXPECT_EQ(encode({1, 1, 1, 1}, "y=rgba16f,channels=g,scale=2,bias=-1", {-0.5F}),
            bytes_of<uint16_t>({0, 0xc000, 0, 0x3c00}));
}

TEST_P(Textures, SeveralFeedOneInput) {
  const std::vector<std::string> textures = {"x=rgba8,name=colour,channels=brg,scale=5:10:20",
                                             "x=rg16f,name=normal,bias=1", "x=d32f,name=depth"};
  EXPECT_THAT(decode({1, 6, 1, 1}, textures,
                     {{51, 102, 255, 0}, bytes_of<uint16_t>({0x3800, 0xc000}), bytes_of<float>({0.25F})}),
              Pointwise(FloatNear(1e-5F), std::vector<float>{5, 2, 8, 1.5F, -1, 0.25F}));
}

TEST_P(Textures, PadCropAndPassAlphaAtAnySizeAndPitch) {
  // Each pixel becomes the largest of its 4x4 block, and the picture doubles.
  Graph graph;
  const auto pooled = graph.node("MaxPool", {graph.input("x", f32, {1, 3, free_size, free_size})},
                                 {{"kernel_shape", Sizes{4, 4}}, {"strides", Sizes{4, 4}}});
  const Sizes repeats = {1, 1, 8, 8};
  graph.output("y", graph.node("Tile", {pooled, graph.constant({i64, {4}}, repeats.data(), 32)}));
  const Program program =
      device.compile(graph, {.shapes = {"1x3x1..7x2..9"}, .textures = {"x=rgba8,pad=4", "y=bgra8,alpha=x"}});
  const Bindings bindings(program);
  for (const auto& [height, width] : {std::pair<int64_t, int64_t>{5, 9}, {3, 2}}) {
    const int64_t pitch = 4 * (width + 3);
    const Tensor x = device.allocate({u8, {height, width, 4}, Layout::row_major, {pitch, 4, 1}});
    TexelBytes texels(x.desc().bytes());
    std::iota(texels.begin(), texels.end(), 1);
    x.upload(texels);
    bindings.set("x", x);
    ASSERT_THAT(bindings.describe_output("y").sizes, ElementsAre(2 * height, 2 * width, 4));
    const Tensor y = device.allocate({u8, {2 * height, 2 * width, 4}, Layout::row_major, {128, 4, 1}});
    TexelBytes expected(y.desc().bytes(), 0);
    y.upload(expected);
    bindings.set("y", y);
    bindings.run().wait();
    for (int64_t row = 0; row < 2 * height; ++row) {
      for (int64_t column = 0; column < 2 * width; ++column) {
        const int64_t last_row = std::min(row % ((height + 3) / 4) * 4 + 3, height - 1);
        const int64_t last_column = std::min(column % ((width + 3) / 4) * 4 + 3, width - 1);
        uint8_t* texel = &expected[row * 128 + column * 4];
        std::reverse_copy(&texels[last_row * pitch + last_column * 4],
                          &texels[last_row * pitch + last_column * 4 + 3], texel);
        texel[3] = texels[row / 2 * pitch + column / 2 * 4 + 3];
      }
    }
    EXPECT_THAT(y.download<uint8_t>(), ElementsAreArray(expected));
  }
}

TEST(TextureOption, FusesIntoTheFirstAndLastKernels) {
  Graph graph;
  const auto x = graph.input("x", f32, {1, 3, 1088, 1920});
  const auto hidden =
      relu(conv(x, graph.constant({16, 3, 3, 3}, std::vector<float>(432, 1)), {.pads = {1, 1, 1, 1}}));
  const auto last =
      conv(hidden, graph.constant({12, 16, 3, 3}, std::vector<float>(1728, 1)), {.pads = {1, 1, 1, 1}});
  graph.output("y", graph.node("DepthToSpace", {last}, {{"blocksize", 2}, {"mode", "CRD"}}));
  const CompileOptions options = {
      .precision = Precision::f16,
      .shapes = {"1x3x1080x1920"},
      .textures = {"x=bgra8-srgb,scale=2,bias=-1,pad=16", "y=bgra8-srgb,scale=0.5,bias=0.5"},
      .settings = {{"pin", "cuda.stem_rows_wgmma"}}};
  for (const std::string& id : device_ids()) {
    const Program program = compile_for_target(id == "cuda"     ? "cuda:sm_90a"
                                               : id == "vulkan" ? "vulkan:nvidia"
                                               : id == "d3d12"  ? "d3d12:baseline"
                                                                : id,
                                               graph, options);
    EXPECT_THAT(program.inputs()[0].desc.sizes, ElementsAre(1080, 1920, 4));
    EXPECT_THAT(program.outputs()[0].desc.sizes, ElementsAre(2160, 3840, 4));
    // The two convolutions, which CUDA makes one kernel of, and one that writes alpha.
    EXPECT_EQ(count_kernels(program), id == "cuda" ? 2 : 3) << program.explain({{"format", "table"}});
  }
}

TEST(TextureOption, RefusesWhatCannotWork) {
  const auto refused = [](const std::vector<std::string>& textures, const Sizes& sizes = {1, 3, 4, 4}) {
    return refusal([&] { compile_for_target("cpu", identity_graph(sizes), {.textures = textures}); });
  };
  EXPECT_THAT(refused({"rgba8"}), HasSubstr("it must be PORT=FORMAT"));
  EXPECT_THAT(refused({"x=rgb8"}), HasSubstr("is not one of r8, rg8, rgba8"));
  EXPECT_THAT(refused({"z=rgba8"}), HasSubstr("neither an input nor an output"));
  EXPECT_THAT(refused({"x=rgba8"}, {3, 4, 4}), HasSubstr("floats of 1xCxHxW"));
  EXPECT_THAT(refused({"x=rgba8,pad=2"}, {1, 3}), HasSubstr("floats of 1xCxHxW"));
  EXPECT_THAT(refused({"x=rg8"}), HasSubstr("it has 3 channels, but its textures have 2"));
  EXPECT_THAT(refused({"x=rg8", "x=r8"}), HasSubstr("give each texture its own with name="));
  EXPECT_THAT(refused({"x=rg8,channels=rgb"}), HasSubstr("channels must be some of \"rg\""));
  EXPECT_THAT(refused({"x=rgba8,scale=1:2"}), HasSubstr("one for each of \"rgb\""));
  EXPECT_THAT(refused({"x=rgba8,scale=nan"}), HasSubstr("is not a number"));
  EXPECT_THAT(refused({"x=rgba8,pad=0"}), HasSubstr("pad is from 1"));
  EXPECT_THAT(refused({"x=rgba8,flip=1"}), HasSubstr("is not one of name"));
  EXPECT_THAT(refused({"x=r11g11b10f", "y=rgba8,alpha=x"}), HasSubstr("an input texture that has alpha"));
  EXPECT_THAT(refused({"y=d32f"}, {1, 1, 4, 4}), HasSubstr("depth formats are for inputs"));
}

}  // namespace
}  // namespace nnpass::api_test
