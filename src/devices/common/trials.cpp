#include "devices/common/trials.h"

#include <bit>
#include <cstring>

#include "base/half.h"
#include "base/integers.h"
#include "codegen/mma_layout.h"
#include "codegen/writer.h"
#include "kernels/portable/emitter.h"

namespace nnpass::devices {
namespace trials {
namespace {

using codegen::Writer;
using ir::Expr;
using Words = std::vector<uint32_t>;

constexpr codegen::Memory kInput = {0};
constexpr codegen::Memory kOutput = {1};

struct Trial {
  std::string name;
  int threads = 1;
  Words input;
  Words expected;
  /// The body of one workgroup.
  std::function<void(Writer&)> write;
};

void run(runtime::Device& device, const Target& target, const Trial& trial) {
  const int64_t input_bytes = 4 * std::ssize(trial.input);
  const int64_t output_bytes = 4 * std::ssize(trial.expected);
  Writer w(trial.name, target,
           {{.type = DataType::u32, .bytes = input_bytes},
            {.type = DataType::u32, .written = true, .bytes = output_bytes}},
           1, trial.threads);
  trial.write(w);
  plan::Dispatch dispatch = {.code = {.entry = trial.name}, .workgroup = {trial.threads, 1, 1}};
  portable::emitter_of(target.api)(std::move(w).finish(), target, dispatch);

  const int64_t output_offset = round_up(input_bytes, kAlignment);
  auto program = std::make_shared<plan::Program>(plan::Program{.target = target});
  program->steps.push_back(
      {.kernel = trial.name,
       .buffers = {{.bytes = input_bytes}, {.offset = output_offset, .bytes = output_bytes, .written = true}},
       .launch = std::move(dispatch)});
  const auto executable = device.load(program);
  const auto memory = device.allocate(output_offset + output_bytes);
  const runtime::Region all = memory->region();
  device.upload(all, std::as_bytes(std::span(trial.input)));
  // New memory may hold what an earlier trial left.
  Words output = trial.expected;
  for (uint32_t& word : output) word = ~word;
  const runtime::Region results = {all.handle, all.offset + output_offset, output_bytes};
  device.upload(results, std::as_bytes(std::span(output)));
  const auto runner = executable->make_runner();
  runner->set({.scratch = all});
  runner->run()->wait();
  device.download(results, std::as_writable_bytes(std::span(output)));
  if (output != trial.expected) fail(Fault::unsupported, "{}: the result is wrong", trial.name);
}

int small_number_at(int line, int place) { return (line * 7 + place * 3 + line * place % 5) % 9 - 4; }

/// Each of their bytes varies.
Words scrambled_words(int count) {
  Words words(count);
  for (int i = 0; i < count; ++i) words[i] = (i + 1) * 0x9e3779b1U;
  return words;
}

template <class Element>
Words as_words(const std::vector<Element>& elements) {
  Words words(elements.size() * sizeof(Element) / 4);
  std::memcpy(words.data(), elements.data(), 4 * words.size());
  return words;
}

Expr own_word(Writer& w) { return w.load_words({kInput, w.thread()})[0]; }

/// Copies 16-byte chunks, with all threads.
void copy_chunks(Writer& w, codegen::Memory from, codegen::Memory to, int count) {
  w.loop(ceil_div(count, w.threads()), [&](const Expr& round) {
    const Expr at = round * w.threads() + w.thread();
    w.when(lt(at, count), [&] { w.store_words({to, at, 16}, w.load_words({from, at, 16})); });
  });
}

}  // namespace
}  // namespace trials

void try_integers(runtime::Device& device, const Target& target) {
  using namespace trials;
  constexpr int kThreads = 64;
  const Words input = scrambled_words(kThreads);
  std::vector<uint16_t> expected;
  for (uint32_t word : input) {
    int squares = 0;
    for (const int8_t byte : std::bit_cast<std::array<int8_t, 4>>(word)) squares += byte * byte;
    expected.push_back(static_cast<uint16_t>(word + (target.has_byte_dot_product ? squares : 0)));
  }
  const auto write = [&](Writer& w) {
    Expr word = own_word(w);
    if (target.has_byte_dot_product)
      word = w.call(codegen::Call::Callee::add_dot_product, {word, word, word});
    w.store_words({kOutput, w.thread(), 2}, {word});
  };
  run(device, target, {"trial_of_integers", kThreads, input, as_words(expected), write});
}

void try_subgroups(runtime::Device& device, const Target& target) {
  using namespace trials;
  const int threads = 2 * target.subgroup_size;
  const Words input = scrambled_words(threads);
  Words expected = input;
  for (int bit = 1; bit < target.subgroup_size; bit *= 2) {
    const Words before = expected;
    for (int i = 0; i < threads; ++i) expected[i] = 3 * before[i] + before[i ^ bit];
  }
  const auto write = [&](Writer& w) {
    Expr word = own_word(w);
    for (int bit = 1; bit < target.subgroup_size; bit *= 2) word = w.let(3 * word + w.shuffle_xor(word, bit));
    w.store_words({kOutput, w.thread()}, {word});
  };
  run(device, target, {"trial_of_subgroups", threads, input, expected, write});
}

void try_rounding(runtime::Device& device, const Target& target) {
  using namespace trials;
  // In float16, 2049 and 2051 are ties, 2^-24 is the least subnormal, and 65520 is the first to overflow.
  const std::vector<float> input = {2049,     2051,       2049.5F,  -2049.5F, 2050.5F, -2051,
                                    0x1p-25F, 0x1.8p-25F, 0x3p-25F, -0.0F,    65519,   65520};
  std::vector<uint16_t> expected;
  for (const float value : input) expected.push_back(float_to_f16(value));
  const auto write = [](Writer& w) {
    w.store(kOutput, DataType::f16, 2 * w.thread(), w.load(kInput, DataType::f32, 2 * w.thread(), 2));
  };
  run(device, target,
      {"trial_of_rounding", static_cast<int>(input.size() / 2), as_words(input), as_words(expected), write});
}

void try_matrices(runtime::Device& device, const Target& target, const Target::MatrixTile& tile) {
  using namespace trials;
  using Role = codegen::Fragment::Role;
  // All tiles are read from one square of small whole numbers, each from a line of its own.
  constexpr int kSide = 48;
  const auto at = small_number_at;
  std::vector<uint16_t> halves;
  std::vector<int8_t> bytes;
  for (int i = 0; i < kSide * kSide; ++i) {
    halves.push_back(float_to_f16(static_cast<float>(at(i / kSide, i % kSide))));
    bytes.push_back(static_cast<int8_t>(at(i / kSide, i % kSide)));
  }
  const bool is_int8 = tile.type == DataType::i8;
  Words expected;
  for (int subgroup = 0; subgroup < 2; ++subgroup) {
    for (int i = 0; i < tile.rows * tile.columns; ++i) {
      const int column = i % tile.columns;
      int sum = 0;
      for (int k = 0; k < tile.depth; ++k)
        sum += at(1 + subgroup + i / tile.columns, k) * (at(3 + k, column) + at(4 + column, k));
      expected.push_back(is_int8 ? static_cast<uint32_t>(sum)
                                 : std::bit_cast<uint32_t>(static_cast<float>(sum)));
    }
  }

  const int pitch = kSide * byte_size(tile.type) / 16;
  const int chunks_of_sums = tile.rows * tile.columns / 4;
  const auto write = [&](Writer& w) {
    const codegen::Memory square = w.shared(16 * kSide * pitch);
    const codegen::Memory results = w.shared(16 * 2 * chunks_of_sums);
    copy_chunks(w, kInput, square, kSide * pitch);
    w.barrier();
    const Expr subgroup = w.thread() / target.subgroup_size;
    const codegen::Fragment left = w.fragment(Role::left, tile);
    const codegen::Fragment right = w.fragment(Role::right, tile);
    const codegen::Fragment sums = w.fragment(Role::accumulator, tile);
    w.load_fragment(left, {square, (1 + subgroup) * pitch, 16}, pitch);
    for (const bool by_columns : {false, true}) {
      w.load_fragment(right, {square, (by_columns ? 4 : 3) * pitch, 16}, pitch, by_columns);
      w.multiply(sums, left, right);
    }
    w.store_fragment(sums, {results, subgroup * chunks_of_sums, 16}, tile.columns / 4);
    w.barrier();
    copy_chunks(w, results, kOutput, 2 * chunks_of_sums);
  };
  run(device, target,
      {is_int8 ? "trial_of_int8_matrices" : "trial_of_float16_matrices", 2 * target.subgroup_size,
       is_int8 ? as_words(bytes) : as_words(halves), expected, write});
}

void try_mma_layout(runtime::Device& device, const Target& target, DataType type) {
  using namespace trials;
  using namespace codegen::mma;
  using Role = codegen::Fragment::Role;
  // The lines of the left factor, and then those of the right one. Each is taken from memory and from
  // registers, which makes four products.
  std::vector<uint16_t> lines;
  for (int i = 0; i < 2 * kSide * kSide; ++i) {
    const auto value = static_cast<float>(small_number_at(i / kSide, i % kSide));
    lines.push_back(type == DataType::f16 ? float_to_f16(value) : float_to_bf16(value));
  }
  std::vector<float> expected;
  for (int i = 0; i < kLanes * kSums; ++i) {
    const int row = line_of(i / kSums, i % kSums / 2);
    const int column = place_of(i / kSums, i % kSums / 2) + i % 2;
    int sum = i;
    for (int k = 0; k < kSide; ++k) sum += 4 * small_number_at(row, k) * small_number_at(kSide + column, k);
    expected.push_back(static_cast<float>(sum));
  }

  const auto write = [&](Writer& w) {
    constexpr int kPitch = 2;
    const Target::MatrixTile tile = {kSide, kSide, kSide, type};
    const codegen::Memory shared = w.shared(16 * 2 * kSide * kPitch);
    copy_chunks(w, kInput, shared, 2 * kSide * kPitch);
    w.barrier();
    const auto both_ways = [&](Role role) {
      const int first = role == Role::left ? 0 : kSide;
      std::vector<Expr> words;
      for (int i = 0; i < kWords; ++i) {
        const Expr element = (first + line_of<Expr>(w.thread(), i)) * kSide + place_of<Expr>(w.thread(), i);
        words.push_back(w.load_words({kInput, element / 2})[0]);
      }
      const std::array fragments = {w.fragment(role, tile), w.fragment(role, tile)};
      w.load_fragment(fragments[0], {shared, first * kPitch, 16}, kPitch, role == Role::right);
      w.set(fragments[1], words);
      return fragments;
    };
    std::vector<Expr> firsts;
    for (int i = 0; i < kSums; ++i) firsts.push_back(cast(DataType::f32, w.thread() * kSums + i));
    const codegen::Fragment accumulator = w.fragment(Role::accumulator, tile);
    w.set(accumulator, firsts);
    const std::array rights = both_ways(Role::right);
    for (const codegen::Fragment left : both_ways(Role::left)) {
      for (const codegen::Fragment right : rights) w.multiply(accumulator, left, right);
    }
    const std::vector<Expr> sums = w.sums_of(accumulator);
    for (int i = 0; i < kSums; ++i) w.store(kOutput, DataType::f32, w.thread() * kSums + i, {&sums[i], 1});
  };
  run(device, target,
      {fmt::format("trial_of_{}_layout", to_string(type)), kLanes, as_words(lines), as_words(expected),
       write});
}

std::optional<std::string> obstacle_to(const std::function<void()>& work) {
  try {
    work();
    return std::nullopt;
  } catch (const Error& error) {
    // The choice of kernels must not depend on that.
    if (error.fault() == Fault::out_of_memory) throw;
    return error.what();
  }
}

}  // namespace nnpass::devices
