"""What DirectML's reference leaves open. The numbers are Microsoft's DLL's, where no comment differs."""

import numpy as np

from descriptions import Op
from oracle import f32, i32, onnx_op, reals, u8, u32


def row(values, dtype=np.float32):
    return np.array(values, dtype).reshape(1, 1, 1, -1)


def window(stride=1, before=0, after=0):
    return {
        "Strides": [1, stride],
        "Dilations": [1, 1],
        "StartPadding": [0, before],
        "EndPadding": [0, after],
    }


def convolutions():
    plus_1000 = Op("ACTIVATION_LINEAR", Alpha=1, Beta=1000)
    for direction, fields, y in [
        ("BACKWARD", window(2, 1, 1), [10.5, 102.5, 20.5, 203.5, 30.5, 300.5]),
        (
            "BACKWARD",
            window(2, 1, 1) | {"OutputPadding": [0, 1]},
            [10.5, 102.5, 20.5, 203.5, 30.5, 300.5, 0.5, 0],
        ),
        ("BACKWARD", window(2, -1, 1), [0.5, 1.5, 10.5, 102.5]),
        ("FORWARD", window(1, 1, 1), [210.5, 321.5]),
        ("FORWARD", window(1, -1, 1), [32.5, 3.5, 0.5]),
        (
            "FORWARD",
            window(1, 1, 1) | {"OutputPadding": [0, 1], "FusedActivation": plus_1000},
            [1210.5, 1321.5, 1032.5, 1003.5, 1000],
        ),
    ]:
        yield Op(
            "CONVOLUTION",
            Input=row([1, 2, 3]),
            Filter=row([1, 10, 100]),
            Bias=row([0.5]),
            Output=row(y),
            Mode="CROSS_CORRELATION",
            Direction=direction,
            GroupCount=1,
            **{"OutputPadding": [0, 0]} | fields,
        )
    yield Op(
        "CONVOLUTION_INTEGER",
        Input=u8(row([2, 3, 4])),
        InputZeroPoint=u8(row([1])),
        Filter=u8(row([1, 10, 100])),
        Output=i32(row([321, 32, 3, 0])),
        GroupCount=1,
        **window(),
    )


def pools():
    common = {"Input": row([-1, -2, -4]), "WindowSize": [1, 2], **window(before=2)}
    yield Op("AVERAGE_POOLING1", Output=row([0, -0.5, -1.5, -3, -2, 0]), IncludePadding=1, **common)
    yield Op("AVERAGE_POOLING1", Output=row([np.nan, -1, -1.5, -3, -4, np.nan]), **common)
    lowest = np.finfo(np.float32).min
    yield Op(
        "MAX_POOLING2",
        Output=row([lowest, -1, -1, -2, -4, lowest]),
        OutputIndices=u32(row([0, 0, 0, 1, 2, 0])),
        **common,
    )
    yield Op(
        "MAX_POOLING2", Output=row([-2, -4]), OutputIndices=u32(row([1, 2])), **common | window(before=-1)
    )
    yield Op("LP_POOLING1", Output=row([0, 1, 3]), P=1, **common)
    # Microsoft's gives -1 and -2.
    yield Op("AVERAGE_POOLING1", Output=row([-7 / 3, -3]), **common | window() | {"WindowSize": [1, 3]})


def negative_padding():
    """With the first two modes, Microsoft's loses the input."""
    x = reals(3, 4)
    for mode, name in [("CONSTANT", "constant"), ("EDGE", "edge"), ("REFLECTION", "reflect")]:
        y = f32(np.pad(x, [(2, 0), (0, 3)], name)[:-1, 1:])
        yield Op("PADDING", Input=x, Output=y, PaddingMode=mode, StartPadding=[2, -1], EndPadding=[-1, 3])


def no_axes():
    x = {"Input": row([-2, 3]), "Axes": []}
    yield Op("REDUCE", Output=row([4, 9]), Function="SUM_SQUARE", **x)
    yield Op("ARGMAX", Output=u32(row([0, 0])), **x)
    yield Op("ACTIVATION_SOFTMAX1", Output=row([1, 1]), **x)
    yield Op("MEAN_VARIANCE_NORMALIZATION1", Output=row([0, 0]), **x)


def norms():
    x = row([3, 4])
    for p, norm in [(1, 7), (2, 5)]:
        yield Op("LP_NORMALIZATION", Input=x, Output=x / (norm**2 + 2) ** 0.5, Axis=3, P=p, Epsilon=2)


def antialiasing():
    """The results are the weights of each input pixel."""
    for scale, weights in [
        (2 / 7, f32([[5, 3, 7, 1, 0, 0, 0], [0, 0, 0, 1, 7, 3, 5]]) / 16),
        (0.3, f32([[15, 14, 14, 14, 7, 0, 0, 0, 0], [0, 0, 0, 0, 7, 14, 14, 14, 15]]) / 64),
        (0.6, f32([[2, 1, 0, 0, 0], [0, 0, 3, 0, 0]]) / 3),
    ]:
        yield Op(
            "RESAMPLE3",
            Input=f32(np.eye(weights.shape[1])[None, :, None]),
            Output=f32(weights.T[None, :, None]),
            InterpolationMode="LINEAR",
            Scales=[1, 1, 1, scale],
            InputPixelOffsets=[0, 0, 0, 0.5],
            OutputPixelOffsets=[0, 0, 0, -0.5],
            Antialiased=1,
        )


def regions():
    common = {"SpatialScaleX": 1, "SpatialScaleY": 1, "MinimumSamplesPerOutput": 1, "BatchIndices": u32([0])}
    common |= {"ReductionFunction": "AVERAGE", "InterpolationMode": "LINEAR"}
    for (start, end), to_corners, limit, y in [
        ((-1, 4.5), 0, 1, [-7, 1, 1, 5.5, 10, 55, 100, 550, 1000, 1000, -7]),
        ((-0.5, 3.5), 1, 1, [-7, 1, 5.5, 10, 55, 100, 550, 1000, -7]),
        ((0, 2), 1, 1, [10]),
        # Of a hundred samples, four are inside.
        ((-50, 50), 0, 2**32 - 1, [(1111 - 7 * 96) / 100]),
        ((70, -30), 0, 2**32 - 1, [(1111 - 7 * 96) / 100]),
    ]:
        yield Op(
            "ROI_ALIGN1",
            Input=row([1, 10, 100, 1000]),
            ROI=f32([[start, 0, end, 0]]),
            Output=row(y),
            OutOfBoundsInputValue=-7,
            MaximumSamplesPerOutput=limit,
            AlignRegionsToCorners=to_corners,
            **common,
        )
    # ONNX Runtime's result, for a region that is many times the picture's size.
    x, box = reals(1, 2, 4, 5), f32([[-20.3, -9.1, 31.9, 40.2]])
    y = onnx_op("RoiAlign", x, box, np.int64([0]), output_height=2, output_width=2)
    yield Op("ROI_ALIGN", Input=x, ROI=box, Output=y, MaximumSamplesPerOutput=2**32 - 1, **common)
    yield Op(
        "ROI_POOLING",
        Input=f32(np.arange(1, 17).reshape(1, 1, 4, 4)),
        ROI=row([0, 0.5, 0.5, 1.5, 2.5]),
        Output=row([10, 11]),
        SpatialScale=1,
        PooledSize=(2, 1),
    )


CASES = [*convolutions(), *pools(), *negative_padding(), *no_axes(), *norms(), *antialiasing(), *regions()]
