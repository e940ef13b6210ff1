// A bridge from one of nnpass's devices to another. examples/bridges/vulkan.cpp checks it with images.
#include "sharing/support.h"

namespace sharing_test {
namespace {

class DeviceBridge : public DevicePair {
 protected:
  /// One frame's tensors on the source.
  struct Frame {
    Texels texels;
    nnpass::Tensor input;
    nnpass::Tensor output;

    nnpass::Bridge::Items items() const {
      return {{.name = "input", .access = kRead, .tensor = input.get()},
              {.name = "output", .access = kWrite, .tensor = output.get()}};
    }
    bool is_right() const { return output.download<uint8_t>() == plus_one(texels); }
    bool is_untouched() const { return output.download<uint8_t>() == Texels(texels.size()); }
  };

  Frame make_frame(uint32_t width, uint32_t height, int seed) const {
    const nnpass::TensorDesc desc = {nnpass::u8, {height, width, 4}};
    Frame frame = {pattern(width, height, seed), first_->allocate(desc), first_->allocate(desc)};
    frame.input.upload(frame.texels);
    frame.output.upload(Texels(frame.texels.size()));
    return frame;
  }

  nnpass::Bridge make_bridge(nnpass_staging staging = NNPASS_STAGING_NEVER) const {
    return nnpass::Bridge::from_device(*first_, *second_, staging);
  }
  nnpass::Bindings make_bindings() const {
    return nnpass::Bindings(counting::compile_add_one(*second_, 64, 64));
  }
};
INSTANTIATE_TEST_SUITE_P(Each, DeviceBridge, gpu_pairs(), pair_name);

TEST_P(DeviceBridge, ResizesAndIsReleasedWithFramesInFlight) {
  const auto bindings = make_bindings();
  for (const nnpass_staging staging : {NNPASS_STAGING_NEVER, NNPASS_STAGING_ALWAYS}) {
    std::vector<Frame> frames;
    for (int i = 0; i < 12; ++i) frames.push_back(make_frame(5 + 17 * (i / 3), 40 - 9 * (i / 3), i));
    {
      const auto bridge = make_bridge(staging);
      const auto best = is_gpu(*first_) ? NNPASS_BRIDGE_SHARED : NNPASS_BRIDGE_SHARED_WITH_WAITS;
      EXPECT_EQ(bridge.info().way, staging == NNPASS_STAGING_NEVER ? best : NNPASS_BRIDGE_STAGED)
          << bridge.info().description;
      for (const Frame& frame : frames) bridge.run(bindings, frame.items());
    }
    for (const Frame& frame : frames) EXPECT_TRUE(frame.is_right());
  }
}

TEST_P(DeviceBridge, APartOfAPictureIsWrittenOnlyWithinItself) {
  const Frame frame = make_frame(8, 2, 1);
  const nnpass::TensorDesc left = {nnpass::u8, {2, 4, 4}, nnpass::Layout::row_major, {32, 4, 1}};
  const auto bridge = make_bridge();
  const auto tensors = bridge.begin({{.access = kRead, .tensor = frame.input.view(left).get()},
                                     {.access = kWrite, .tensor = frame.input.view(left).get()}});
  const auto bindings = make_bindings();
  bindings.set("input", tensors[0]);
  bindings.set("output", tensors[1]);
  bindings.run();
  bridge.end();
  Texels expected = frame.texels;
  for (const int texel : {0, 1, 2, 3, 8, 9, 10, 11}) ++expected[4 * texel];
  EXPECT_EQ(frame.input.download<uint8_t>(), expected);
}

TEST_P(DeviceBridge, TheHostDoesNotWait) {
  if (!is_gpu(*first_)) GTEST_SKIP() << "lavapipe exports no fences";
  const auto bindings = make_bindings();
  const auto bridge = make_bridge();
  const std::array frames = {make_frame(9, 9, 0), make_frame(9, 9, 1), make_frame(9, 9, 2),
                             make_frame(9, 9, 3)};
  bridge.run(bindings, frames[0].items());
  const LongWork work(*first_);
  const nnpass::Completion busy = work.start();
  for (const Frame& frame : std::span(frames).subspan(1)) bridge.run(bindings, frame.items());
  EXPECT_FALSE(busy.is_done());
  for (const Frame& frame : frames) EXPECT_TRUE(frame.is_right());
}

TEST_P(DeviceBridge, TenThousandFramesLeaveHandlesFlat) {
  if (!is_gpu(*first_)) GTEST_SKIP() << "that takes too long without a GPU";
  // Each frame's result is the next one's input, so one that is stale loses a count.
  const auto bridge = make_bridge();
  nnpass::Graph graph;
  graph.output("output", graph.node("Add", {graph.input("input", nnpass::f32, {1}),
                                            graph.constant({1}, std::vector<float>{1})}));
  const nnpass::Bindings count(second_->compile(graph));
  const std::array counters = {first_->allocate({nnpass::f32, {1}}), first_->allocate({nnpass::f32, {1}})};
  counters[0].upload(std::vector<float>{0});
  // A run on the source marks the end of a frame, so that three are in flight.
  const nnpass::Bindings marker(first_->compile(graph));
  for (const char* port : {"input", "output"}) marker.set(port, first_->allocate({nnpass::f32, {1}}));
  std::array ends = {marker.run(), marker.run(), marker.run()};
  std::ptrdiff_t files = 0;
  for (int i = 0; i < 10000; ++i) {
    ends.at(i % 3).wait();
    if (i == 1000) files = open_files();
    bridge.run(count, {{.name = "input", .tensor = counters.at(i % 2).get()},
                       {.name = "output", .tensor = counters.at(1 - i % 2).get()}});
    ends.at(i % 3) = marker.run();
  }
  EXPECT_EQ(counters[0].download<float>()[0], 10000);
  EXPECT_EQ(open_files(), files);
}

TEST_P(DeviceBridge, AFailedFrameLeavesItsOutputAndTheBridgeUsable) {
  const auto bindings = make_bindings();
  auto bridge = std::optional(make_bridge());
  const Frame too_wide = make_frame(65, 2, 1);
  EXPECT_REFUSED(bridge->run(bindings, too_wide.items()), "the program takes");
  EXPECT_TRUE(too_wide.is_untouched());
  const Frame frame = make_frame(7, 2, 2);
  const auto foreign = second_->allocate({nnpass::u8, {2, 7, 4}});
  EXPECT_REFUSED(bridge->run(bindings, {{.name = "input", .tensor = foreign.get()}}),
                 "item \"input\": its tensor is not of");
  EXPECT_REFUSED(bridge->begin({{.access = kRead}}), "item 0: its tensor is NULL");
  EXPECT_REFUSED(bridge->begin({{.tensor = frame.input.get()}}), "access is 0");
  EXPECT_REFUSED(bridge->end(), "no frame has begun");
  bridge->run(bindings, frame.items());
  EXPECT_TRUE(frame.is_right());

  const Frame unfinished = make_frame(7, 2, 3);
  const auto tensors = bridge->begin(unfinished.items());
  EXPECT_REFUSED(bridge->begin(unfinished.items()), "has begun already");
  EXPECT_EQ(tensors[0].download<uint8_t>(), unfinished.texels);
  bridge.reset();
  EXPECT_TRUE(unfinished.is_untouched());
}

TEST_P(DeviceBridge, StagesOnlyIfAllowedAndSaysWhy) {
  second_ = nnpass::Device::open("cpu");
  EXPECT_REFUSED(make_bridge(), "NNPASS_STAGING_IF_NEEDED");
  EXPECT_REFUSED(make_bridge(3), "staging is 3");
  const auto bridge = make_bridge(NNPASS_STAGING_IF_NEEDED);
  EXPECT_EQ(bridge.info().way, NNPASS_BRIDGE_STAGED);
  EXPECT_THAT(bridge.info().description, testing::HasSubstr("the CPU cannot share"));
  const Frame frame = make_frame(7, 2, 2);
  bridge.run(make_bindings(), frame.items());
  EXPECT_TRUE(frame.is_right());
}

}  // namespace
}  // namespace sharing_test
