#include "eval/machine.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/half.h"
#include "base/integers.h"

namespace nnpass::eval {
namespace {

using ir::Op;
using ir::Scalar;
using Operands = std::array<Lanes, 4>;

template <class Function>
void each_pair(Lanes out, const Operands& in, int64_t width, Function function) {
  Scalar* const result = out.values;
  const Scalar* const a = in[0].values;
  const Scalar* const b = in[1].values;
  if (in[0].mask == 0) {
    const Scalar shared = *a;
    for (int64_t i = 0; i < width; ++i) result[i] = function(shared, b[i]);
  } else if (in[1].mask == 0) {
    const Scalar shared = *b;
    for (int64_t i = 0; i < width; ++i) result[i] = function(a[i], shared);
  } else {
    for (int64_t i = 0; i < width; ++i) result[i] = function(a[i], b[i]);
  }
}

/// The common operations on positions and conditions. False if `op` is not among them.
bool compute_index(Op op, Lanes out, const Operands& in, int64_t width) {
  const auto each = [&](auto function) {
    each_pair(out, in, width, [function](Scalar a, Scalar b) {
      return Scalar{.integer = static_cast<int64_t>(function(a.integer, b.integer))};
    });
    return true;
  };
  const int64_t divisor = in[1].mask == 0 ? in[1][0].integer : 0;
  const bool by_bits = divisor > 0 && std::has_single_bit(static_cast<uint64_t>(divisor));
  const int shift = std::countr_zero(static_cast<uint64_t>(divisor));
  switch (op) {
    case Op::add: return each([](uint64_t a, uint64_t b) { return a + b; });
    case Op::mul: return each([](uint64_t a, uint64_t b) { return a * b; });
    case Op::div:
      if (by_bits) return each([shift](int64_t a, int64_t) { return a >> shift; });
      return each([](int64_t a, int64_t b) { return floor_div(a, b); });
    case Op::mod:
      if (by_bits) return each([](int64_t a, int64_t b) { return a & (b - 1); });
      return each([](int64_t a, int64_t b) { return floor_mod(a, b); });
    case Op::lt: return each([](int64_t a, int64_t b) { return a < b; });
    case Op::le: return each([](int64_t a, int64_t b) { return a <= b; });
    case Op::eq: return each([](int64_t a, int64_t b) { return a == b; });
    case Op::bit_and: return each([](int64_t a, int64_t b) { return a & b; });
    default: return false;
  }
}

bool compute_float32(Op op, Lanes out, const Operands& in, int64_t width) {
  const auto each = [&](auto function) {
    each_pair(out, in, width, [function](Scalar a, Scalar b) {
      return Scalar{.real = static_cast<float>(function(a.real, b.real))};
    });
    return true;
  };
  switch (op) {
    case Op::add: return each([](double a, double b) { return a + b; });
    case Op::sub: return each([](double a, double b) { return a - b; });
    case Op::mul: return each([](double a, double b) { return a * b; });
    case Op::div: return each([](double a, double b) { return a / b; });
    case Op::max: return each([](double a, double b) { return std::isnan(a) || a > b ? a : b; });
    default: return false;
  }
}

void compute(const ir::Expr& expr, Lanes out, const Operands& in, int64_t width) {
  const Op op = expr.op();
  const size_t count = expr.args().size();
  const DataType from = expr.args().back().type();
  if (op == Op::select) {
    for (int64_t i = 0; i < width; ++i) out.values[i] = in[0][i].integer != 0 ? in[1][i] : in[2][i];
    return;
  }
  if (op == Op::round_f16) {
    for (int64_t i = 0; i < width; ++i) {
      out.values[i].real = f16_to_float(float_to_f16(static_cast<float>(in[0].values[i].real)));
    }
    return;
  }
  const bool is_index = from == DataType::index || (from == DataType::boolean && op == Op::bit_and);
  if (count == 2 && is_index && compute_index(op, out, in, width)) return;
  if (count == 2 && from == DataType::f32 && compute_float32(op, out, in, width)) return;
  for (int64_t i = 0; i < width; ++i) {
    const std::array arguments = {in[0][i], in[count - 1][i]};
    out.values[i] = ir::apply(op, expr.type(), from, std::span(arguments).first(count));
  }
}

[[noreturn]] void fail_outside(const Step& step, uint64_t position) {
  fail(Fault::internal, "a bug in nnpass: position {} of {} is outside value {}",
       static_cast<int64_t>(position), step.count, step.value);
}

void check(const Step& step, const Operands& in, int64_t width) {
  for (int64_t i = 0; i < width; ++i) {
    const auto coordinate = static_cast<uint64_t>(in[1][i].integer);
    if (coordinate >= static_cast<uint64_t>(step.count) && in[0][i].integer != 0)
      fail_outside(step, coordinate);
  }
}

/// Calls `touch(lane, position)` where the condition holds, and `skip(lane)` elsewhere.
template <class Touch, class Skip>
void each_position(const Step& step, const Operands& in, int64_t width, Touch touch, Skip skip) {
  const auto count = static_cast<uint64_t>(step.count);
  const Lanes condition = in[0];
  const Lanes base = in[1];
  const Lanes offset = in[2];
  for (int64_t i = 0; i < width; ++i) {
    if (condition[i].integer == 0) {
      skip(i);
      continue;
    }
    const uint64_t position =
        static_cast<uint64_t>(base[i].integer) + static_cast<uint64_t>(offset[i].integer);
    if (position >= count) fail_outside(step, position);
    touch(i, static_cast<int64_t>(position));
  }
}

template <class T>
T element_at(const std::byte* data, int64_t position) {
  T element;
  std::memcpy(&element, data + position * sizeof(T), sizeof(T));
  return element;
}

void load(const Step& step, Scalar* out, const Operands& in, int64_t width) {
  const DataType type = step.buffer->type;
  const std::byte* const data = step.buffer->data;
  const auto each = [&](auto read) {
    each_position(
        step, in, width, [=](int64_t i, int64_t at) { out[i] = read(at); }, [=](int64_t i) { out[i] = {}; });
  };
  if (step.moves_bits) {
    each([=](int64_t at) { return Scalar{.integer = element_at<uint16_t>(data, at)}; });
  } else if (type == DataType::f32) {
    each([=](int64_t at) { return Scalar{.real = element_at<float>(data, at)}; });
  } else if (type == DataType::f16) {
    each([=](int64_t at) { return Scalar{.real = f16_to_float(element_at<uint16_t>(data, at))}; });
  } else {
    each([=](int64_t at) { return ir::read_element(type, data, at); });
  }
}

void store(const Step& step, const Operands& in, int64_t width) {
  const DataType type = step.buffer->type;
  std::byte* const data = step.buffer->data;
  const Lanes elements = in[3];
  const auto each = [&](auto write) {
    each_position(
        step, in, width, [=](int64_t i, int64_t at) { write(at, elements[i]); }, [](int64_t) {});
  };
  const auto put = [=](int64_t at, auto element) {
    std::memcpy(data + at * sizeof(element), &element, sizeof(element));
  };
  if (step.moves_bits) {
    each([=](int64_t at, Scalar x) { put(at, static_cast<uint16_t>(x.integer)); });
  } else if (type == DataType::f32) {
    each([=](int64_t at, Scalar x) { put(at, static_cast<float>(x.real)); });
  } else if (type == DataType::f16) {
    each([=](int64_t at, Scalar x) { put(at, float_to_f16(static_cast<float>(x.real))); });
  } else {
    each([=](int64_t at, Scalar x) { ir::write_element(type, data, at, x); });
  }
}

}  // namespace

Machine::Machine(const Tape& tape, int64_t width) : tape_(tape), width_(width) {
  size_t total = 0;
  for (const Step& step : tape.steps) total += step.varies ? width : 1;
  memory_.resize(total);
  Scalar* next = memory_.data();
  for (const Step& step : tape.steps) {
    lanes_.push_back({next, step.varies ? -1 : 0});
    if (step.kind == Step::Kind::given && step.expr.op() == Op::constant) *next = step.expr.scalar();
    next += step.varies ? width : 1;
  }
}

void Machine::run(uint64_t changed) {
  for (const int place : tape_.order) {
    if (!has_run_ || (tape_.steps[place].causes & changed) != 0) execute(place);
  }
  has_run_ = true;
}

void Machine::execute(int place) {
  const Step& step = tape_.steps[place];
  const Lanes out = lanes_[place];
  const int64_t width = step.varies ? width_ : 1;
  Operands in;
  for (size_t i = 0; i < step.operands.size(); ++i) in[i] = lanes_[step.operands[i]];
  switch (step.kind) {
    case Step::Kind::given: return;
    case Step::Kind::compute: return compute(step.expr, out, in, width);
    case Step::Kind::check: return check(step, in, width);
    case Step::Kind::load: return load(step, out.values, in, width);
    case Step::Kind::store: return store(step, in, width);
    case Step::Kind::loop: return loop(step, out, width);
  }
}

void Machine::loop(const Step& step, Lanes out, int64_t width) {
  const Lanes so_far = lanes_[step.operands[1]];
  const auto copy = [width](Lanes to, Lanes from) {
    for (int64_t i = 0; i < width; ++i) to[i] = from[i];
  };
  copy(so_far, lanes_[step.operands[2]]);
  for (int64_t i = 0; i < step.count; ++i) {
    lanes_[step.operands[0]][0].integer = i;
    for (const int place : step.body) execute(place);
    copy(so_far, lanes_[step.operands[3]]);
  }
  copy(out, so_far);
}

}  // namespace nnpass::eval
