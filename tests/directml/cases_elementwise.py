"""Expected values are DirectML's documented formulas, in NumPy."""

import math

import numpy as np

from descriptions import Op, Tensor
from oracle import f32, i32, integers, reals, u8, u32

x, y = reals(2, 3), reals(2, 3)
unit, positive = reals(2, 3, low=-0.9, high=0.9), reals(2, 3, low=1.1, high=3)
erf = np.vectorize(math.erf)


def sigmoid(v):
    return 1 / (1 + np.exp(-v))


def unary(name, given, expected, **fields):
    return Op(name, Input=given, Output=np.array(expected, given.dtype), **fields)


def each(name, given, expected, **fields):
    return unary("ELEMENT_WISE_" + name, given, expected, **fields)


def pair(name, a, b, expected, **fields):
    return Op("ELEMENT_WISE_" + name, A=a, B=b, Output=expected, **fields)


def functions():
    for name, function, given in [
        *[("IDENTITY", np.array, x), ("ABS", np.abs, x), ("CEIL", np.ceil, x), ("FLOOR", np.floor, x)],
        *[("EXP", np.exp, x), ("LOG", np.log, positive), ("SQRT", np.sqrt, positive), ("ERF", erf, x)],
        *[("SIN", np.sin, x), ("COS", np.cos, x), ("TAN", np.tan, unit), ("RECIP", np.reciprocal, positive)],
        *[("ASIN", np.arcsin, unit), ("ACOS", np.arccos, unit), ("ATAN", np.arctan, x)],
        *[("SINH", np.sinh, x), ("COSH", np.cosh, x), ("TANH", np.tanh, x)],
        *[("ASINH", np.arcsinh, x), ("ACOSH", np.arccosh, positive), ("ATANH", np.arctanh, unit)],
    ]:
        yield each(name, given, function(given * 0.9 + 0.05), ScaleBias=(0.9, 0.05))
    yield each("NEGATE", i32([3, -4, 0]), [-3, 4, 0])
    yield each("SIGN", f32([-2, 0, 3]), [-1, 0, 1])
    yield each("CLIP", x, np.clip(2 * x + 1, -1, 1.5), ScaleBias=(2, 1), Min=-1, Max=1.5)
    big = np.array([-(2**60), 5, 2**60], np.int64)
    yield each(
        "CLIP1", big, [-7, 5, 2**55 + 1], MinMaxDataType="INT64", Min=np.int64(-7), Max=np.int64(2**55 + 1)
    )
    yield each("THRESHOLD", x, np.maximum(x, 0.5), Min=0.5)
    yield each("CONSTANT_POW", positive, positive**1.5, Exponent=1.5)
    yield Op("ELEMENT_WISE_POW", Input=x, Exponent=i32([[2, 3, 0]] * 2), Output=f32(x ** [2, 3, 0]))
    halves = f32([-2.5, -1.7, 0.49999997, 0.5, 1.5, 2.5])
    yield each("ROUND", halves, [-2, -2, 0, 0, 2, 2], RoundingMode="NEAREST_EVEN")
    yield each("ROUND", halves, [-2, -1, 0, 0, 1, 2], RoundingMode="ZERO")
    yield each("ROUND", halves, [-3, -2, 0, 1, 2, 3], RoundingMode="INFINITY")
    yield Op("CAST", Input=f32([-1.7, 2.9, 100]), Output=np.int8([-1, 2, 100]))
    yield Op("CAST", Input=Tensor(np.int8([-8, 7, -1]), four_bit=True), Output=np.float16([-8, 7, -1]))


def arithmetic():
    row = np.broadcast_to(y[0], x.shape)
    yield pair("ADD", x, row, f32(x + row))
    yield pair("ADD1", x, y, np.maximum(x + y, 0), FusedActivation=Op("ACTIVATION_RELU"))
    yield pair("SUBTRACT", np.float16(x), np.float16(y), np.float16(x) - np.float16(y))
    yield pair("MULTIPLY", x, np.asfortranarray(y), np.asfortranarray(x * y))
    yield pair("DIVIDE", i32([7, -7, 9]), i32([2, 2, -4]), i32([3, -3, -2]))
    yield pair("MAX", x, y, np.maximum(x, y))
    yield pair("MIN", x, y, np.minimum(x, y))
    yield pair("MEAN", x, y, (x + y) / 2)
    yield pair("DIFFERENCE_SQUARE", x, y, (x - y) ** 2)
    yield pair("MODULUS_TRUNCATE", i32([7, -7, 7]), i32([3, 3, -3]), i32([1, -1, 1]))
    yield pair("MODULUS_FLOOR", f32([7, -7, 7.5]), f32([3, 3, -3]), f32([1, 2, -1.5]))
    up, across = f32([1, 1, -1, -2, 0, 0, 3, np.inf]), f32([2, -2, -3, 1, 0, -1, 0, np.inf])
    yield pair("ATAN_YX", up, across, np.arctan2(up, across))
    yield Op("ELEMENT_WISE_IF", Condition=u8([0, 1, 7]), A=x[0], B=y[0], Output=f32([y[0, 0], *x[0, 1:]]))


def logic():
    a, b = u8([0, 0, 2, 3]), u8([0, 5, 0, 4])
    yield pair("LOGICAL_AND", a, b, u8([0, 0, 0, 1]))
    yield pair("LOGICAL_OR", u32(a), u32(b), u32([0, 1, 1, 1]))
    yield pair("LOGICAL_XOR", a, b, u8([0, 1, 1, 0]))
    yield each("LOGICAL_NOT", a, [1, 1, 0, 0])
    a, b = f32([1, 2, 3, np.nan]), f32([2, 2, 2, 2])
    yield pair("LOGICAL_EQUALS", a, b, u8(a == b))
    yield pair("LOGICAL_GREATER_THAN", a, b, u32(a > b))
    yield pair("LOGICAL_GREATER_THAN_OR_EQUAL", a, b, u8(a >= b))
    yield pair("LOGICAL_LESS_THAN", a, b, u8(a < b))
    yield pair("LOGICAL_LESS_THAN_OR_EQUAL", a, b, u8(a <= b))
    odd = f32([np.nan, np.inf, -np.inf, 1])
    yield Op("ELEMENT_WISE_IS_NAN", Input=odd, Output=u8([1, 0, 0, 0]))
    for mode, expected in [("EITHER", [0, 1, 1, 0]), ("POSITIVE", [0, 1, 0, 0]), ("NEGATIVE", [0, 0, 1, 0])]:
        yield Op("ELEMENT_WISE_IS_INFINITY", Input=odd, Output=u8(expected), InfinityMode=mode)


def bits():
    a, b = integers(np.uint32, 2, 5)
    yield pair("BIT_AND", a, b, a & b)
    yield pair("BIT_OR", np.int16(a), np.int16(b), np.int16(a | b))
    halves = np.float16([1.5, -6e-8, 65504, np.inf])
    yield pair("BIT_XOR", halves, np.float16([-0.0] * 4), -halves)
    yield each("BIT_NOT", a, ~a)
    yield pair("BIT_SHIFT_LEFT", a, b % 32, a << b % 32)
    yield pair("BIT_SHIFT_RIGHT", a, b % 32, a >> b % 32)
    yield Op("ELEMENT_WISE_BIT_COUNT", Input=np.int64([0, -1, 2**40 + 5]), Output=u8([0, 64, 3]))


def activations():
    elu = np.where(x > 0, x, 0.7 * np.expm1(x))
    hard = np.clip(0.4 * x + 0.3, 0, 1)
    both = {"Alpha": 0.4, "Beta": 0.3}
    for name, expected, fields in [
        ("IDENTITY", x, {}),
        ("LINEAR", 0.4 * x + 0.3, both),
        ("RELU", np.maximum(x, 0), {}),
        ("LEAKY_RELU", np.where(x > 0, x, 0.7 * x), {"Alpha": 0.7}),
        ("PARAMETERIZED_RELU", np.where(x > 0, x, y * x), {"Slope": y}),
        ("THRESHOLDED_RELU", np.where(x > 0.7, x, 0), {"Alpha": 0.7}),
        ("ELU", elu, {"Alpha": 0.7}),
        ("SCALED_ELU", 1.3 * elu, {"Alpha": 0.7, "Gamma": 1.3}),
        ("CELU", np.maximum(x, 0) + np.minimum(0.7 * np.expm1(x / 0.7), 0), {"Alpha": 0.7}),
        ("GELU", x / 2 * (1 + erf(x / math.sqrt(2))), {}),
        ("SIGMOID", sigmoid(x), {}),
        ("HARD_SIGMOID", hard, both),
        ("SWISH", x * sigmoid(1.7 * x), {"SigmoidInputScale": 1.7}),
        ("HARD_SWISH", x * hard, both),
        ("TANH", np.tanh(x), {}),
        ("SCALED_TANH", 0.4 * np.tanh(0.3 * x), both),
        ("SOFTPLUS", np.log1p(np.exp(2 * x)) / 2, {"Steepness": 2}),
        ("PARAMETRIC_SOFTPLUS", 0.4 * np.log1p(np.exp(0.3 * x)), both),
        ("SOFTSIGN", x / (1 + abs(x)), {}),
        ("SHRINK", np.where(abs(x) > 0.9, x - 0.2 * np.sign(x), 0), {"Bias": 0.2, "Threshold": 0.9}),
    ]:
        yield unary("ACTIVATION_" + name, x, expected, **fields)


CASES = [*functions(), *arithmetic(), *logic(), *bits(), *activations()]
