#include "codegen/cuda_expressions.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "base/error.h"

namespace nnpass::codegen {
namespace {

using ir::Expr;
using ir::Op;
using Texts = std::vector<std::string>;

bool fits_int(const Expr& expr) { return expr.bounds().within(-INT32_MAX, INT32_MAX); }

template <class Float, class Bits>
std::string float_literal(Float value, std::string_view type, std::string_view suffix) {
  if (!std::isfinite(value)) {
    const std::string_view width = sizeof(Bits) == 8 ? "ull" : "u";
    return fmt::format("scalar::bit_cast<{}>({:#x}{})", type, std::bit_cast<Bits>(value), width);
  }
  // fmt writes the shortest digits that read back as the same number.
  std::string digits = fmt::to_string(value);
  if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
  digits += suffix;
  return std::signbit(value) ? "(" + digits + ")" : digits;
}

std::string literal(const Expr& expr) {
  const DataType type = expr.type();
  if (type == DataType::f64) return float_literal<double, uint64_t>(expr.scalar().real, "double", "");
  if (type == DataType::f32) {
    return float_literal<float, uint32_t>(static_cast<float>(expr.scalar().real), "float", "f");
  }
  const int64_t value = expr.scalar().integer;
  if (type == DataType::boolean) return value != 0 ? "true" : "false";
  if (cuda_type_of(expr) == "int" && value > INT32_MIN) {
    return value < 0 ? fmt::format("({})", value) : fmt::to_string(value);
  }
  return fmt::format("(({}){:#x}ull)", cuda_type_of(expr), static_cast<uint64_t>(value));
}

std::string_view infix_symbol(Op op) {
  switch (op) {
    case Op::add: return "+";
    case Op::sub: return "-";
    case Op::mul: return "*";
    case Op::div: return "/";
    case Op::mod: return "%";
    case Op::eq: return "==";
    case Op::lt: return "<";
    case Op::le: return "<=";
    case Op::bit_and: return "&";
    case Op::bit_or: return "|";
    case Op::bit_xor: return "^";
    default: return "";
  }
}

std::string infix(Op op, const Texts& args) {
  return fmt::format("{} {} {}", args[0], infix_symbol(op), args[1]);
}

std::string call(std::string_view function, const Texts& args) {
  return fmt::format("{}({})", function, fmt::join(args, ", "));
}

/// scalar.cuh names its functions after the operations.
std::string scalar_call(Op op, std::string_view type, const Texts& args) {
  return call(fmt::format("scalar::{}<{}>", to_string(op), type), args);
}

std::string float_operation(Op op, DataType type, const Texts& args) {
  const std::string suffix = type == DataType::f32 ? "f" : "";
  switch (op) {
    case Op::add:
    case Op::sub:
    case Op::mul:
    case Op::div: return infix(op, args);
    case Op::neg: return "-" + args[0];
    case Op::min:
    case Op::max: return scalar_call(op, cuda_type(type), args);
    case Op::round_f16:
    case Op::round_bf16: return call(fmt::format("scalar::{}", to_string(op)), args);
    case Op::quick_div: return call("quick_divide", args);
    case Op::quick_exp2: return call("quick_exp2", args);
    case Op::mod: return call("fmod" + suffix, args);
    case Op::abs: return call("fabs" + suffix, args);
    case Op::round_even: return call("rint" + suffix, args);
    default: return call(std::string(to_string(op)) + suffix, args);
  }
}

std::string integer_operation(Op op, std::string_view type, const Texts& args) {
  if (op == Op::bit_and || op == Op::bit_or || op == Op::bit_xor) return infix(op, args);
  if (op == Op::bit_not) return (type == "bool" ? "!" : "~") + args[0];
  return scalar_call(op, type, args);
}

std::string index_division(const Expr& expr, std::string_view type, const Texts& args) {
  const bool is_quotient = expr.op() == Op::div;
  const auto divisor = expr.arg(1).as_int();
  // An arithmetic shift and a mask round toward minus infinity, as `index` does.
  if (divisor && *divisor > 0 && std::has_single_bit(static_cast<uint64_t>(*divisor))) {
    const int bits = std::countr_zero(static_cast<uint64_t>(*divisor));
    return is_quotient ? fmt::format("({}){} >> {}", type, args[0], bits)
                       : fmt::format("{} & {}", args[0], literal(*divisor - 1));
  }
  if (expr.arg(0).bounds().min >= 0 && expr.arg(1).bounds().min > 0) {
    return fmt::format("(unsigned {0}){1} {2} (unsigned {0}){3}", type, args[0], infix_symbol(expr.op()),
                       args[1]);
  }
  return call(fmt::format("scalar::floor_{}<{}>", to_string(expr.op()), type), args);
}

std::string index_operation(const Expr& expr, const Texts& args) {
  const bool narrow = fits_int(expr) && std::ranges::all_of(expr.args(), fits_int);
  const std::string_view type = narrow ? "int" : "long long";
  if (expr.op() == Op::div || expr.op() == Op::mod) return index_division(expr, type, args);
  if (narrow && (expr.op() == Op::add || expr.op() == Op::mul)) return infix(expr.op(), args);
  return integer_operation(expr.op(), type, args);
}

std::string conversion(const Expr& expr, const std::string& value) {
  if (expr.type() == DataType::boolean) return value + " != 0";
  if (is_float(expr.arg(0).type()) && !is_float(expr.type())) {
    return fmt::format("scalar::to_integer<{}>({})", cuda_type(expr.type()), value);
  }
  return fmt::format("({}){}", cuda_type_of(expr), value);
}

}  // namespace

std::string_view cuda_type(DataType type) {
  switch (type) {
    case DataType::f32: return "float";
    case DataType::f64: return "double";
    case DataType::boolean: return "bool";
    case DataType::i8: return "signed char";
    case DataType::i16: return "short";
    case DataType::i32: return "int";
    case DataType::u8: return "unsigned char";
    case DataType::f16:
    case DataType::bf16:
    case DataType::u16: return "unsigned short";
    case DataType::u32: return "unsigned";
    case DataType::u64: return "unsigned long long";
    default: return "long long";
  }
}

std::string_view cuda_type_of(const Expr& expr) {
  return expr.type() == DataType::index && fits_int(expr) ? "int" : cuda_type(expr.type());
}

void CudaExpressions::bind(const Expr& part, std::string text) {
  // An unsigned `threadIdx.x`, for one, would change the meaning of the arithmetic around it.
  const auto in_name = [](char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; };
  if (!std::ranges::all_of(text, in_name)) text = fmt::format("(({})({}))", cuda_type_of(part), text);
  if (part.op() != Op::constant) known_.bind(part, std::move(text));
}

std::string CudaExpressions::text(const Expr& expr) {
  if (expr.op() == Op::constant) return literal(expr);
  if (const std::string* name = known_.find(expr)) return *name;
  if (expr.op() == Op::variable) fail(Fault::internal, "a bug in nnpass: {} is not bound", to_string(expr));
  std::string name = expr.op() == Op::fold   ? fold(expr)
                     : expr.op() == Op::load ? declare(expr, load(expr))
                                             : declare(expr, operation(expr));
  known_.add(expr, name);
  return name;
}

void CudaExpressions::line(const std::string& text) {
  lines_.append(static_cast<size_t>(depth_) * 2, ' ').append(text).push_back('\n');
}

void CudaExpressions::open(const std::string& head) {
  line(head.empty() ? "{" : head + " {");
  ++depth_;
  known_.enter_block();
}

void CudaExpressions::close() {
  known_.leave_block();
  --depth_;
  line("}");
}

std::string CudaExpressions::take() { return std::exchange(lines_, {}); }

std::string CudaExpressions::declare(const Expr& expr, const std::string& value) {
  std::string name = fmt::format("t{}", names_++);
  line(fmt::format("const {} {} = {};", cuda_type_of(expr), name, value));
  return name;
}

std::string CudaExpressions::load(const Expr& expr) {
  NNPASS_ASSERT(buffer_ && expr.args().size() == 2);
  const auto [pointer, type] = buffer_(expr.id());
  const std::string offset = text(expr.arg(1));
  std::string element = type == DataType::boolean
                            ? fmt::format("((const unsigned char*)({}))[{}] != 0", pointer, offset)
                            : fmt::format("({})[{}]", pointer, offset);
  if (!expr.arg(0).is(1)) element = fmt::format("{} ? {} : 0", text(expr.arg(0)), element);
  if (type == DataType::f16) return call("f16_to_float", {element});
  return type == DataType::bf16 ? call("bf16_to_float", {element}) : element;
}

std::string CudaExpressions::fold(const Expr& expr) {
  const Expr& counter = expr.arg(0);
  const std::string extent = text(counter.arg(0));
  const std::string initial = text(expr.arg(2));
  std::string so_far = fmt::format("t{}", names_++);
  const std::string position = fmt::format("t{}", names_++);
  line(fmt::format("{} {} = {};", cuda_type_of(expr), so_far, initial));
  open(fmt::format("for ({0} {1} = 0; {1} < {2}; ++{1})", cuda_type_of(counter.arg(0)), position, extent));
  bind(counter, position);
  bind(expr.arg(1), so_far);
  line(fmt::format("{} = {};", so_far, text(expr.arg(3))));
  close();
  return so_far;
}

std::string CudaExpressions::operation(const Expr& expr) {
  Texts args;
  for (const Expr& arg : expr.args()) args.push_back(text(arg));
  switch (expr.op()) {
    case Op::select: return fmt::format("{} ? {} : {}", args[0], args[1], args[2]);
    case Op::cast: return conversion(expr, args[0]);
    case Op::bitcast:
      return fmt::format("scalar::bit_cast<{}, {}>({})", cuda_type(expr.type()),
                         cuda_type(expr.arg(0).type()), args[0]);
    case Op::eq:
    case Op::lt:
    case Op::le: return infix(expr.op(), args);
    default: break;
  }
  if (is_float(expr.type())) return float_operation(expr.op(), expr.type(), args);
  if (expr.type() == DataType::index) return index_operation(expr, args);
  return integer_operation(expr.op(), cuda_type(expr.type()), args);
}

}  // namespace nnpass::codegen
