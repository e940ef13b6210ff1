#include <thread>

#include "api/support.h"

namespace nnpass::api_test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Api, AlignedRowsStartAtMultiplesOf128Bytes) {
  EXPECT_THAT((TensorDesc{f16, {1, 3, 5, 100}}.with_aligned_rows().strides), ElementsAre(1920, 640, 128, 1));
  const auto interleaved = TensorDesc{f32, {2, 3, 5, 11}, Layout::channels_last}.with_aligned_rows();
  EXPECT_THAT(interleaved.strides, ElementsAre(320, 1, 64, 3));
  EXPECT_EQ(interleaved.bytes(), (320 + 2 + 4 * 64 + 10 * 3 + 1) * sizeof(float));
}

TEST(Api, WrongDescriptionsAreRefused) {
  const auto refusal_of = [](const TensorDesc& desc) { return refusal([&] { desc.bytes(); }); };
  EXPECT_THAT(refusal_of({static_cast<Type>(99), {1}}), HasSubstr("desc.type is 99"));
  EXPECT_THAT(refusal_of({f32, {1}, static_cast<Layout>(9)}), HasSubstr("desc.layout is 9"));
  EXPECT_THAT(refusal_of({f32, {1, -1}}), HasSubstr("desc.sizes[1] is -1"));
  EXPECT_THAT(refusal_of({.sizes = {2}, .strides = {-1}}), HasSubstr("desc.strides[0] is -1"));
  EXPECT_THAT(refusal_of({.sizes = {2}, .strides = {1, 1}}), HasSubstr("as many strides"));
  EXPECT_THAT(refusal_of({f32, {INT64_MAX, INT64_MAX}}), HasSubstr("too large"));
  EXPECT_THAT(refusal_of({.sizes = {3}, .strides = {INT64_MAX}}), HasSubstr("too large"));
}

TEST(Api, AStructFromALaterReleaseServesUnlessItUsesNewFields) {
  struct {
    nnpass_tensor_desc known;
    int64_t later = 0;
  } desc{.known = {.struct_size = sizeof(desc), .type = NNPASS_INT16}};
  size_t bytes = 0;
  EXPECT_EQ(nnpass_tensor_desc_get_bytes(&desc.known, &bytes), NNPASS_OK);
  EXPECT_EQ(bytes, 2U);
  desc.later = 1;
  EXPECT_EQ(nnpass_tensor_desc_get_bytes(&desc.known, &bytes), NNPASS_ERROR_UNSUPPORTED);
  desc.known.struct_size = 0;
  EXPECT_EQ(nnpass_tensor_desc_get_bytes(&desc.known, &bytes), NNPASS_ERROR_INVALID);
  EXPECT_THAT(nnpass_last_error(), HasSubstr("struct_size is 0"));
}

TEST(Api, AFailedCallLeavesTheGraphAsItWas) {
  const Graph graph;
  const Value x = graph.input("x", f32, {2});
  EXPECT_THAT(refusal([&] { graph.input("x", f16, {3}); }), HasSubstr("already has a value named \"x\""));
  EXPECT_THAT(refusal([&] { graph.input("z", f32, {-2}); }), HasSubstr("a size is -2"));
  EXPECT_THAT(refusal([&] { graph.constant({3}, {1, 2}); }), HasSubstr("needs 12 bytes, not 8"));
  EXPECT_THAT(refusal([&] { graph.node("Softmax", {x}, {{"axis", 0}, {"axis", 1}}); }), HasSubstr("twice"));
  EXPECT_THAT(refusal([&] { x + Graph().input("x", f32, {2}); }), HasSubstr("another graph"));
  graph.output("y", relu(x));
  const Program program = Device::open("cpu").compile(graph);
  EXPECT_EQ(program.info().input_count, 1U);
  EXPECT_THAT(program.explain(), testing::Not(HasSubstr("Softmax")));
}

TEST(Api, EachKindOfFaultHasItsStatus) {
  const Graph unknown;
  unknown.output("y", unknown.node("Frobnicate", {unknown.input("x", f32, {2})}));
  EXPECT_THAT(refusal([&] { Device::open("cpu").compile(unknown); }, NNPASS_ERROR_UNSUPPORTED),
              HasSubstr("Frobnicate"));
  EXPECT_THAT(refusal([] { load_onnx("missing.onnx"); }, NNPASS_ERROR_IO), HasSubstr("missing.onnx"));
  EXPECT_THAT(refusal([] { parse_onnx("no model", 8); }), HasSubstr("ONNX"));
  EXPECT_THAT(refusal([] { Device::open("abacus"); }, NNPASS_ERROR_DEVICE), HasSubstr("cpu"));
  EXPECT_THAT(refusal([] { Device::open("cpu:first"); }), HasSubstr("\"first\""));
}

TEST(Api, UnknownOptionsAreRefused) {
  const Settings wrong = {{"colour", "red"}};
  const Graph graph = relu_graph({f32, {2}});
  EXPECT_THAT(refusal([&] { Device::open("cpu", wrong); }), HasSubstr("\"colour\""));
  EXPECT_THAT(refusal([&] { Device::open("cpu").compile(graph, {.settings = wrong}); }),
              HasSubstr("\"colour\""));
  EXPECT_THAT(refusal([&] { Device::open("cpu").compile(graph).explain(wrong); }), HasSubstr("\"colour\""));
}

TEST(Api, AProgramForATargetExplainsButDoesNotRun) {
  const Program program = compile_for_target("cpu", relu_graph({f32, {2}}));
  EXPECT_THAT(program.explain(), HasSubstr("\"kernels\""));
  EXPECT_THAT(refusal([&] { const Bindings bindings(program); }), HasSubstr("compile it for a device"));
}

TEST(Api, EachThreadHasItsOwnLastError) {
  EXPECT_EQ(nnpass_run(nullptr, nullptr), NNPASS_ERROR_INVALID);
  std::thread([] {
    EXPECT_STREQ(nnpass_last_error(), "");
    EXPECT_EQ(nnpass_completion_wait(nullptr), NNPASS_ERROR_INVALID);
  }).join();
  EXPECT_STREQ(nnpass_last_error(), "bindings is NULL");
}

}  // namespace
}  // namespace nnpass::api_test
