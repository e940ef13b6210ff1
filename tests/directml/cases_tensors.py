"""Operators that move, pick, make and reduce elements. Many literals are from DirectML's reference."""

import numpy as np

from descriptions import Op
from oracle import f32, i32, integers, onnx_op, reals, softmax, u32

x = reals(2, 3, 4)


def movement():
    parts = [f32(part) for part in np.split(x, [1, 3], 2)]
    yield Op("JOIN", InputTensors=parts, Output=x, Axis=2)
    yield Op("SPLIT", Input=x, OutputTensors=parts, Axis=2)
    yield Op(
        "SLICE", Input=x, Output=f32(x[1:, ::2, 1:3]), Offsets=[1, 0, 1], Sizes=[1, 2, 2], Strides=[1, 2, 1]
    )
    window = {
        "InputWindowOffsets": [0, 0, 1],
        "InputWindowSizes": [2, 3, 3],
        "InputWindowStrides": [1, -2, -1],
    }
    yield Op("SLICE1", Input=x, Output=f32(x[:, ::-2, 3:1:-1]), **window)
    pads = {"StartPadding": [1, 5], "EndPadding": [0, 2]}
    for mode, name in [
        ("EDGE", "edge"),
        ("REFLECTION", "reflect"),
        ("SYMMETRIC", "symmetric"),
        ("WRAP", "wrap"),
    ]:
        yield Op("PADDING", Input=x[0], Output=np.pad(x[0], [(1, 0), (5, 2)], name), PaddingMode=mode, **pads)
    padded = np.pad(x[0], [(1, 0), (5, 2)], constant_values=9)
    yield Op("PADDING", Input=x[0], Output=padded, PaddingValue=9, **pads)
    yield Op(
        "PADDING1",
        Input=np.float16(x[0]),
        Output=np.float16(padded),
        PaddingValueDataType="FLOAT16",
        PaddingValue=np.float16(9),
        **pads,
    )
    yield Op("TILE", Input=x, Output=np.tile(x, [1, 2, 3]), Repeats=[1, 2, 3])
    deep = reals(1, 8, 2, 3)
    for suffix, mode, order in [("", "DCR", {}), ("1", "CRD", {"Order": "COLUMN_ROW_DEPTH"})]:
        wide = onnx_op("DepthToSpace", deep, blocksize=2, mode=mode)
        yield Op("DEPTH_TO_SPACE" + suffix, Input=deep, Output=wide, BlockSize=2, **order)
        yield Op("SPACE_TO_DEPTH" + suffix, Input=wide, Output=deep, BlockSize=2, **order)


def indexing():
    rows = f32([[1, 2], [3, 4], [5, 6]])
    yield Op(
        "GATHER",
        Input=rows,
        Indices=u32([[1, 0]]),
        Output=f32([[2, 1], [4, 3], [6, 5]]),
        Axis=1,
        IndexDimensions=2,
    )
    picks = np.int64([[[0, -1], [1, 2]]])
    yield Op("GATHER", Input=rows[None], Indices=picks, Output=rows[picks[0]], Axis=1, IndexDimensions=2)
    along = integers(np.int32, 2, 2, 4, low=-3, high=3)
    yield Op("GATHER_ELEMENTS", Input=x, Indices=along, Output=np.take_along_axis(x, along, 1), Axis=1)
    places = i32([[[[1, 2], [0, -1]]]])
    ranks = {"InputDimensionCount": 3, "IndicesDimensionCount": 2}
    yield Op("GATHER_ND", Input=x[None], Indices=places, Output=x[[1, 0], [2, -1]][None, None], **ranks)
    yield Op(
        "GATHER_ND1",
        Input=x,
        Indices=u32([[[2], [0]]]),
        Output=x[[0, 1], [2, 0]][None],
        BatchDimensionCount=1,
        **ranks,
    )
    updates, changed = reals(2, 4), x.copy()
    changed[[1, 0], [2, -1]] = updates
    yield Op(
        "SCATTER_ND",
        Input=x[None],
        Indices=places,
        Updates=updates[None, None],
        Output=changed[None],
        **ranks,
    )
    yield Op(
        "SCATTER",
        Input=f32([0, 1, 2, 3, 4]),
        Indices=u32([3, 1, 3, 0]),
        Updates=f32([5, 6, 7, 8]),
        Output=f32([8, 6, 2, 7, 4]),
    )
    yield Op(
        "MAX_UNPOOLING",
        Input=f32([[[[5, 6]], [[7, 8]]]]),
        Indices=u32([[[[1, 2]], [[4, 7]]]]),
        Output=f32([[[[0, 5, 6, 0]], [[7, 0, 0, 8]]]]),
    )
    hot = f32([[4, 2, 4, 4], [4, 4, 4, 4], [4, 4, 4, 2]])
    yield Op("ONE_HOT", Indices=i32([[-3], [100], [3]]), Values=f32([[4], [2], [9]]), Output=hot, Axis=1)
    yield Op(
        "REVERSE_SUBSEQUENCES",
        Input=f32([[1, 2, 3, 4], [5, 6, 7, 8]]),
        SequenceLengths=u32([[2], [9]]),
        Output=f32([[2, 1, 3, 4], [8, 7, 6, 5]]),
        Axis=1,
    )
    yield Op(
        "REVERSE_SUBSEQUENCES", Input=x[0, :1], SequenceLengths=u32([[4]]), Output=f32(x[0, :1, ::-1]), Axis=1
    )
    tied = f32([[1, 7, 3, 7], [4, 2, 2, 9]])
    yield Op(
        "TOP_K", Input=tied, OutputValue=f32([[7, 7], [9, 4]]), OutputIndex=u32([[1, 3], [3, 0]]), Axis=1, K=2
    )
    yield Op(
        "TOP_K1",
        Input=tied,
        OutputValue=f32([[1], [2]]),
        OutputIndex=np.uint64([[0], [1]]),
        Axis=1,
        K=1,
        AxisDirection="INCREASING",
    )
    found = u32([[0, 0, 0], [0, 0, 3], [0, 1, 1], [0, 1, 3]] + [[0, 0, 0]] * 4)
    yield Op(
        "NONZERO_COORDINATES",
        Input=f32([[[[1, 0, 0, 2], [-0.0, 3.5, 0, -5.2]]]]),
        OutputCount=u32([[[[4]]]]),
        OutputCoordinates=found[None, None],
    )


def generators():
    yield Op(
        "FILL_VALUE_CONSTANT", Output=np.full((2, 3), -5, np.int8), ValueDataType="INT8", Value=np.int8(-5)
    )
    steps = {"ValueDataType": "FLOAT32", "ValueStart": np.float32(3), "ValueDelta": np.float32(-0.5)}
    yield Op("FILL_VALUE_SEQUENCE", Output=f32([[3, 2.5], [2, 1.5]]), **steps)
    yield Op("DIAGONAL_MATRIX", Output=f32([2.5 * np.eye(3, 4, -1)] * 2), Offset=-1, Value=2.5)
    zero = {"Input": x, "ValueDataType": "FLOAT32", "Value": np.float32(0)}
    yield Op("DIAGONAL_MATRIX1", Output=np.triu(x, 1), DiagonalFillBegin=-(2**31), DiagonalFillEnd=1, **zero)
    yield Op("DIAGONAL_MATRIX1", Output=f32(x * np.eye(3, 4)), DiagonalFillBegin=1, DiagonalFillEnd=0, **zero)
    # Random123's known answer for Philox 4x32-10 with all bits set. The counter then wraps.
    ones = [0xFFFFFFFF]
    bits = u32([0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD])
    yield Op("RANDOM_GENERATOR", InputState=u32(ones * 6), Output=bits, OutputState=u32([0] * 4 + ones * 2))


def reductions():
    positive = abs(x) + 0.1
    for name, function in {
        "AVERAGE": np.mean,
        "L1": lambda v, axes: np.sum(abs(v), axes),
        "L2": lambda v, axes: np.sqrt(np.sum(v * v, axes)),
        "LOG_SUM": lambda v, axes: np.log(np.sum(v, axes)),
        "LOG_SUM_EXP": lambda v, axes: np.log(np.sum(np.exp(v), axes)),
        "MAX": np.max,
        "MIN": np.min,
        "MULTIPLY": np.prod,
        "SUM": np.sum,
        "SUM_SQUARE": lambda v, axes: np.sum(v * v, axes),
    }.items():
        given = positive if name == "LOG_SUM" else x
        yield Op(
            "REDUCE", Input=given, Output=function(given, (0, 2)).reshape(1, 3, 1), Function=name, Axes=[2, 0]
        )
    yield Op("REDUCE", Input=x, Output=u32(x.argmin(1, keepdims=True)), Function="ARGMIN", Axes=[1])
    tied = f32([[1, 3, 1], [3, 0, 0]])
    yield Op("ARGMAX", Input=tied, Output=np.int64([[1]]), Axes=[0, 1], AxisDirection="INCREASING")
    yield Op("ARGMIN", Input=tied, Output=u32([[2], [2]]), Axes=[1], AxisDirection="DECREASING")
    for suffix, given, axes, fields in [("", x[:1], 2, {}), ("1", x, (0, 2), {"Axes": [0, 2]})]:
        yield Op("ACTIVATION_SOFTMAX" + suffix, Input=given, Output=softmax(given, axes), **fields)
        yield Op(
            "ACTIVATION_LOG_SOFTMAX" + suffix, Input=given, Output=np.log(softmax(given, axes)), **fields
        )
        yield Op(
            "ACTIVATION_HARDMAX" + suffix,
            Input=given,
            Output=f32(given == given.max(axes, keepdims=True)),
            **fields,
        )
    yield Op("CUMULATIVE_SUMMATION", Input=x, Output=np.cumsum(x, 1), Axis=1)
    yield Op(
        "CUMULATIVE_PRODUCT",
        Input=f32([2, 1, 3, 5]),
        Output=f32([15, 15, 5, 1]),
        AxisDirection="DECREASING",
        HasExclusiveProduct=1,
    )


def normalizations():
    picture = reals(2, 3, 2, 2)
    mean, variance, scale, bias = reals(4, 1, 3, 1, 1, low=0.5)
    affine = {"Input": picture, "Scale": scale, "Bias": bias, "Epsilon": 0.01}
    normal = (picture - mean) / np.sqrt(variance + 0.01) * scale + bias
    yield Op(
        "BATCH_NORMALIZATION",
        Mean=mean,
        Variance=variance,
        Output=np.tanh(normal),
        FusedActivation=Op("ACTIVATION_TANH"),
        **affine,
    )
    centred = picture - picture.mean((1, 2, 3), keepdims=True)
    normal = centred / np.sqrt(picture.var((1, 2, 3), keepdims=True) + 0.01) * scale + bias
    yield Op("MEAN_VARIANCE_NORMALIZATION", Output=normal, CrossChannel=1, NormalizeVariance=1, **affine)
    yield Op(
        "MEAN_VARIANCE_NORMALIZATION1",
        Input=picture,
        Output=picture - picture.mean((0, 3), keepdims=True),
        Axes=[0, 3],
    )
    rms = picture / np.sqrt((picture**2).mean(1, keepdims=True) + 0.01) * scale + bias
    yield Op("MEAN_VARIANCE_NORMALIZATION2", Output=rms, Axes=[1], UseVariance=1, **affine)
    local = {"Input": picture, "LocalSize": 3, "Alpha": 0.5, "Beta": 0.75, "Bias": 2}
    yield Op(
        "LOCAL_RESPONSE_NORMALIZATION",
        Output=onnx_op("LRN", picture, size=3, alpha=0.5, beta=0.75, bias=2.0),
        CrossChannel=1,
        **local,
    )
    yield Op(
        "LOCAL_RESPONSE_NORMALIZATION",
        Output=picture / (2 + 0.5 / 3 * (picture**2).sum((2, 3), keepdims=True)) ** 0.75,
        **local,
    )
    yield Op(
        "LP_NORMALIZATION",
        Input=x,
        Output=x / np.linalg.norm(x, axis=1, keepdims=True),
        Axis=1,
        P=2,
        Epsilon=1e-9,
    )
    yield Op(
        "VALUE_SCALE_2D",
        Input=picture,
        Output=picture * 2 + f32([1, 2, 3])[:, None, None],
        Scale=2,
        Bias=[1, 2, 3],
    )


CASES = [*movement(), *indexing(), *generators(), *reductions(), *normalizations()]
