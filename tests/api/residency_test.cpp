// Evicting programs, and memory from the application, on every device.
#include "api/support.h"

namespace nnpass::api_test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TensorDesc bytes_desc(uint64_t count) { return {u8, {static_cast<int64_t>(count)}}; }

TEST_P(OnEachDevice, EvictionFreesAllAndResidencyGivesTheSameResult) {
  const Program program = compile_two_steps(device);
  const auto info = program.info();
  ASSERT_TRUE(info.persistent_bytes > 0 && info.scratch_bytes > 0);
  const Bindings bindings(program);
  const Tensor x = filled({f32, {1, 2}}, {1, 2});
  EXPECT_THAT(run(bindings, x), ElementsAre(37, 54));
  EXPECT_EQ(program.info().allocated_bytes, info.persistent_bytes + info.scratch_bytes);

  bindings.run();
  program.evict();
  program.evict();
  const Bindings made_meanwhile(program);
  EXPECT_EQ(program.info().allocated_bytes, 0);
  EXPECT_THAT(refusal([&] { bindings.run(); }), HasSubstr("evicted: call make_resident"));
  // What was freed is likely to be handed out here, and overwritten.
  const Tensor other = filled({f32, {64}}, std::vector<float>(64, -1));

  program.make_resident();
  EXPECT_EQ(program.info().allocated_bytes, info.persistent_bytes + 2 * info.scratch_bytes);
  EXPECT_THAT(run(bindings, x), ElementsAre(37, 54));
  EXPECT_THAT(run(made_meanwhile, x), ElementsAre(37, 54));
}

TEST_P(OnEachDevice, TakesPersistentAndScratchMemoryFromTheApplication) {
  const Program program = compile_two_steps(device);
  const auto info = program.info();
  EXPECT_THAT(refusal([&] { program.make_resident(device.allocate(bytes_desc(4))); }),
              HasSubstr("persistent memory: its buffer has"));
  EXPECT_THAT(refusal([&] { Bindings(program, device.allocate(bytes_desc(4))); }),
              HasSubstr("scratch memory: its buffer has"));

  program.make_resident(device.allocate(bytes_desc(info.persistent_bytes)));
  const Bindings bindings(program, device.allocate(bytes_desc(info.scratch_bytes)));
  EXPECT_EQ(program.info().allocated_bytes, 0);
  EXPECT_THAT(run(bindings, filled({f32, {1, 2}}, {1, 2})), ElementsAre(37, 54));

  program.evict();
  program.make_resident();
  EXPECT_EQ(program.info().allocated_bytes, info.persistent_bytes);
  EXPECT_THAT(run(bindings, filled({f32, {1, 2}}, {1, 2})), ElementsAre(37, 54));
}

}  // namespace
}  // namespace nnpass::api_test
