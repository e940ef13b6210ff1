"""Small models of kinds that runtimes get wrong, each with its right answer."""

from dataclasses import dataclass, field

import numpy as np
import pytest

import library
from graphs import ints, model_of, node


@dataclass
class Case:
    name: str
    nodes: list
    inputs: dict
    expected: dict
    constants: dict = field(default_factory=dict)
    opset: int = 20


def array(values, *shape, dtype=np.float32):
    result = np.array(values, dtype)
    return result.reshape(shape) if shape else result


# fmt: off
def from_other_runtimes():
    halves = np.tile(array([1, -1], dtype=np.float16), 128)[None]
    many = np.arange(65536 * 16, dtype=np.float32).reshape(65536, 16) % 7
    huge = (np.arange(20_000_003) % 100).astype(np.uint8)
    one_pixel_border = ints(0, 0, 1, 1, 0, 0, 1, 1)
    return [
        Case("bilinear resize samples at half pixels",
             [node("Resize", "x,,scales", mode="linear")],
             {"x": array([0, 1], 1, 1, 1, 2)}, {"y": array([0, .25, .75, 1], 1, 1, 1, 4)},
             {"scales": array([1, 1, 1, 2])}),
        Case("resize to a size is not one pixel short",
             [node("Resize", "x,,,sizes")],
             {"x": np.ones((1, 1, 86, 86), np.float32)}, {"y": np.ones((1, 1, 256, 256), np.float32)},
             {"sizes": ints(1, 1, 256, 256)}),
        *(Case(f"grid sample interpolates as '{mode}' in opset {opset}",
               [node("GridSample", "x,grid", mode=mode)],
               {"x": array([0, 10], 1, 1, 1, 2), "grid": array([0, 0], 1, 1, 1, 2)},
               {"y": array(5, 1, 1, 1, 1)}, opset=opset)
          for mode, opset in [("bilinear", 18), ("linear", 20)]),
        Case("depthwise convolution with a bias",
             [node("Conv", "x,w,b", group=4)],
             {"x": np.ones((1, 4, 2, 2), np.float32)}, {"y": array([14, 28, 42, 56], 1, 4, 1, 1)},
             {"w": array(np.repeat([1, 2, 3, 4], 4), 4, 1, 2, 2), "b": array([10, 20, 30, 40])}),
        Case("transposed convolution honours auto_pad",
             [node("ConvTranspose", "x,w", auto_pad="SAME_UPPER")],
             {"x": array(range(2, 6), 1, 1, 2, 2)}, {"y": array([49, 63, 91, 105], 1, 1, 2, 2)},
             {"w": array(range(2, 11), 1, 1, 3, 3)}),
        Case("the last ceil_mode window divides by what it covers",
             [node("AveragePool", "x", kernel_shape=[7], strides=[3], pads=[3, 3],
                   ceil_mode=1, count_include_pad=1)],
             {"x": np.ones((1, 1, 9), np.float32)}, {"y": array([4 / 7, 1, 6 / 7, 3 / 6], 1, 1, 4)}),
        Case("ceil_mode adds no window that is all padding",
             [node("MaxPool", "x", kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1)],
             {"x": array([1, 2, 3], 1, 1, 3)}, {"y": array([1, 3], 1, 1, 2)}, opset=22),
        Case("explicit padding counts in an average",
             [node("Pad", "x,pads", "p"), node("AveragePool", "p", kernel_shape=[2, 2], strides=[2, 2])],
             {"x": np.ones((1, 1, 2, 2), np.float32)}, {"y": np.full((1, 1, 2, 2), .25, np.float32)},
             {"pads": one_pixel_border}),
        Case("a fused intermediate is also an output",
             [node("Conv", "x,w", "c"), node("Relu", "c")],
             {"x": array([-1, 2], 1, 1, 1, 2)},
             {"c": array([-1, 2], 1, 1, 1, 2), "y": array([0, 2], 1, 1, 1, 2)},
             {"w": array(1, 1, 1, 1, 1)}),
        Case("a reversing slice ends at the smallest integer",
             [node("Slice", "x,starts,ends,axes,steps")],
             {"x": array([1, 2, 3, 4])}, {"y": array([4, 3, 2, 1])},
             {"starts": ints(-1), "ends": ints(-2**63), "axes": ints(0), "steps": ints(-1)}),
        Case("concat with an empty input",
             [node("Concat", "a,b", axis=0)], {"a": array([]), "b": array([1, 2])}, {"y": array([1, 2])}),
        Case("matrix product of rank 5",
             [node("MatMul", "a,b")],
             {"a": np.ones((2, 1, 2, 3, 4), np.float32), "b": np.ones((1, 2, 2, 4, 5), np.float32)},
             {"y": np.full((2, 2, 2, 3, 5), 4, np.float32)}),
        Case("float16 layer norm with a variance past 65504",
             [node("LayerNormalization", "x,scale")], {"x": halves * 500}, {"y": halves},
             {"scale": np.ones(256, np.float16)}),
        Case("tanh GELU far from zero",
             [node("Gelu", "x", approximate="tanh")], {"x": array([21, -13, 100])},
             {"y": array([21, 0, 100])}),
        Case("the maximum of negative numbers",
             [node("ReduceMax", "x", keepdims=0)], {"x": array([-3, -1, -2])}, {"y": array(-1)}),
        Case("integer remainder does not pass through float",
             [node("Mod", "a,b")],
             {"a": array([18542495, 2**31 - 1], dtype=np.int32), "b": array([32], dtype=np.int32)},
             {"y": array([31, 31], dtype=np.int32)}),
        Case("a batch past 65535",
             [node("BatchNormalization", "x,one,one,one,one", epsilon=0.0)], {"x": many}, {"y": many},
             {"one": np.ones(16, np.float32)}),
        Case("more workgroups than one dispatch dimension holds, on bytes",
             [node("Add", "x,one")], {"x": huge}, {"y": huge + 1}, {"one": array(1, dtype=np.uint8)}),
    ]


def of_the_same_kinds():
    nan, inf, f16 = np.nan, np.inf, np.float16
    long = np.ones((2, 70_001), f16)
    rank_8 = np.arange(256, dtype=np.int16).reshape([2] * 8)
    return [
        Case("an input is also an output",
             [node("Neg", "x")], {"x": array([1, 2])}, {"x": array([1, 2]), "y": array([-1, -2])}),
        Case("a constant is an output, and an input is unused",
             [node("Identity", "c")], {"x": array([1])}, {"c": ints(3, 4), "y": ints(3, 4)},
             {"c": ints(3, 4)}),
        Case("two outputs are equal",
             [node("Relu", "x", "a"), node("Relu", "x")], {"x": array([-1, 2])},
             {"a": array([0, 2]), "y": array([0, 2])}),
        Case("max pooling does not see its padding",
             [node("MaxPool", "x", kernel_shape=[3], pads=[1, 1])],
             {"x": array([-3, -2, -5], 1, 1, 3, dtype=np.int8)},
             {"y": array([-2] * 3, 1, 1, 3, dtype=np.int8)}),
        Case("max pooling sees explicit padding",
             [node("Pad", "x,pads", "p"), node("MaxPool", "p", kernel_shape=[2], strides=[2])],
             {"x": array([-3, -2], 1, 1, 2)}, {"y": array([0, 0], 1, 1, 2)},
             {"pads": ints(0, 0, 1, 0, 0, 1)}),
        Case("a shift before a padded convolution does not reach the padding",
             [node("Add", "x,one", "a"), node("Conv", "a,w", pads=[1, 1])],
             {"x": array([1, 2], 1, 1, 2)}, {"y": array([5, 5], 1, 1, 2)},
             {"one": array(1), "w": array([1, 1, 1], 1, 1, 3)}),
        Case("padding with ones is not a convolution's own",
             [node("Pad", "x,pads,one", "p"), node("Conv", "p,w")],
             {"x": array([2], 1, 1, 1)}, {"y": array([4], 1, 1, 1)},
             {"pads": ints(0, 0, 1, 0, 0, 1), "one": array(1), "w": array([1, 1, 1], 1, 1, 3)}),
        Case("SAME_LOWER pads at the front",
             [node("Conv", "x,w", auto_pad="SAME_LOWER")],
             {"x": array([1, 2, 3], 1, 1, 3)}, {"y": array([10, 21, 32], 1, 1, 3)},
             {"w": array([1, 10], 1, 1, 2)}),
        Case("softmax flattens before opset 13",
             [node("Softmax", "x", axis=1)], {"x": np.zeros((1, 2, 2), np.float32)},
             {"y": np.full((1, 2, 2), .25, np.float32)}, opset=11),
        Case("softmax of large and masked scores",
             [node("Softmax", "x")], {"x": array([1e4, 1e4, -inf])}, {"y": array([.5, .5, 0])}),
        Case("sigmoid, tanh and softplus far from zero",
             [node("Sigmoid", "x", "s"), node("Tanh", "x", "t"), node("Softplus", "x")],
             {"x": array([-200, 200])}, {"s": array([0, 1]), "t": array([-1, 1]), "y": array([0, 200])}),
        Case("a negative base to a whole power",
             [node("Pow", "a,b")], {"a": array([-2, -2, 0, -2]), "b": array([3, 4, 0, .5])},
             {"y": array([-8, 16, 1, nan])}),
        Case("rounding takes ties to even",
             [node("Round", "x")], {"x": array([.5, 1.5, 2.5, -2.5, 8388609])},
             {"y": array([0, 2, 2, -2, 8388609])}),
        Case("NaN passes through Max and Relu",
             [node("Max", "a,b", "m"), node("Relu", "a")], {"a": array([nan, 1]), "b": array([1, nan])},
             {"m": array([nan, nan]), "y": array([nan, 1])}),
        Case("a cast to float16 and back rounds",
             [node("Cast", "x", "h", to=10), node("Cast", "h", to=1)], {"x": array([2049, 1e5])},
             {"y": array([2048, inf])}),
        Case("int64 is exact past 2^53",
             [node("Add", "a,b", "s"), node("Div", "s,b")], {"a": ints(2**62 + 1, -7), "b": ints(1, 2)},
             {"s": ints(2**62 + 2, -5), "y": ints(2**62 + 2, -2)}),
        Case("uint64 compares without a sign",
             [node("Less", "a,b")],
             {"a": array([2**63, 1], dtype=np.uint64), "b": array([2], dtype=np.uint64)},
             {"y": np.array([False, True])}),
        Case("bytes wrap between fused operators",
             [node("Add", "x,x", "s"), node("Div", "s,two")], {"x": array([200, 3, 129], dtype=np.uint8)},
             {"y": array([72, 3, 1], dtype=np.uint8)}, {"two": array(2, dtype=np.uint8)}),
        Case("an integer product is exact past 2^24",
             [node("MatMulInteger", "a,b")],
             {"a": np.full((1, 1001), 255, np.uint8), "b": np.full((1001, 1), 255, np.uint8)},
             {"y": array(255 * 255 * 1001, 1, 1, dtype=np.int32)}),
        Case("a float16 mean of more than 65504 ones",
             [node("ReduceMean", "x,axes")], {"x": long}, {"y": np.ones((2, 1), f16)}, {"axes": ints(1)}),
        Case("layer norm far from zero",
             [node("LayerNormalization", "x,scale", epsilon=0.0)], {"x": array([9999, 10001])},
             {"y": array([-1, 1])}, {"scale": array([1, 1])}),
        Case("arg-max takes the first of many ties",
             [node("ArgMax", "x", axis=1, keepdims=0)], {"x": long}, {"y": ints(0, 0)}),
        Case("a product over no depth, and a sum over nothing",
             [node("MatMul", "a,b"), node("ReduceSum", "a", "s", keepdims=0)],
             {"a": array([], 2, 0), "b": array([], 0, 3)},
             {"y": np.zeros((2, 3), np.float32), "s": array(0)}),
        Case("a convolution of an empty batch",
             [node("Conv", "x,w")], {"x": array([], 0, 1, 3, 3)}, {"y": array([], 0, 1, 3, 3)},
             {"w": array(1, 1, 1, 1, 1)}),
        Case("a transpose of rank 8",
             [node("Transpose", "x")], {"x": rank_8}, {"y": rank_8.T}),
        Case("the last of many updates to one place wins",
             [node("ScatterElements", "x,at,new")],
             {"x": array([0, 0]), "at": np.full(100, -1), "new": array(range(100))}, {"y": array([0, 99])}),
        Case("a concat of more parts than a kernel can bind",
             [node("Concat", ",".join(f"x{i}" for i in range(70)), axis=0)],
             {f"x{i}": array([i], dtype=np.uint8) for i in range(70)}, {"y": np.arange(70, dtype=np.uint8)}),
    ]
# fmt: on


def check_trap(case, device, options):
    model = model_of(case.nodes, case.inputs, case.expected, case.constants, case.opset)
    outputs = library.run(model, case.inputs, device, options)
    for name, want in case.expected.items():
        if want.dtype.kind == "f":
            tolerance = 4e-3 if want.dtype == np.float16 else 1e-4
            np.testing.assert_allclose(outputs[name], want, tolerance, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(outputs[name], want, strict=True)


@pytest.mark.parametrize("options", ["", "without=all"])
@pytest.mark.parametrize("case", from_other_runtimes() + of_the_same_kinds(), ids=lambda case: case.name)
def test_trap(case, device, options):
    check_trap(case, device, options)
