"""Seeded random descriptions of the operators whose meaning DirectML's reference leaves open.

Their outputs give only sizes and types. Some descriptions are not valid.
"""

import numpy as np

from descriptions import Op, Tensor
from header import FIELDS


class Draw:
    """Each public method draws one description of a family."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def _count(self, low, high, size=None):
        return self.rng.integers(low, high + 1, size).tolist()

    def _pick(self, *choices):
        return choices[self._count(0, len(choices) - 1)]

    def _reals(self, shape, low=-2, high=2):
        return self.rng.uniform(low, high, shape).astype(np.float32)

    def _integers(self, dtype, shape, low=0, high=100):
        return self.rng.integers(low, high, shape).astype(dtype)

    def _op(self, name, **values):
        """Without the fields that this version of the operator lacks."""
        fields = {field.name.removesuffix("Tensor") for field in FIELDS[f"DML_{name}_OPERATOR_DESC"]}
        return Op(name, **{key: value for key, value in values.items() if key in fields})

    def _window(self, dilates=True, backward=False, ranks=(2, 2, 3), is_exact=False):
        """A picture, a window's taps and its fields, and output sizes that need not follow from them."""
        rank = self._pick(*ranks)
        picture, taps, strides = (np.array(self._count(*ends, rank)) for ends in [(3, 7), (1, 3), (1, 3)])
        dilations = np.array(self._count(1, 1 + dilates, rank))
        reach = (taps - 1) * dilations + 1
        before, after = self.rng.integers(0, reach, (2, rank))
        if not is_exact and self._pick(False, False, True):
            before = np.array(self._count(-2, 4, rank))
        fields = {"Strides": strides, "Dilations": dilations, "StartPadding": before, "EndPadding": after}
        if backward:
            sizes = (picture - 1) * strides + reach - before - after
        else:
            sizes = (picture + before + after - reach) // strides + 1
        if not is_exact:
            sizes += self._pick(0, 1, 1) * np.array(self._count(-1, 2, rank))
        sizes = np.maximum(sizes, 1)
        return picture.tolist(), taps.tolist(), {k: v.tolist() for k, v in fields.items()}, sizes.tolist()

    def convolution(self):
        backward, groups = self._count(0, 1), self._count(1, 2)
        picture, taps, window, sizes = self._window(backward=backward)
        extra = self._count(0, self._pick(0, 1), len(taps))
        return Op(
            "CONVOLUTION",
            Input=self._reals([1, 2 * groups, *picture]),
            Filter=self._reals([2 * groups, 2, *taps]),
            Bias=self._pick(None, self._reals([1, 2 * groups] + [1] * len(taps))),
            Output=self._reals([1, 2 * groups, *np.add(sizes, extra)]),
            Mode=self._pick("CONVOLUTION", "CROSS_CORRELATION"),
            Direction=backward,
            OutputPadding=extra,
            GroupCount=groups,
            **window,
        )

    def integer_convolution(self):
        picture, taps, window, sizes = self._window(ranks=[2])
        return Op(
            "CONVOLUTION_INTEGER",
            Input=self._integers(np.uint8, [1, 2, *picture]),
            InputZeroPoint=self._integers(np.uint8, [1] * (2 + len(taps))),
            Filter=self._integers(np.int8, [3, 2, *taps]),
            Output=np.zeros([1, 3, *sizes], np.int32),
            GroupCount=1,
            **window,
        )

    def pool(self):
        name = self._pick("AVERAGE_POOLING", "AVERAGE_POOLING1", "MAX_POOLING2", "LP_POOLING1")
        picture, taps, window, sizes = self._window(dilates=name[-1] != "G")
        return self._op(
            name,
            Input=self._reals([1, 2, *picture]),
            Output=self._reals([1, 2, *sizes]),
            OutputIndices=np.zeros([1, 2, *sizes], np.uint32),
            WindowSize=taps,
            IncludePadding=self._count(0, 1),
            P=self._count(1, 3),
            **window,
        )

    def pool_gradient(self):
        name = self._pick("AVERAGE_POOLING_GRAD", "MAX_POOLING_GRAD")
        picture, taps, window, sizes = self._window(dilates=name[0] == "M", is_exact=name[0] == "M")
        x = self._reals([1, 2, *picture]).round()
        return self._op(
            name,
            Input=x,
            InputGradient=self._reals([1, 2, *sizes]),
            OutputGradient=x,
            WindowSize=taps,
            IncludePadding=self._count(0, 1),
            **window,
        )

    def columns(self):
        picture, taps, window, sizes = self._window(is_exact=True)
        x, y = self._reals([2, 2, *picture]), self._reals([2, 2 * np.prod(taps), np.prod(sizes)])
        name, given, result = self._pick(("UNFOLD", x, y), ("FOLD", y, x))
        return Op(name, Input=given, Output=result, WindowSizes=taps, **window)

    def padding(self):
        shape = self._count(3, 5, 2)
        before, after = self._count(-1, 4, (2, 2))
        return Op(
            "PADDING",
            Input=self._reals(shape),
            Output=self._reals(np.sum([shape, before, after], 0)),
            PaddingMode=self._pick("CONSTANT", "EDGE", "REFLECTION", "SYMMETRIC", "WRAP"),
            PaddingValue=9,
            StartPadding=before,
            EndPadding=after,
        )

    def reduction(self):
        shape, function = self._count(1, 4, 3), self._count(0, 11)
        axes = self.rng.permutation(3)[: self._count(0, 2)].tolist()
        kept = [1 if i in axes else size for i, size in enumerate(shape)]
        y = np.zeros(kept, np.uint32 if function < 2 else np.float32)
        x = self._reals(shape, 0.1 if function == 5 else -2)
        return Op("REDUCE", Input=x, Output=y, Function=function, Axes=axes)

    def local_response(self):
        x, gradient = self._reals([2, 2, *self._count(1, 5, 3)])
        return self._op(
            self._pick("LOCAL_RESPONSE_NORMALIZATION", "LOCAL_RESPONSE_NORMALIZATION_GRAD"),
            Input=x,
            InputGradient=gradient,
            Output=x,
            OutputGradient=x,
            CrossChannel=self._count(0, 1),
            LocalSize=self._count(1, 5),
            Alpha=0.5,
            Beta=0.75,
            Bias=2,
        )

    def lp_normalization(self):
        x = self._reals(self._count(1, 4, 4))
        fields = {"Axis": self._count(0, 3), "P": self._pick(1, 2, 2), "Epsilon": self._pick(0, 0.5, 2)}
        return Op("LP_NORMALIZATION", Input=x, Output=x, **fields)

    def batch_normalization(self):
        shape = self._count(2, 4, 4)
        x, other = self._reals([2, *shape])
        mean, variance, scale = self._reals([3, *(self._pick(1, 1, size) for size in shape)], 0.5)
        return self._op(
            "BATCH_NORMALIZATION_" + self._pick("GRAD", "TRAINING", "TRAINING_GRAD"),
            **dict.fromkeys(["Input", "Output", "OutputGradient"], x),
            **dict.fromkeys(["Mean", "Bias", "OutputMean", "OutputScaleGradient"], mean),
            **dict.fromkeys(["Variance", "OutputVariance", "OutputBiasGradient"], variance),
            InputGradient=other,
            Scale=scale,
            FusedAdd=self._pick(None, other),
            FusedActivation=self._pick(None, Op("ACTIVATION_RELU")),
            Epsilon=0.1,
        )

    def _resampling(self, name, largest=7):
        picture, sizes = self._count(1, largest, 2), self._count(1, 7, 2)
        x, y = self._reals([1, 2, *picture]), self._reals([1, 2, *sizes])
        before, after = self._pick((0, 0), (0.5, -0.5), (0.5, -0.5), (-0.5, 0.5), (0.3, 0.1))
        return self._op(
            name,
            Input=x,
            Output=y,
            InputGradient=y,
            OutputGradient=x,
            InterpolationMode=self._pick("NEAREST_NEIGHBOR", "LINEAR"),
            RoundingDirection=self._count(0, 1),
            # The factor keeps nearest pixels away from ties, which rounding errors would decide.
            Scales=[1, 1, *(np.divide(sizes, picture) * 1.003).tolist()],
            InputPixelOffsets=[0, 0, before, before],
            OutputPixelOffsets=[0, 0, after, after],
            Antialiased=self._pick(0, 1, 1),
        )

    def resampling(self):
        return self._resampling(self._pick("RESAMPLE", "RESAMPLE1", "RESAMPLE2"))

    def antialiasing(self):
        return self._resampling("RESAMPLE3", 24)

    def resampling_gradient(self):
        return self._resampling(self._pick("RESAMPLE_GRAD", "RESAMPLE_GRAD1"))

    def _regions(self, name):
        x, y = self._reals([2, 2, *self._count(2, 6, 2)]), self._reals([3, 2, *self._count(1, 3, 2)])
        regions = self._reals([3, 4], *self._pick((0, 4), (-3, 9), (-20, 30)))
        fewest, offset = self._count(1, 2), self._pick(0, 0.5)
        function, of_regions = self._pick("AVERAGE", "MAX"), self._pick(None, regions)
        # Microsoft's ends the process if it is given an input that it does not need.
        is_read = "GRAD" not in name or function == "MAX" or of_regions is not None
        return self._op(
            name,
            Input=x if is_read else None,
            ROI=regions,
            BatchIndices=self._integers(np.uint32, 3, 0, 2),
            Output=y,
            InputGradient=y,
            OutputGradient=x,
            OutputROIGradient=of_regions,
            ReductionFunction=function,
            InterpolationMode=self._count(0, 1),
            SpatialScaleX=self._pick(1, 0.5),
            SpatialScaleY=self._pick(1, 0.75),
            InputPixelOffset=offset,
            OutputPixelOffset=self._pick(-offset, -0.5),
            OutOfBoundsInputValue=self._pick(0, 1.5),
            MinimumSamplesPerOutput=fewest,
            MaximumSamplesPerOutput=self._pick(fewest, 3, 2**32 - 1),
            AlignRegionsToCorners=self._count(0, 1),
        )

    def regions(self):
        return self._regions(self._pick("ROI_ALIGN", "ROI_ALIGN1"))

    def regions_gradient(self):
        return self._regions("ROI_ALIGN_GRAD")

    def region_pool(self):
        side, bins = self._pick((6, 3), (40, 7))
        regions = np.column_stack([self._count(0, 1, 3), self._count(-4, 2 * side, (3, 4))]).astype(
            np.float32
        )
        rows, columns = self._count(1, bins, 2)
        return Op(
            "ROI_POOLING",
            Input=self._reals([2, 2, side, side + 1]),
            ROI=regions[None, None],
            Output=self._reals([3, 2, rows, columns]),
            SpatialScale=self._pick(1, 0.5, 0.25),
            PooledSize=(columns, rows),
        )

    def adam(self):
        x, first, gradient = self._reals([3, 1, 1, *self._count(1, 4, 2)])
        return Op(
            "ADAM_OPTIMIZER",
            **dict.fromkeys(
                ["InputParameters", "OutputParameters", "OutputFirstMoment", "OutputSecondMoment"], x
            ),
            InputFirstMoment=first,
            InputSecondMoment=self._reals(x.shape, 0),
            Gradient=gradient,
            TrainingStep=np.full([1] * 4, self._pick(0, 1, 7, 1000), np.uint32),
            LearningRate=0.1,
            Beta1=self._pick(0.5, 0.9),
            Beta2=self._pick(0.9, 0.999),
            Epsilon=self._pick(1e-8, 0.1),
        )

    def cached_attention(self):
        steps, heads, room = self._count(1, 3), self._pick(1, 2), 6
        key, value = self._reals([2, 2, steps, heads * 4])
        query = self._reals([2, steps, 8])
        past_key, past_value = self._reals([2, 2, heads, room, 4])
        return Op(
            "MULTIHEAD_ATTENTION1",
            Query=query,
            Key=key,
            Value=value,
            PastSequenceLengths=self._integers(np.int32, [2], 0, room - steps + 1),
            Output=query,
            OutputPresentKey=past_key,
            OutputPresentValue=past_value,
            Scale=0.7,
            MaskFilterValue=-10000,
            QueryHeadCount=2,
            KeyValueHeadCount=heads,
        )

    def slice_gradient(self):
        offsets, sizes = self._count(0, 2, 4), self._count(1, 4, 4)
        steps = [self._pick(-2, -1, 1, 2, 3) for _ in sizes]
        return Op(
            "SLICE_GRAD",
            InputGradient=self._reals(
                [self._count(1, 1 + (n - 1) // abs(step)) for n, step in zip(sizes, steps, strict=True)]
            ),
            OutputGradient=self._reals(np.sum([offsets, sizes, self._count(0, 1, 4)], 0)),
            InputWindowOffsets=offsets,
            InputWindowSizes=sizes,
            InputWindowStrides=steps,
        )

    def quantization(self):
        dtype, in_blocks = self._pick(np.uint8, np.int8), self._pick(False, True, True)
        four_bit = in_blocks and self._pick(False, True)
        shape = [1, 1, 4, 8]
        blocks = self._pick(shape, [1, 1, 4, 2], [1, 1, 2, 8], [1, 1, 1, 1]) if in_blocks else shape
        levels, zero = (Tensor(self._integers(dtype, s, 0, 8), four_bit=four_bit) for s in (shape, blocks))
        x, scale = self._reals(shape, -4, 4), self._reals(blocks, 0.3)
        parameters = self._pick([scale], [scale, zero])
        name = ("{}" if in_blocks else "ELEMENT_WISE_{}_LINEAR").format(self._pick("QUANTIZE", "DEQUANTIZE"))
        return self._op(
            name,
            Input=levels if "DEQ" in name else x,
            Output=x if "DEQ" in name else levels,
            QuantizationType=len(parameters),
            QuantizationTensors=parameters,
            **dict(zip(["Scale", "ZeroPoint"], parameters, strict=False)),
        )


FAMILIES = [name for name in vars(Draw) if not name.startswith("_")]


def random_cases(count):
    """That many of each family, by names that hold their seeds."""
    return {f"{name} {seed}": getattr(Draw(seed), name)() for name in FAMILIES for seed in range(count)}
