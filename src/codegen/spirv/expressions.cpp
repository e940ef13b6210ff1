#include "codegen/spirv/expressions.h"

#include <spirv/unified1/GLSL.std.450.h>

#include <bit>

#include "base/error.h"

namespace nnpass::codegen::spirv {
namespace {

using ir::Expr;
using ir::Op;

[[noreturn]] void fail_not_legalized(const Expr& expr) {
  fail(Fault::internal, "a bug in nnpass: {} was not legalised", to_string(expr));
}

GLSLstd450 standard_function(Op op) {
  switch (op) {
    case Op::abs: return GLSLstd450FAbs;
    case Op::floor: return GLSLstd450Floor;
    case Op::ceil: return GLSLstd450Ceil;
    case Op::round_even: return GLSLstd450RoundEven;
    case Op::sqrt: return GLSLstd450Sqrt;
    case Op::exp: return GLSLstd450Exp;
    case Op::quick_exp2: return GLSLstd450Exp2;
    default: return GLSLstd450Bad;
  }
}

SpvOp float_instruction(const Expr& expr) {
  switch (expr.op()) {
    case Op::add: return SpvOpFAdd;
    case Op::sub: return SpvOpFSub;
    case Op::mul: return SpvOpFMul;
    case Op::div: return SpvOpFDiv;
    case Op::neg: return SpvOpFNegate;
    case Op::eq: return SpvOpFOrdEqual;
    case Op::lt: return SpvOpFOrdLessThan;
    case Op::le: return SpvOpFOrdLessThanEqual;
    default: fail_not_legalized(expr);
  }
}

SpvOp integer_instruction(const Expr& expr) {
  const bool is_signed = expr.arg(0).type() == DataType::i32;
  const bool is_logic = expr.arg(0).type() == DataType::boolean;
  switch (expr.op()) {
    case Op::add: return SpvOpIAdd;
    case Op::sub: return SpvOpISub;
    case Op::mul: return SpvOpIMul;
    case Op::div: return SpvOpUDiv;
    case Op::mod: return SpvOpUMod;
    case Op::eq: return SpvOpIEqual;
    case Op::lt: return is_signed ? SpvOpSLessThan : SpvOpULessThan;
    case Op::le: return is_signed ? SpvOpSLessThanEqual : SpvOpULessThanEqual;
    case Op::bit_and: return is_logic ? SpvOpLogicalAnd : SpvOpBitwiseAnd;
    case Op::bit_or: return is_logic ? SpvOpLogicalOr : SpvOpBitwiseOr;
    case Op::bit_xor: return is_logic ? SpvOpLogicalNotEqual : SpvOpBitwiseXor;
    case Op::bit_not: return is_logic ? SpvOpLogicalNot : SpvOpNot;
    case Op::shift_left: return SpvOpShiftLeftLogical;
    case Op::shift_right: return is_signed ? SpvOpShiftRightArithmetic : SpvOpShiftRightLogical;
    default: fail_not_legalized(expr);
  }
}

void round_to_nearest(Module& m) {
  m.require(SpvCapabilityRoundingModeRTE);
  // Not every device allows a separate rounding mode for each float width.
  for (const uint32_t width : {16, 32, 64}) m.execution_mode({SpvExecutionModeRoundingModeRTE, width});
}

}  // namespace

Id Expressions::operator()(const Expr& expr) {
  if (expr.op() == Op::constant) return constant(expr);
  if (const Id* known = find(expr)) return *known;
  Id id = 0;
  switch (expr.op()) {
    case Op::variable:
    case Op::load:
    case Op::fold: fail_not_legalized(expr);
    case Op::select: id = m_.value(SpvOpSelect, m_.scalar_type(expr.type()), (*this)(expr.args())); break;
    case Op::cast:
    case Op::bitcast: id = conversion(expr); break;
    default: id = is_float(expr.arg(0).type()) ? on_floats(expr) : on_integers(expr);
  }
  add(expr, id);
  return id;
}

Operands Expressions::operator()(const std::vector<Expr>& exprs) {
  Operands ids;
  for (const Expr& expr : exprs) ids.push_back((*this)(expr));
  return ids;
}

Id Expressions::operator()(const Call& call) {
  using Callee = Call::Callee;
  const Operands args = (*this)(call.args);
  const Id type = m_.scalar_type(call.name.type());
  const auto pair_of = [&](DataType element) { return m_.vector_type(m_.scalar_type(element), 2); };
  const uint32_t member = call.callee == Callee::high_f16 || call.callee == Callee::high_word ? 1 : 0;
  const auto halves_of = [&](Id word) { return m_.value(SpvOpBitcast, pair_of(DataType::f16), {word}); };
  const auto widened = [&](Id word, uint32_t half) {
    return m_.value(SpvOpCompositeExtract, type,
                    {m_.standard(GLSLstd450UnpackHalf2x16, pair_of(DataType::f32), {word}), half});
  };
  switch (call.callee) {
    case Callee::pack_f16: {
      // PackHalf2x16 may round toward zero.
      round_to_nearest(m_);
      const Id floats = m_.value(SpvOpCompositeConstruct, pair_of(DataType::f32), args);
      return m_.value(SpvOpBitcast, type, {m_.value(SpvOpFConvert, pair_of(DataType::f16), {floats})});
    }
    case Callee::low_f16:
    case Callee::high_f16: return widened(args[0], member);
    case Callee::add_f16_dot_product: {
      Id sum = args[2];
      for (const uint32_t half : {0, 1})
        sum = m_.standard(GLSLstd450Fma, type, {widened(args[0], half), widened(args[1], half), sum});
      return sum;
    }
    case Callee::quick_max: return m_.standard(GLSLstd450NMax, type, args);
    case Callee::fma_f16: {
      round_to_nearest(m_);
      const Operands halves = {halves_of(args[0]), halves_of(args[1]), halves_of(args[2])};
      return m_.value(SpvOpBitcast, type, {m_.standard(GLSLstd450Fma, pair_of(DataType::f16), halves)});
    }
    case Callee::pack_f64:
      return m_.standard(GLSLstd450PackDouble2x32, type,
                         {m_.value(SpvOpCompositeConstruct, pair_of(DataType::u32), args)});
    case Callee::low_word:
    case Callee::high_word:
      return m_.value(SpvOpCompositeExtract, type,
                      {m_.standard(GLSLstd450UnpackDouble2x32, pair_of(DataType::u32), args), member});
    case Callee::add_dot_product: {
      m_.require(SpvCapabilityDotProduct);
      m_.require(SpvCapabilityDotProductInput4x8BitPacked);
      m_.require_extension("SPV_KHR_integer_dot_product");
      const Id product =
          m_.value(SpvOpSDot, type, {args[0], args[1], SpvPackedVectorFormatPackedVectorFormat4x8Bit});
      return m_.value(SpvOpIAdd, type, {product, args[2]});
    }
    case Callee::shuffle_xor: break;
  }
  m_.require(SpvCapabilityGroupNonUniformShuffle);
  return m_.value(SpvOpGroupNonUniformShuffleXor, type, {m_.word(SpvScopeSubgroup), args[0], args[1]});
}

Id Expressions::constant(const Expr& expr) {
  const Id type = m_.scalar_type(expr.type());
  switch (expr.type()) {
    case DataType::boolean: return m_.constant(expr.is(1) ? SpvOpConstantTrue : SpvOpConstantFalse, type);
    case DataType::f32:
      return m_.constant(SpvOpConstant, type,
                         {std::bit_cast<uint32_t>(static_cast<float>(expr.scalar().real))});
    case DataType::f64: {
      const auto bits = std::bit_cast<uint64_t>(expr.scalar().real);
      return m_.constant(SpvOpConstant, type,
                         {static_cast<uint32_t>(bits), static_cast<uint32_t>(bits >> 32)});
    }
    default: return m_.word(static_cast<uint32_t>(expr.scalar().integer));
  }
}

Id Expressions::conversion(const Expr& expr) {
  const DataType from = expr.arg(0).type();
  const DataType to = expr.type();
  const Id value = (*this)(expr.arg(0));
  if (!is_float(from) && !is_float(to)) return value;
  SpvOp op = SpvOpFConvert;
  if (!is_float(from)) op = from == DataType::i32 ? SpvOpConvertSToF : SpvOpConvertUToF;
  if (!is_float(to)) op = to == DataType::i32 ? SpvOpConvertFToS : SpvOpConvertFToU;
  return m_.value(expr.op() == Op::bitcast ? SpvOpBitcast : op, m_.scalar_type(to), {value});
}

Id Expressions::on_floats(const Expr& expr) {
  const Id type = m_.scalar_type(expr.type());
  const Expr& first = expr.arg(0);
  const Expr& last = expr.args().back();
  if (expr.op() == Op::eq && first == last) {
    return m_.value(SpvOpLogicalNot, type, {m_.value(SpvOpIsNan, type, {(*this)(first)})});
  }
  if (const GLSLstd450 function = standard_function(expr.op()); function != GLSLstd450Bad) {
    return m_.standard(function, type, {(*this)(first)});
  }
  if (expr.op() == Op::quick_div) {
    // NVIDIA's compiler calls a routine for each division, and has one instruction for this.
    const Id root = m_.standard(GLSLstd450InverseSqrt, type, {(*this)(make(Op::abs, {last}))});
    const Id is_negative = (*this)(lt(bitcast(DataType::i32, last), 0));
    const Id with_sign =
        m_.value(SpvOpSelect, type, {is_negative, m_.value(SpvOpFNegate, type, {root}), root});
    // In this order, since the reciprocal of a huge divisor would be flushed to zero.
    return m_.value(SpvOpFMul, type, {m_.value(SpvOpFMul, type, {(*this)(first), root}), with_sign});
  }
  // A product may be fused into a sum, as on CUDA, but the driver must not reorder anything.
  Id id = 0;
  if (expr.op() == Op::add && (first.op() == Op::mul || last.op() == Op::mul)) {
    const bool last_is_product = last.op() == Op::mul;
    Operands args = (*this)((last_is_product ? last : first).args());
    args.push_back((*this)(last_is_product ? first : last));
    id = m_.standard(GLSLstd450Fma, type, args);
  } else {
    id = m_.value(float_instruction(expr), type, (*this)(expr.args()));
  }
  if (expr.op() >= Op::add && expr.op() <= Op::div) m_.decorate(id, {SpvDecorationNoContraction});
  return id;
}

Id Expressions::on_integers(const Expr& expr) {
  return m_.value(integer_instruction(expr), m_.scalar_type(expr.type()), (*this)(expr.args()));
}

}  // namespace nnpass::codegen::spirv
