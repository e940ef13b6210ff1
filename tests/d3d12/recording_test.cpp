// An application's own Direct3D device, command lists, buffers and textures.
#include <numeric>

#include "api/support.h"
#include "d3d12/support.h"
#include "nnpass/nnpass_d3d12.hpp"
#include "renderer/d3d12/gpu.h"

namespace nnpass::api_test {
namespace {

namespace app = renderer::d3d12;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr auto kUnordered = D3D12_RESOURCE_STATE_UNORDERED_ACCESS;

class Direct3D : public d3d12_test::WithCompiler {
 protected:
  /// `recorder` has no queue. `mover` has, and so can fill and read the same buffers.
  void start(D3D12_COMMAND_LIST_TYPE type = D3D12_COMMAND_LIST_TYPE_DIRECT) {
    gpu = std::make_unique<app::Gpu>(type);
    recorder = d3d12::adopt({.device = gpu->device});
    mover = d3d12::adopt({.device = gpu->device, .queue = gpu->queue});
  }

  template <class Record>
  void execute(const Record& record) {
    app::Commands commands = gpu->make_commands();
    app::Gpu::begin(commands);
    record(commands.list);
    gpu->submit(commands);
    gpu->wait_idle();
  }

  ID3D12Resource* make_buffer(UINT64 bytes) {
    return gpu->make_resource(app::buffer_desc(bytes, D3D12_RESOURCE_FLAG_ALLOW_UNORDERED_ACCESS),
                              kUnordered);
  }

  static Tensor pair_at(const Device& device, ID3D12Resource* buffer, uint64_t offset) {
    return d3d12::buffer(device, {f32, {1, 2}}, {.resource = buffer, .offset = offset, .bytes = 8});
  }

  /// Leaves it in the state COPY_DEST.
  void fill(ID3D12Resource* texture, UINT subresource, std::span<const uint8_t> rows) {
    const app::HostPicture picture = gpu->make_host_picture(texture, D3D12_HEAP_TYPE_UPLOAD, subresource);
    picture.write(rows);
    execute([&](auto* list) { picture.copy_to(list, texture); });
  }

  static Graph copying_graph(const Sizes& sizes) {
    Graph graph;
    graph.output("y", graph.node("Identity", {graph.input("x", f32, sizes)}));
    return graph;
  }

  std::unique_ptr<app::Gpu> gpu;
  Device recorder{nullptr};
  Device mover{nullptr};
};

TEST_F(Direct3D, RecordsOneBindingsTwiceIntoEitherKindOfList) {
  for (const auto type : {D3D12_COMMAND_LIST_TYPE_DIRECT, D3D12_COMMAND_LIST_TYPE_COMPUTE}) {
    start(type);
    ID3D12Resource* buffer = make_buffer(64);
    pair_at(mover, buffer, 16).upload(std::vector<float>{1, 2});
    const Program program = compile_two_steps(recorder);
    const Bindings bindings(program);
    execute([&](auto* list) {
      d3d12::record_initialize(list, program);
      for (const uint64_t offset : {16, 32}) {
        bindings.set("x", pair_at(recorder, buffer, offset));
        bindings.set("y", pair_at(recorder, buffer, offset + 16));
        d3d12::record(list, bindings);
      }
    });
    EXPECT_THAT(pair_at(mover, buffer, 32).download<float>(), ElementsAre(37, 54));
    EXPECT_THAT(pair_at(mover, buffer, 48).download<float>(), ElementsAre(1069, 1558));
    EXPECT_THAT(refusal([&] { bindings.run(); }), HasSubstr("adopted without a queue"));
  }
}

TEST_F(Direct3D, RecordedRunsDrawAnewAndTheirIndicesCanBeAskedAbout) {
  start();
  ID3D12Resource* buffer = make_buffer(32);
  const Program program = recorder.compile(lookup_graph(true));
  const Bindings bindings(program);
  bindings.set("x", pair_at(recorder, buffer, 0));
  bindings.set("y", pair_at(recorder, buffer, 16));
  execute([&](auto* list) { d3d12::record_initialize(list, program); });
  const auto look_up = [&](float index) {
    pair_at(mover, buffer, 0).upload(std::vector<float>{0, index});
    execute([&](auto* list) { d3d12::record(list, bindings); });
    return pair_at(mover, buffer, 16).download<float>();
  };
  look_up(3);
  EXPECT_THAT(refusal([&] { bindings.check_indices(); }), HasSubstr(R"(node "lookup")"));
  EXPECT_NE(look_up(1), look_up(1));
  bindings.check_indices();
}

TEST_F(Direct3D, OverlapIsSeenThroughTwoHandles) {
  start();
  ID3D12Resource* buffer = make_buffer(16);
  Graph graph;
  graph.output("y", graph.node("Softmax", {graph.input("x", f32, {1, 2})}));
  graph.output("z", relu(graph.input("other", f32, {1, 2})));
  const Bindings bindings(recorder.compile(graph));
  for (const char* input : {"x", "other"}) bindings.set(input, pair_at(recorder, make_buffer(16), 0));
  for (const char* output : {"y", "z"}) bindings.set(output, pair_at(recorder, buffer, 0));
  execute([&](auto* list) {
    EXPECT_THAT(refusal([&] { d3d12::record(list, bindings); }), HasSubstr("overlap"));
  });
}

TEST_F(Direct3D, WeightsComeBackByRecordingAfterEviction) {
  start();
  ID3D12Resource* buffer = make_buffer(32);
  pair_at(mover, buffer, 0).upload(std::vector<float>{1, 2});
  const Program program = compile_two_steps(recorder);
  const Bindings bindings(program);
  bindings.set("x", pair_at(recorder, buffer, 0));
  bindings.set("y", pair_at(recorder, buffer, 16));
  execute([&](auto* list) { d3d12::record_initialize(list, program); });
  program.evict();
  EXPECT_EQ(program.info().allocated_bytes, 0);
  execute([&](auto* list) {
    EXPECT_THAT(refusal([&] { d3d12::record(list, bindings); }), HasSubstr("evicted"));
    program.make_resident(
        d3d12::buffer(recorder, {u8, {4096}}, {.resource = make_buffer(8192), .offset = 256}));
    EXPECT_THAT(refusal([&] { d3d12::record(list, bindings); }), HasSubstr("call record_initialize first"));
    d3d12::record_initialize(list, program);
    d3d12::record(list, bindings);
  });
  EXPECT_THAT(pair_at(mover, buffer, 16).download<float>(), ElementsAre(37, 54));
}

TEST_F(Direct3D, TakesARectangleOfAMipAndLayerAndWritesOnlyAnother) {
  start();
  D3D12_RESOURCE_DESC layered = app::texture_desc(DXGI_FORMAT_R8G8B8A8_TYPELESS, 10, 8);
  layered.MipLevels = layered.DepthOrArraySize = 2;
  ID3D12Resource* from = gpu->make_resource(layered, D3D12_RESOURCE_STATE_COPY_DEST);
  ID3D12Resource* to =
      gpu->make_resource(app::texture_desc(DXGI_FORMAT_B8G8R8A8_UNORM, 5, 4), D3D12_RESOURCE_STATE_COPY_DEST);
  std::vector<uint8_t> texels(80);
  std::iota(texels.begin(), texels.end(), 1);
  std::vector<uint8_t> expected(80, 200);
  fill(from, 3, texels);
  fill(to, 0, expected);

  const Program program = recorder.compile(copying_graph({1, 4, 2, 3}), {.textures = {"x=rgba8", "y=bgra8"}});
  // At an offset that a copy of texels cannot start from.
  const auto scratch = static_cast<int64_t>(program.info().scratch_bytes);
  const Bindings bindings(program, d3d12::buffer(recorder, {u8, {scratch}},
                                                 {.resource = make_buffer(scratch + 16), .offset = 16}));
  bindings.set("x", d3d12::texture(recorder, {0, from, D3D12_RESOURCE_STATE_COPY_DEST,
                                              DXGI_FORMAT_R8G8B8A8_UNORM, 1, 1, 2, 1, 3, 2}));
  bindings.set("y", d3d12::texture(recorder, {0, to, D3D12_RESOURCE_STATE_COPY_SOURCE, 0, 0, 0, 1, 2, 3, 2}));
  const app::HostPicture result = gpu->make_host_picture(to, D3D12_HEAP_TYPE_READBACK);
  execute([&](auto* list) {
    app::change_state(list, to, D3D12_RESOURCE_STATE_COPY_DEST, D3D12_RESOURCE_STATE_COPY_SOURCE);
    d3d12::record_initialize(list, program);
    d3d12::record(list, bindings);
    result.copy_from(list, to);
  });
  for (size_t i = 0; i < 6; ++i) {
    const uint8_t* rgba = &texels[4 * ((1 + i / 3) * 5 + 2 + i % 3)];
    std::ranges::copy(std::array{rgba[2], rgba[1], rgba[0], rgba[3]},
                      &expected[4 * ((2 + i / 3) * 5 + 1 + i % 3)]);
  }
  EXPECT_EQ(result.read(), expected);
}

TEST_F(Direct3D, ReadsADepthBuffer) {
  start();
  ID3D12Resource* depth = gpu->make_resource(
      app::texture_desc(DXGI_FORMAT_D32_FLOAT, 1, 2, D3D12_RESOURCE_FLAG_ALLOW_DEPTH_STENCIL),
      D3D12_RESOURCE_STATE_COPY_DEST);
  fill(depth, 0, std::array<uint8_t, 8>{0, 0, 0x80, 0x3e, 0, 0, 0x40, 0x3f});
  const Bindings bindings(mover.compile(copying_graph({1, 1, 2, 1}), {.textures = {"x=d32f"}}));
  const Tensor y = mover.allocate({f32, {1, 1, 2, 1}});
  bindings.set("x", d3d12::texture(mover, {.resource = depth, .state = D3D12_RESOURCE_STATE_COPY_DEST}));
  bindings.set("y", y);
  bindings.run().wait();
  EXPECT_THAT(y.download<float>(), ElementsAre(0.25F, 0.75F));
  EXPECT_EQ(d3d12::buffer_of(y).resource->GetDesc().Width, 16);
  EXPECT_THAT(refusal([&] { d3d12::texture(mover, {.resource = depth, .width = 1, .height = 1}); }),
              HasSubstr("only as a whole"));
}

TEST_F(Direct3D, RefusesAResourceByNamingTheFix) {
  start();
  const Bindings bindings(recorder.compile(copying_graph({1, 4, 2, 3}), {.textures = {"x=rgba8"}}));
  const auto texture = [&](DXGI_FORMAT format, d3d12::TextureDesc desc = {}, const char* port = "x",
                           nnpass_status status = NNPASS_ERROR_INVALID) {
    desc.resource = gpu->make_resource(app::texture_desc(format, 4, 4), D3D12_RESOURCE_STATE_COMMON);
    return refusal([&] { bindings.set(port, d3d12::texture(recorder, desc)); }, status);
  };
  const DXGI_FORMAT rgba = DXGI_FORMAT_R8G8B8A8_UNORM;
  EXPECT_THAT(texture(rgba), HasSubstr("it is 4 wide and 4 high, but the program takes 3 by 2"));
  EXPECT_THAT(texture(rgba, {}, "y"), HasSubstr("compile with the option texture=y=rgba8"));
  EXPECT_THAT(texture(DXGI_FORMAT_R16_FLOAT), HasSubstr("put r16f in its texture option"));
  EXPECT_THAT(texture(DXGI_FORMAT_R8G8B8A8_TYPELESS), HasSubstr("give the format that it is viewed in"));
  EXPECT_THAT(texture(DXGI_FORMAT_R8_UNORM, {.format = rgba}), HasSubstr("cannot be viewed as rgba8"));
  EXPECT_THAT(texture(DXGI_FORMAT_R8_SINT, {}, "x", NNPASS_ERROR_UNSUPPORTED), HasSubstr("use one of r8"));
  EXPECT_THAT(texture(rgba, {.mip = 1}), HasSubstr("no mip 1"));
  EXPECT_THAT(texture(rgba, {.layer = 1}), HasSubstr("no layer 1"));
  EXPECT_THAT(texture(rgba, {.x = UINT32_MAX, .width = 3, .height = 2}), HasSubstr("is not a part of mip 0"));
  EXPECT_THAT(refusal([&] { d3d12::texture(recorder, {.resource = make_buffer(16)}); }),
              HasSubstr("not a two-dim"));

  const auto buffer = [&](const d3d12::BufferDesc& range) {
    return refusal([&] { bindings.set("y", d3d12::buffer(recorder, {f32, {1, 4, 2, 3}}, range)); });
  };
  EXPECT_THAT(buffer({}), HasSubstr("the resource is NULL"));
  EXPECT_THAT(buffer({.resource = gpu->make_resource(app::buffer_desc(96), D3D12_RESOURCE_STATE_COMMON)}),
              HasSubstr("with D3D12_RESOURCE_FLAG_ALLOW_UNORDERED_ACCESS"));
  EXPECT_THAT(buffer({.resource = make_buffer(96), .offset = 16}), HasSubstr("one of at least 96"));
  EXPECT_THAT(buffer({.resource = make_buffer(96), .offset = 16, .bytes = UINT64_MAX}),
              HasSubstr("not a part"));
  EXPECT_THAT(buffer({.resource = make_buffer(128), .offset = 4}), HasSubstr("16"));
  app::Gpu other(D3D12_COMMAND_LIST_TYPE_COPY);
  EXPECT_THAT(buffer({.resource = other.make_resource(app::buffer_desc(96), D3D12_RESOURCE_STATE_COMMON)}),
              HasSubstr("belongs to another ID3D12Device"));
  EXPECT_THAT(refusal([&] { d3d12::adopt({.device = other.device, .queue = other.queue}); }),
              HasSubstr("direct or a compute"));
  EXPECT_THAT(refusal([&] { d3d12::record(other.make_commands().list, bindings); }),
              HasSubstr("direct or a compute"));
  EXPECT_THAT(refusal([&] { pair_at(Device::open("cpu"), make_buffer(16), 0); }),
              HasSubstr("needs a d3d12 device"));
}

TEST_F(Direct3D, ARemovedDeviceIsAnErrorEverywhereAndANewOneWorks) {
  start();
  const Program program = compile_two_steps(mover);
  const Bindings bindings(program);
  const Tensor x = mover.allocate({f32, {1, 2}});
  bindings.set("x", x);
  bindings.set("y", mover.allocate({f32, {1, 2}}));
  // Direct3D removes a device that is given a list which is still open.
  const app::Commands commands = gpu->make_commands();
  app::Gpu::begin(commands);
  ID3D12CommandList* open_list = commands.list;
  gpu->queue->ExecuteCommandLists(1, &open_list);
  ASSERT_TRUE(FAILED(gpu->device->GetDeviceRemovedReason()));

  const std::vector<std::function<void()>> uses = {
      [&] { bindings.run(); },           [&] { d3d12::record(commands.list, bindings); },
      [&] { x.download<float>(); },      [&] { mover.compile(two_step_graph()); },
      [&] { mover.allocate(x.desc()); }, [&] { d3d12::adopt({.device = gpu->device}); }};
  for (const auto& use : uses)
    EXPECT_THAT(refusal(use, NNPASS_ERROR_DEVICE), HasSubstr("was removed (reason 0x"));

  start();
  const Tensor again = mover.allocate({f32, {2}});
  again.upload(std::vector<float>{3, 4});
  EXPECT_THAT(again.download<float>(), ElementsAre(3, 4));
}

TEST_F(Direct3D, RunsACustomKernelInHlslOrBytecodeAndFallsBackFromABrokenOne) {
  start();
  const auto run = [&](std::string code) {
    const auto offer = [](void* user, const nnpass_site* site) -> const char* {
      const auto& text = *static_cast<const std::string*>(user);
      const std::array<nnpass_buffer, 2> buffers = {
          {{sizeof(nnpass_buffer), NNPASS_BUFFER_INPUT}, {sizeof(nnpass_buffer), NNPASS_BUFFER_OUTPUT}}};
      const nnpass_launch launch = {sizeof(launch), buffers.data(), 2,           {2},
                                    nullptr,        text.data(),    text.size(), "add_ten"};
      nnpass_site_add_launch(site, &launch);
      return nullptr;
    };
    const nnpass_kernel kernel = {
        .name = "mine", .api = "d3d12", .op_type = "Relu", .offer = offer, .user = &code};
    const Bindings bindings(mover.compile(relu_graph({f32, {2}}), {.kernels = {kernel}}));
    const Tensor x = mover.allocate({f32, {2}});
    const Tensor y = mover.allocate({f32, {2}});
    x.upload(std::vector<float>{-1, 2});
    bindings.set("x", x);
    bindings.set("y", y);
    bindings.run().wait();
    return y.download<float>();
  };
  const std::string source =
      "RWStructuredBuffer<float> x : register(u0);\r\nRWStructuredBuffer<float> y : register(u1);\r\n"
      "[numthreads(1, 1, 1)] void add_ten(uint3 at : SV_GroupID) { y[at.x] = x[at.x] + 10; }\r\n";
  const std::string bytecode = app::compile_shader(source, "add_ten", "cs_5_1");
  EXPECT_THAT(run("\xEF\xBB\xBF" + source + '\0'), ElementsAre(9, 12));
  EXPECT_THAT(run(bytecode), ElementsAre(9, 12));
  EXPECT_THAT(run(bytecode.substr(0, 100)), ElementsAre(0, 2));
  EXPECT_THAT(run(source + "not HLSL"), ElementsAre(0, 2));
}

}  // namespace
}  // namespace nnpass::api_test
