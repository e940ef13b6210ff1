#include "codegen/legalize/legalize.h"

#include <algorithm>

#include "base/error.h"
#include "codegen/legalize/values.h"

namespace nnpass::codegen {
namespace {

using ir::Expr;

std::vector<Buffer> one_buffer_for_each_binding(const Function& function, const std::vector<int>& bindings) {
  std::vector<Buffer> buffers;
  for (size_t i = 0; i < bindings.size(); ++i)
    buffers.insert(buffers.end(), bindings[i], function.buffers[i]);
  return buffers;
}

class Legalizer {
 public:
  Legalizer(const Function& function, const Target& target)
      : function_(function),
        target_(target),
        bindings_(bindings_of(function, target)),
        w_(Writer::like(function, one_buffer_for_each_binding(function, bindings_))),
        value_(w_, target, [this](const Expr& load) { return legalize_load(load); }) {}

  Function result() && {
    value_.bind(function_.thread, {w_.thread()});
    for (size_t i = 0; i < function_.group.size(); ++i)
      value_.bind(function_.group[i], {w_.function().group[i]});
    for (const Expr& like : function_.variables) {
      const bool is_word = !is_float(like.type()) && like.type() != DataType::boolean;
      const Expr zero = is_word ? word(0) : ir::number(like.type(), 0);
      variables_.push_back({w_.variable(zero)});
      if (needs_two_words(like)) variables_.back().push_back(w_.variable(zero));
    }
    rewrite(function_.body);
    return std::move(w_).finish();
  }

 private:
  void rewrite(const Block& block) {
    value_.in_block([&] {
      for (const Statement& statement : block) {
        std::visit([this](const auto& what) { this->rewrite(what); }, statement.what);
      }
    });
  }

  std::vector<Expr> low_words(const std::vector<Expr>& exprs) {
    std::vector<Expr> words;
    for (const Expr& expr : exprs) words.push_back(value_(expr).low);
    return words;
  }

  void rewrite(const Let& let) {
    const Words value = value_(let.value);
    value_.bind(let.name, {w_.let(value.low), value.is_wide() ? w_.let(value.high) : Expr()});
  }

  void rewrite(const Get& get) {
    const std::vector<Variable>& words = variables_[get.variable.number];
    value_.bind(get.name, {w_.get(words[0]), words.size() > 1 ? w_.get(words[1]) : Expr()});
  }

  void rewrite(const Set& set) {
    const std::vector<Variable>& words = variables_[set.variable.number];
    const Words value = value_(set.value);
    w_.set(words[0], value.low);
    if (words.size() > 1) w_.set(words[1], widened(value, true).high);
  }

  void rewrite(const Call& call) {
    const std::vector<Expr> args = low_words(call.args);
    const bool packs = call.callee == Call::Callee::pack_f16;
    value_.bind(call.name, {packs ? value_.pack_f16(args[0], args[1]) : w_.call(call.callee, args)});
  }

  void rewrite(const GetFragment& get) {
    const std::vector<Expr> sums = w_.sums_of(get.fragment);
    for (size_t i = 0; i < sums.size(); ++i) value_.bind(get.names[i], {sums[i]});
  }

  void rewrite(const SetFragment& set) { w_.set(set.fragment, low_words(set.values)); }

  void rewrite(const If& branch) {
    w_.when(
        value_(branch.condition).low, [&] { rewrite(branch.then); }, [&] { rewrite(branch.otherwise); });
  }

  void rewrite(const Loop& loop) {
    const auto body = [&](const Expr& counter) {
      value_.bind(loop.counter, {cast(DataType::u32, counter)});
      rewrite(loop.body);
    };
    w_.loop(as_signed(value_(loop.extent).low), body, loop.unroll);
  }

  void rewrite(const MoveFragment& move) {
    const bool in_words = goes_by_words(move.first);
    const std::vector<Part> parts = parts_of(in_words ? word_of(move.first, 0) : move.first);
    NNPASS_ASSERT(parts.size() == 1);
    const Expr stride = value_(move.stride * (in_words ? move.first.bytes / 4 : 1)).low;
    if (move.stores) return w_.store_fragment(move.fragment, parts[0].chunk, stride, move.column_major);
    w_.load_fragment(move.fragment, parts[0].chunk, stride, move.column_major);
  }

  void rewrite(const Barrier& barrier) { w_.add({barrier}); }
  void rewrite(const ClearFragment& clear) { w_.add({clear}); }
  void rewrite(const MultiplyFragments& product) { w_.add({product}); }

  /// One binding that may hold a chunk. It does if `is_here` is true.
  struct Part {
    Chunk chunk;
    Expr is_here;
  };

  std::vector<Part> parts_of(const Chunk& chunk) {
    const int count = chunk.memory.is_shared ? 1 : bindings_[chunk.memory.number];
    Memory memory = chunk.memory;
    if (!memory.is_shared) {
      memory.number = 0;
      for (int i = 0; i < chunk.memory.number; ++i) memory.number += bindings_[i];
    }
    if (count == 1) return {{{memory, value_(chunk.position).low, chunk.bytes}, ir::boolean(true)}};
    const int64_t chunks = target_.max_binding_bytes / chunk.bytes;
    std::vector<Part> parts;
    for (int i = 0; i < count; ++i) {
      parts.push_back({{{memory.number + i}, value_(chunk.position % chunks).low, chunk.bytes},
                       value_(eq(chunk.position / chunks, i)).low});
    }
    return parts;
  }

  bool is_addressable(const Chunk& chunk) const {
    return chunk.bytes >= 4 || (chunk.bytes == 2 ? target_.has_16bit_storage : target_.has_8bit_storage);
  }

  /// A shared array has one element type, which is a word if it is accessed in chunks of different sizes.
  /// NVIDIA's compiler merges neighbouring words again, whereas extracting a word from a vector would cost it
  /// four instructions.
  bool goes_by_words(const Chunk& chunk) const {
    if (!chunk.memory.is_shared || chunk.bytes == 4) return false;
    const Function::SharedArray& array = function_.shared.at(chunk.memory.number);
    return array.narrowest_chunk < array.widest_chunk;
  }

  static Chunk word_of(const Chunk& chunk, int i) {
    return {chunk.memory, chunk.position * (chunk.bytes / 4) + i};
  }

  /// A chunk under 4 bytes, as a bit field of a word.
  struct Field {
    explicit Field(const Chunk& chunk)
        : whole{chunk.memory, shift_word_right(chunk.position, chunk.bytes == 2 ? 1 : 2)},
          shift((chunk.position & (4 / chunk.bytes - 1)) * (8 * chunk.bytes)),
          mask(word((1U << 8 * chunk.bytes) - 1)) {}

    Chunk whole;
    Expr shift;
    Expr mask;
  };

  std::vector<Expr> load(const Chunk& from, const Expr& condition) {
    std::vector<Expr> all;
    if (goes_by_words(from)) {
      for (int i = 0; i < from.bytes / 4; ++i) all.push_back(load(word_of(from, i), condition)[0]);
      return all;
    }
    for (const Part& part : parts_of(from)) {
      const Expr wanted = value_(condition).low & part.is_here;
      std::vector<Expr> words;
      if (is_addressable(part.chunk)) {
        words = w_.load_words(part.chunk, wanted);
      } else {
        const Field field(part.chunk);
        words = {shift_word_right(w_.load_words(field.whole, wanted)[0], field.shift) & field.mask};
      }
      for (size_t i = 0; i < all.size(); ++i) words[i] = words[i] | all[i];
      all = std::move(words);
    }
    return all;
  }

  void rewrite(const Load& statement) {
    const std::vector<Expr> words = load(statement.from, statement.condition);
    for (size_t i = 0; i < words.size(); ++i) value_.bind(statement.words[i], {words[i]});
  }

  Words legalize_load(const Expr& expr) {
    const DataType type = function_.buffers.at(expr.id()).type;
    std::vector<Expr> words = load({{expr.id()}, expr.arg(1), byte_size(type)}, expr.arg(0));
    if (type == DataType::f16) return {w_.call(Call::Callee::low_f16, words)};
    for (Expr& each : words) each = value_.stand_in(DataType::u32, {each});
    return value_(w_.unpack(type, words, 1)[0]);
  }

  void rewrite(const Store& store) {
    if (goes_by_words(store.to)) {
      for (int i = 0; i < store.to.bytes / 4; ++i) rewrite(Store{word_of(store.to, i), {store.words[i]}});
      return;
    }
    const std::vector<Expr> words = low_words(store.words);
    for (const Part& part : parts_of(store.to)) {
      w_.when(part.is_here, [&] {
        if (is_addressable(part.chunk)) return w_.store_words(part.chunk, words, store.mode);
        // Other threads may be writing the rest of the word.
        const Field field(part.chunk);
        w_.store_words(field.whole, {~shift_word_left(field.mask, field.shift)}, Store::Mode::atomic_and);
        w_.store_words(field.whole, {shift_word_left(words[0] & field.mask, field.shift)},
                       Store::Mode::atomic_or);
      });
    }
  }

  const Function& function_;
  const Target& target_;
  std::vector<int> bindings_;
  Writer w_;
  ValueLegalizer value_;
  std::vector<std::vector<Variable>> variables_;
};

}  // namespace

std::vector<int> bindings_of(const Function& function, const Target& target) {
  constexpr int kMostBindingsOfBuffer = 64;
  std::vector<int> counts;
  for (const Buffer& buffer : function.buffers) {
    const int64_t count = std::max<int64_t>(buffer.bytes - 1, 0) / target.max_binding_bytes + 1;
    if (count > kMostBindingsOfBuffer)
      fail(Fault::unsupported, "a tensor of {} bytes is too large for the device", buffer.bytes);
    counts.push_back(static_cast<int>(count));
  }
  return counts;
}

Function legalize(const Function& function, const Target& target) {
  return Legalizer(function, target).result();
}

}  // namespace nnpass::codegen
