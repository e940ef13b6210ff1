"""Expected values are ONNX Runtime's on the CPU, or else the documented formulas in NumPy."""

import numpy as np

from descriptions import Op, Tensor
from oracle import f32, i32, integers, onnx_op, reals, softmax, u8, u32

x = reals(1, 2, 5, 4)
WINDOW = {"Strides": [2, 1], "StartPadding": [1, 0], "EndPadding": [0, 1]}
DILATED = WINDOW | {"Dilations": [1, 2]}
ONNX_WINDOW = {"strides": [2, 1], "pads": [1, 0, 0, 1]}
ONNX_DILATED = ONNX_WINDOW | {"dilations": [1, 2]}


def channels(vector):
    return vector.reshape(1, -1, 1, 1)


def products():
    w, b = reals(4, 1, 3, 2), reals(4)
    common = {"Input": x, "GroupCount": 2, "OutputPadding": [0, 0], **DILATED}
    y = onnx_op("Conv", x, w, b, group=2, **ONNX_DILATED)
    leaky = Op("ACTIVATION_LEAKY_RELU", Alpha=0.1)
    yield Op(
        "CONVOLUTION",
        Filter=w,
        Bias=channels(b),
        Output=np.maximum(y, y / 10),
        Mode="CROSS_CORRELATION",
        FusedActivation=leaky,
        **common,
    )
    y = onnx_op("Conv", x, w[..., ::-1, ::-1], group=2, **ONNX_DILATED)
    yield Op("CONVOLUTION", Filter=w, Output=y, Mode="CONVOLUTION", **common)
    w = reals(2, 2, 3, 2)
    y = onnx_op("ConvTranspose", x, w, b, group=2, output_padding=[1, 0], **ONNX_DILATED)
    yield Op(
        "CONVOLUTION",
        Filter=w,
        Bias=channels(b),
        Output=y,
        Mode="CROSS_CORRELATION",
        Direction="BACKWARD",
        **common,
    )
    b, c = np.broadcast_to(reals(3, 5), (1, 2, 3, 5)), np.broadcast_to(reals(3), (1, 2, 4, 3))
    y = np.clip(0.5 * x.swapaxes(2, 3) @ b.swapaxes(2, 3) + 2 * c, -1, 1)
    clip = Op("ELEMENT_WISE_CLIP", Min=-1, Max=1)
    yield Op(
        "GEMM",
        A=x,
        B=b,
        C=c,
        Output=f32(y),
        TransA="TRANSPOSE",
        TransB="TRANSPOSE",
        Alpha=0.5,
        Beta=2,
        FusedActivation=clip,
    )


def pools():
    for suffix, window, onnx in [("", WINDOW, ONNX_WINDOW), ("1", DILATED, ONNX_DILATED)]:
        fields, attributes = {"Input": x, "WindowSize": [2, 2], **window}, {"kernel_shape": [2, 2], **onnx}
        y = onnx_op("AveragePool", x, count_include_pad=len(suffix), **attributes)
        yield Op("AVERAGE_POOLING" + suffix, Output=y, IncludePadding=len(suffix), **fields)
        yield Op("LP_POOLING" + suffix, Output=onnx_op("LpPool", x, p=3, **attributes), P=3, **fields)
        y, places = onnx_op("MaxPool", x, outputs=2, **attributes)
        yield Op("MAX_POOLING2" if suffix else "MAX_POOLING1", Output=y, OutputIndices=u32(places), **fields)
    plain = {"Input": x, "Strides": [2, 2], "StartPadding": [0, 0], "EndPadding": [0, 0]}
    y = onnx_op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
    yield Op("MAX_POOLING", Output=y, WindowSize=[2, 2], **plain)
    yield Op("AVERAGE_POOLING", Output=x.mean((2, 3), keepdims=True), WindowSize=[5, 4], **plain)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 0), (0, 1)])
    patches = np.lib.stride_tricks.sliding_window_view(padded, (2, 3), (2, 3))[:, :, ::2, :, :, ::2]
    columns = f32(patches.transpose(0, 1, 4, 5, 2, 3).reshape(1, 1, 8, 9))
    yield Op("UNFOLD", Input=x, Output=columns, WindowSizes=[2, 2], **DILATED)
    y = onnx_op("Col2Im", columns[0], np.int64([5, 4]), np.int64([2, 2]), **ONNX_DILATED)
    yield Op("FOLD", Input=columns, Output=y, WindowSizes=[2, 2], **DILATED)


def resampling():
    def resized(scales, **attributes):
        return onnx_op("Resize", x, None, f32([1, 1, *scales]), **attributes)

    def mapping(scales, before, after):
        return {
            "Input": x,
            "Scales": [1, 1, *scales],
            "InputPixelOffsets": [0, 0, before, before],
            "OutputPixelOffsets": [0, 0, after, after],
        }

    yield Op("UPSAMPLE_2D", Input=x, Output=x.repeat(2, 2).repeat(3, 3), ScaleSize=(3, 2))
    yield Op(
        "UPSAMPLE_2D",
        Input=x,
        Output=resized([2, 3], mode="linear"),
        ScaleSize=(3, 2),
        InterpolationMode="LINEAR",
    )
    yield Op(
        "RESAMPLE",
        Input=x,
        Output=resized([1.4, 0.5], nearest_mode="round_prefer_ceil"),
        Scales=[1, 1, 1.4, 0.5],
    )
    y = resized([1.6, 1.75], mode="linear", coordinate_transformation_mode="align_corners")
    yield Op("RESAMPLE1", Output=y, InterpolationMode="LINEAR", **mapping([7 / 4, 2], 0, 0))
    for direction, rounding in [("INCREASING", "ceil"), ("DECREASING", "floor")]:
        yield Op(
            "RESAMPLE2",
            Output=resized([1.4, 2], nearest_mode=rounding),
            RoundingDirection=direction,
            **mapping([1.4, 2], 0.5, -0.5),
        )
    y = x.mean(3, keepdims=True)
    yield Op(
        "RESAMPLE3", Output=y, InterpolationMode="LINEAR", Antialiased=1, **mapping([1, 0.25], 0.5, -0.5)
    )

    pictures, boxes, batches = reals(2, 2, 6, 6), f32([[0, 1, 9, 7], [2, 2.5, 13, 11]]), np.int64([1, 0])
    listed = f32(np.column_stack([batches, boxes + 0.25]))
    y = onnx_op("MaxRoiPool", pictures, listed, pooled_shape=[2, 3], spatial_scale=0.5)
    yield Op(
        "ROI_POOLING", Input=pictures, ROI=listed[None, None], Output=y, SpatialScale=0.5, PooledSize=(3, 2)
    )
    fields = {
        "Input": pictures,
        "ROI": boxes,
        "BatchIndices": u32(batches),
        "SpatialScaleX": 0.5,
        "SpatialScaleY": 0.5,
    }
    fields |= {"ReductionFunction": "AVERAGE", "InterpolationMode": "LINEAR", "MinimumSamplesPerOutput": 1}
    attributes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    y = onnx_op("RoiAlign", pictures, boxes, batches, **attributes)
    yield Op("ROI_ALIGN", Output=y, MaximumSamplesPerOutput=2**32 - 1, **fields)
    corners = {
        "ROI": f32([[4, 0, 0, 4], [8, 8, 20, 10]]),
        "ReductionFunction": "MAX",
        "InterpolationMode": "NEAREST_NEIGHBOR",
    }
    y = f32([pictures[1, :, 0:3:2, 2::-2], np.dstack([pictures[0, :, 4:6, 4], np.full((2, 2), 7)])])
    yield Op(
        "ROI_ALIGN1",
        Output=y,
        MaximumSamplesPerOutput=1,
        AlignRegionsToCorners=1,
        OutOfBoundsInputValue=7,
        **fields | corners,
    )


def quantized():
    def levels(values, scale, zero, dtype=np.uint8, low=0, high=255):
        return np.clip(np.rint(values / f32(scale)) + zero, low, high).astype(dtype)

    def parameters(name, scale, zero):
        return {name + "Scale": channels(f32([scale])), name + "ZeroPoint": channels(zero)}

    scale, zero = (np.broadcast_to(channels(v), x.shape) for v in (f32([0.01, 0.1]), u8([100, 3])))
    q = levels(x, scale, zero)
    yield Op("ELEMENT_WISE_QUANTIZE_LINEAR", Input=x, Scale=scale, ZeroPoint=zero, Output=q)
    yield Op(
        "ELEMENT_WISE_DEQUANTIZE_LINEAR", Input=q, Scale=scale, ZeroPoint=zero, Output=(f32(q) - zero) * scale
    )
    block_scale, block_zero = (
        reals(1, 2, 5, 2, low=0.2, high=0.4),
        integers(np.int8, 1, 2, 5, 2, low=-2, high=3),
    )
    nibbles = levels(x, block_scale.repeat(2, 3), block_zero.repeat(2, 3), np.int8, -8, 7)
    blocks = {
        "QuantizationType": "SCALE_ZERO_POINT",
        "QuantizationTensors": [block_scale, Tensor(block_zero, four_bit=True)],
    }
    yield Op("QUANTIZE", Input=x, Output=Tensor(nibbles, four_bit=True), **blocks)
    y = (nibbles - block_zero.repeat(2, 3)) * block_scale.repeat(2, 3)
    yield Op("DEQUANTIZE", Input=Tensor(nibbles, four_bit=True), Output=y, **blocks)
    # With no zero point, Microsoft's QUANTIZE and DEQUANTIZE take the middle of the range, and others 0.
    ramp, one = np.arange(4).reshape(1, 1, 1, 4), np.ones((1, 1, 1, 4), np.float32)
    symmetric = {"QuantizationType": "SCALE", "QuantizationTensors": [one]}
    for dtype, four_bit, middle in [
        (np.uint8, True, 8),
        (np.uint8, False, 128),
        (np.int8, True, 0),
        (np.int8, False, 0),
    ]:
        stored = Tensor(ramp.astype(dtype), four_bit=four_bit)
        yield Op("DEQUANTIZE", Input=stored, Output=f32(ramp - middle), **symmetric)
        yield Op("QUANTIZE", Input=f32(ramp - middle), Output=stored, **symmetric)
    yield Op("ELEMENT_WISE_DEQUANTIZE_LINEAR", Input=u8(ramp), Scale=one, Output=f32(ramp))
    yield Op("ELEMENT_WISE_QUANTIZE_LINEAR", Input=f32(ramp), Scale=one, Output=u8(ramp))
    y, found_scale, found_zero = onnx_op("DynamicQuantizeLinear", x, outputs=3)
    yield Op(
        "DYNAMIC_QUANTIZE_LINEAR",
        Input=x,
        Output=y,
        OutputScale=channels(found_scale),
        OutputZeroPoint=channels(found_zero),
    )

    other, result = integers(np.uint8, *x.shape), parameters("Output", 0.37, u8([90]))
    y = levels((f32(q) - 100) * f32(0.1) + (f32(other) - 120) * f32(0.2), 0.37, 90)
    yield Op(
        "ELEMENT_WISE_QUANTIZED_LINEAR_ADD",
        A=q,
        B=other,
        Output=y,
        **parameters("A", 0.1, u8([100])),
        **parameters("B", 0.2, u8([120])),
        **result,
    )
    source = {"Input": other, **parameters("Input", 0.1, u8([100]))}
    y = levels(
        onnx_op("AveragePool", (f32(other) - 100) * f32(0.1), kernel_shape=[2, 2], **ONNX_DILATED), 0.37, 90
    )
    yield Op("QUANTIZED_LINEAR_AVERAGE_POOLING", Output=y, WindowSize=[2, 2], **source, **result, **DILATED)

    a, a_zero, a_scale = integers(np.uint8, 3, 4), integers(np.uint8, 3, 1), reals(3, 1, low=0.01, high=0.05)
    b, b_zero, b_scale = integers(np.int8, 4, 2), integers(np.int8, 1, 2), reals(1, 2, low=0.01, high=0.05)
    sums = (i32(a) - a_zero) @ (i32(b) - b_zero)
    factors = {"A": a, "AZeroPoint": a_zero, "B": b, "BZeroPoint": b_zero}
    yield Op("MATRIX_MULTIPLY_INTEGER", Output=sums, **factors)
    factors |= {"AScale": a_scale, "BScale": b_scale}
    y, bias = f32(sums * a_scale * b_scale), reals(3, 2)
    yield Op("MATRIX_MULTIPLY_INTEGER_TO_FLOAT", Bias=bias, Output=y + bias, **factors)
    yield Op("QUANTIZED_LINEAR_MATRIX_MULTIPLY", Output=levels(y, 0.37, 90), **factors, **result)

    w, w_zero, w_scale, bias = (
        integers(np.int8, 3, 2, 2, 2),
        np.int8([3, -9, 0]),
        f32([0.01, 0.02, 0.005]),
        i32([500, -70, 9]),
    )
    sums = i32(onnx_op("Conv", f32(other) - 100, f32(w) - w_zero[:, None, None, None], **ONNX_DILATED))
    filters = {"Filter": w, "FilterZeroPoint": channels(w_zero), "GroupCount": 1, **DILATED}
    yield Op("CONVOLUTION_INTEGER", Input=other, InputZeroPoint=channels(u8([100])), Output=sums, **filters)
    y = levels((sums + channels(bias)) * 0.1 * channels(w_scale), 0.37, 90)
    yield Op(
        "QUANTIZED_LINEAR_CONVOLUTION",
        FilterScale=channels(w_scale),
        Bias=channels(bias),
        Output=y,
        **source,
        **filters,
        **result,
    )


def recurrent():
    sigmoid, tanh = Op("ACTIVATION_SIGMOID"), Op("ACTIVATION_TANH")
    given, lengths = reals(2, 2, 3), i32([2, 1])

    def layer(name, gates, directions, extra, fields, **attributes):
        w, r = reals(directions, gates * 2, 3), reals(directions, gates * 2, 2)
        b, h = reals(directions, gates * 4), reals(directions, 2, 2)
        y = onnx_op(
            name,
            given,
            w,
            r,
            b,
            lengths,
            h,
            *extra.values(),
            outputs=3 if extra else 2,
            hidden_size=2,
            **attributes,
        )
        tensors = {
            "Input": given,
            "Weight": w,
            "Recurrence": r,
            "Bias": b,
            "SequenceLengths": u32(lengths),
            "HiddenInit": h,
        }
        tensors |= extra | dict(zip(["OutputSequence", "OutputSingle", "OutputCellSingle"], y, strict=False))
        return Op(
            name, **{key: v.reshape((1,) * (4 - v.ndim) + v.shape) for key, v in tensors.items()}, **fields
        )

    both = {"ActivationDescs": [tanh, Op("ACTIVATION_LEAKY_RELU", Alpha=0.3)], "Direction": "BIDIRECTIONAL"}
    yield layer(
        "RNN",
        1,
        2,
        {},
        both,
        direction="bidirectional",
        activations=["Tanh", "LeakyRelu"],
        activation_alpha=[0.3, 0.3],
    )
    backward = {"ActivationDescs": [sigmoid, tanh], "Direction": "BACKWARD", "LinearBeforeReset": 1}
    yield layer("GRU", 3, 1, {}, backward, direction="reverse", linear_before_reset=1)
    cell = {"CellMemInit": reals(1, 2, 2), "Peephole": reals(1, 6)}
    yield layer("LSTM", 4, 1, cell, {"ActivationDescs": [sigmoid, tanh, tanh]})


def attended(q, k, v, addend):
    """From (batch, head, sequence, feature)."""
    y = softmax(q @ k.swapaxes(2, 3) * 0.7 + addend, 3) @ v
    return merged(y)


def merged(heads):
    return f32(heads.swapaxes(1, 2).reshape(heads.shape[0], heads.shape[2], -1))


def attention():
    q, k, v, past_k, past_v = reals(5, 2, 2, 2, 3)
    bias, relative = reals(3, 2, 1, 3), reals(2, 2, 2, 4)
    keys, values = np.concatenate([past_k, k + bias[1]], 2), np.concatenate([past_v, v + bias[2]], 2)
    ends, starts = i32([3, 4]), i32([0, 1])
    kept = ((np.arange(4) < ends[:, None]) & (np.arange(4) >= starts[:, None]))[:, None, None]
    common = {"Scale": 0.7, "MaskFilterValue": -3}
    yield Op(
        "MULTIHEAD_ATTENTION",
        StackedQueryKeyValue=f32(np.stack([q, k, v], 3).swapaxes(1, 2)),
        Bias=bias.ravel(),
        Mask=i32([ends, starts]),
        RelativePositionBias=relative,
        PastKey=past_k,
        PastValue=past_v,
        Output=attended(q + bias[0], keys, values, np.where(kept, relative, -3)),
        OutputPresentKey=keys,
        OutputPresentValue=values,
        HeadCount=2,
        MaskType="END_START",
        **common,
    )
    mask = np.broadcast_to(i32([[1, 0], [1, 1]])[:, None, None], (2, 2, 2, 2))
    yield Op(
        "MULTIHEAD_ATTENTION1",
        Query=merged(q),
        Key=merged(k[:, :1]),
        Value=merged(v[:, :1]),
        Mask=mask,
        Output=attended(q, k[:, :1], v[:, :1], 3 * (mask - 1)),
        QueryHeadCount=2,
        KeyValueHeadCount=1,
        MaskType="BOOLEAN",
        **common,
    )


CASES = [*products(), *pools(), *resampling(), *quantized(), *recurrent(), *attention()]
