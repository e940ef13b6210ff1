"""Gradients are checked against differences of the forward operator, which is ONNX Runtime's or NumPy's."""

import numpy as np

from descriptions import Op
from oracle import f32, i32, onnx_op, reals, u32


def gradient_of(forward, x, gradient, step=1e-6):
    """By central differences. They are exact for a linear operator, whatever the step."""
    nudges = step * np.eye(x.size).reshape(-1, *x.shape)
    return f32([np.sum((forward(x + d) - forward(x - d)) * gradient) / (2 * step) for d in nudges]).reshape(
        x.shape
    )


def transposed(forward, shape, gradient):
    """The gradient of a linear operator on one picture, from one run with a batch of single pixels."""
    responses = forward(f32(np.eye(np.prod(shape)).reshape(-1, *shape[1:])))
    return f32(np.sum(responses * gradient, (1, 2, 3))).reshape(shape)


def element_by_element():
    x, gradient = f32([-2, -1, 0, 0.5, 1, 2]), f32([1, 2, 3, 4, 5, 6])
    both = {"Input": x, "InputGradient": gradient}
    yield Op("ACTIVATION_RELU_GRAD", OutputGradient=f32([0, 0, 0, 4, 5, 6]), **both)
    yield Op("ELEMENT_WISE_CLIP_GRAD", OutputGradient=f32([0, 0, 3, 4, 0, 0]), Min=-1, Max=1, **both)
    limits = {"MinMaxDataType": "INT32", "Min": np.int32(-2), "Max": np.int32(1)}
    yield Op(
        "ELEMENT_WISE_CLIP_GRAD1",
        Input=i32(x),
        InputGradient=i32(gradient),
        OutputGradient=i32([0, 2, 3, 4, 0, 0]),
        **limits,
    )


def adam(step):
    x, first, gradient = reals(3, 1, 1, 2, 3)
    second, (beta1, beta2) = reals(1, 1, 2, 3, low=0), f32([0.9, 0.999]).tolist()
    m, v = beta1 * first + (1 - beta1) * gradient, beta2 * second + (1 - beta2) * gradient**2
    correction = (1 - beta2**step) ** 0.5 / (1 - beta1**step) if step else 1
    return Op(
        "ADAM_OPTIMIZER",
        InputParameters=x,
        InputFirstMoment=first,
        InputSecondMoment=second,
        Gradient=gradient,
        TrainingStep=u32([[[[step]]]]),
        OutputParameters=x - 0.5 * correction * m / (np.sqrt(v) + 0.01),
        OutputFirstMoment=m,
        OutputSecondMoment=v,
        LearningRate=0.5,
        Beta1=beta1,
        Beta2=beta2,
        Epsilon=0.01,
    )


def movement():
    gradient, whole = reals(1, 1, 2, 2), np.zeros((1, 2, 4, 5), np.float32)
    whole[:, 1:, 3::-2, 1:3] = gradient
    window = {
        "InputWindowOffsets": [0, 1, 0, 1],
        "InputWindowSizes": [1, 1, 4, 4],
        "InputWindowStrides": [1, 1, -2, 1],
    }
    yield Op("SLICE_GRAD", InputGradient=gradient, OutputGradient=whole, **window)


def pools():
    window = {"WindowSize": [3, 2], "Strides": [2, 1], "StartPadding": [1, 0], "EndPadding": [0, 1]}
    onnx = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 0, 1]}
    x, gradient = reals(1, 2, 5, 4).round(), reals(1, 2, 2, 4)
    for pads in (0, 1):
        y = transposed(
            lambda v, pads=pads: onnx_op("AveragePool", v, count_include_pad=pads, **onnx), x.shape, gradient
        )
        yield Op(
            "AVERAGE_POOLING_GRAD", InputGradient=gradient, OutputGradient=y, IncludePadding=pads, **window
        )
    places = onnx_op("MaxPool", x, outputs=2, **onnx)[1]
    y = f32(np.bincount(places.ravel(), gradient.ravel(), x.size)).reshape(x.shape)
    yield Op(
        "MAX_POOLING_GRAD", Input=x, InputGradient=gradient, OutputGradient=y, Dilations=[1, 1], **window
    )


def resampling():
    shape, scales, gradient = (1, 2, 3, 5), [1, 1, 3, 0.6], reals(1, 2, 9, 3)
    # The gradient's own input is the resampling's output, so these are the offsets of half pixels.
    offsets = {"InputPixelOffsets": [0, 0, -0.5, -0.5], "OutputPixelOffsets": [0, 0, 0.5, 0.5]}
    for name, fields, attributes in [
        ("RESAMPLE_GRAD", {"InterpolationMode": "LINEAR"}, {"mode": "linear"}),
        ("RESAMPLE_GRAD", {}, {"nearest_mode": "round_prefer_ceil"}),
    ]:
        y = transposed(
            lambda v, given=attributes: onnx_op("Resize", v, None, f32(scales), **given), shape, gradient
        )
        yield Op(name, InputGradient=gradient, OutputGradient=y, Scales=scales, **offsets, **fields)
    yield Op(
        "RESAMPLE_GRAD1",
        InputGradient=f32([[[[1, 2, 4, 8, 16, 32]]]]),
        OutputGradient=f32([[[[1, 2 + 4, 8 + 16 + 32]]]]),
        RoundingDirection="INCREASING",
        Scales=[1, 1, 1, 2],
        InputPixelOffsets=[0] * 4,
        OutputPixelOffsets=[0] * 4,
    )


def regions():
    x, gradient = reals(1, 2, 5, 6), reals(2, 2, 2, 3)
    boxes, batches = f32([[0.3, 1.1, 9.2, 7.4], [-4.1, 2.7, 70.3, 11.6]]), np.int64([0, 0])
    fields = {"SpatialScaleX": 0.5, "SpatialScaleY": 0.5, "InputPixelOffset": 0.5, "OutputPixelOffset": -0.5}
    fields |= {
        "InterpolationMode": "LINEAR",
        "MinimumSamplesPerOutput": 1,
        "MaximumSamplesPerOutput": 2**32 - 1,
    }
    attributes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    y = gradient_of(lambda v: onnx_op("RoiAlign", f32(v), boxes, batches, **attributes), 0 * x, gradient, 1)
    yield Op(
        "ROI_ALIGN_GRAD",
        InputGradient=gradient,
        ROI=boxes,
        BatchIndices=u32(batches),
        OutputGradient=y,
        ReductionFunction="AVERAGE",
        **fields,
    )

    # These results are those of Microsoft's DLL. The samples are at 0.25, 1.2875, 2.325 and 3.3625.
    row = f32([[[[0, 1, 11, 111, 1111, 11111, 111111]]]])
    fields |= {"SpatialScaleX": 1, "InputPixelOffset": 0, "OutputPixelOffset": 0}
    fields |= {"MinimumSamplesPerOutput": 2, "MaximumSamplesPerOutput": 2, "BatchIndices": u32([0])}
    for function, of_row, of_edges in [
        ("AVERAGE", [0.375, 0.48125, 0.48125, 0.48125, 0.18125, 0, 0], [2926, 0, 962.5, 0]),
        ("MAX", [0, 0.7125, 0.2875, 0.6375, 0.3625, 0, 0], [5320, 0, 1750, 0]),
    ]:
        yield Op(
            "ROI_ALIGN_GRAD",
            Input=row,
            InputGradient=f32([[[[1, 1]]]]),
            ROI=f32([[0.25, 0, 4.4, 0]]),
            OutputGradient=f32([[[of_row]]]),
            OutputROIGradient=f32([of_edges]),
            ReductionFunction=function,
            **fields,
        )


def normalizations():
    x, gradient, addend = reals(3, 2, 3, 2, 2)
    mean, variance, scale, bias = reals(4, 1, 3, 1, 1, low=0.5)
    batch = {"axis": (0, 2, 3), "keepdims": True}

    def normal(v, is_training):
        m, s = (v.mean(**batch), v.var(**batch)) if is_training else (mean, variance)
        return (v - m) / np.sqrt(s + 0.1)

    common = {"Input": x, "Scale": scale, "Epsilon": 0.1}
    yield Op(
        "BATCH_NORMALIZATION_TRAINING",
        Bias=bias,
        FusedAdd=addend,
        Output=np.maximum(normal(x, True) * scale + bias + addend, 0),
        OutputMean=x.mean(**batch),
        OutputVariance=x.var(**batch),
        FusedActivation=Op("ACTIVATION_RELU"),
        **common,
    )
    for name, is_training in [("GRAD", False), ("TRAINING_GRAD", True)]:
        yield Op(
            "BATCH_NORMALIZATION_" + name,
            InputGradient=gradient,
            Mean=x.mean(**batch) if is_training else mean,
            Variance=x.var(**batch) if is_training else variance,
            OutputGradient=gradient_of(lambda v, mode=is_training: normal(v, mode) * scale, x, gradient),
            OutputScaleGradient=np.sum(gradient * normal(x, is_training), **batch),
            OutputBiasGradient=np.sum(gradient, **batch),
            **common,
        )

    for size, axes in [(2, [1]), (3, [2, 3])]:

        def local(v, size=size, axes=axes):
            pads = [((size - 1) // 2, size // 2) if i in axes else (0, 0) for i in range(4)]
            squares = np.lib.stride_tricks.sliding_window_view(np.pad(v * v, pads), [size] * len(axes), axes)
            return v / (2 + 0.5 / size * squares.reshape(*v.shape, -1).sum(-1)) ** 0.75

        yield Op(
            "LOCAL_RESPONSE_NORMALIZATION_GRAD",
            Input=x,
            InputGradient=gradient,
            OutputGradient=gradient_of(local, x, gradient),
            CrossChannel=axes == [1],
            LocalSize=size,
            Alpha=0.5,
            Beta=0.75,
            Bias=2,
        )


CASES = [
    *element_by_element(),
    adam(0),
    adam(3),
    *movement(),
    *pools(),
    *resampling(),
    *regions(),
    *normalizations(),
]
