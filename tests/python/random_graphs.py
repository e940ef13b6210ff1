"""Seeded random graphs. ONNX Runtime runs each node as it is added, and one that it refuses is left out."""

import random
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper

from graphs import ints, model_of, peer_outputs

RULES = []
rule = RULES.append


class UnfitError(Exception):
    """The rule does not apply to this tensor."""


def need(condition):
    if not condition:
        raise UnfitError


@dataclass
class Value:
    name: str
    array: np.ndarray
    # No rounding went into it, so every runtime will take the same side of a comparison.
    is_exact: bool = True

    shape = property(lambda self: self.array.shape)
    rank = property(lambda self: self.array.ndim)


class RandomGraph(random.Random):
    def __init__(self, seed, node_count=10):
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = self.choice([13, 17, 18, 19, 21])
        self.nodes, self.constants = [], {}
        shape = [
            self.choice([1, 2]),
            self.choice([1, 3, 4, 8, 16, 19]),
            self.randint(1, 12),
            self.randint(1, 20),
        ]
        self.inputs = {"x": self.floats(*shape[self.choice([0, 0, 0, 0, 1, 2]) :])}
        self.values = [Value("x", self.inputs["x"])]
        while len(self.nodes) < node_count:
            x = self.choice(self.values[-2:] if self.random() < 0.8 else self.values)
            try:
                self.choice(RULES)(self, x)
            except UnfitError:
                continue
        read = {name for node in self.nodes for name in node.input}
        written = [name for node in self.nodes for name in node.output]
        self.outputs = [name for name in written if name not in read or self.random() < 0.1]

    def model(self, free=None):
        return model_of(self.nodes, self.inputs, self.outputs, self.constants, self.opset, free)

    def floats(self, *shape, spread=1.0):
        return np.asarray(self.numbers.standard_normal(shape) * spread, np.float32)

    def axis(self, x):
        need(x.rank > 0)
        return self.randrange(-x.rank, x.rank)

    def some(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def add(self, op, *inputs, exact=False, outputs=1, **attributes):
        """Inputs are values, arrays for constants, or None. Gives the first output."""
        number = len(self.nodes)
        values = {x.name: x for x in inputs if isinstance(x, Value)}
        names = [
            x.name if isinstance(x, Value) else "" if x is None else f"c{number}_{i}"
            for i, x in enumerate(inputs)
        ]
        constants = {name: x for name, x in zip(names, inputs, strict=True) if name and name not in values}
        node = helper.make_node(op, names, [f"{op}{number}_{i}" for i in range(outputs)], **attributes)
        arrays = {name: value.array for name, value in values.items()}
        try:
            results = peer_outputs(model_of([node], arrays, node.output, constants, self.opset), arrays)
        except Exception as error:
            raise UnfitError from error
        need(all(0 < a.size <= 20_000 and a.ndim <= 6 and np.all(np.abs(a) < 1e3) for a in results.values()))
        self.nodes.append(node)
        self.constants |= constants
        is_exact = exact and all(value.is_exact for value in values.values())
        made = [Value(name, array, is_exact) for name, array in results.items()]
        self.values += [value for value in made if value.array.dtype == np.float32]
        return made[0]


@rule
def activation(g, x):
    g.add(
        g.choice(
            ["Tanh", "Sigmoid", "Erf", "Elu", "Softplus", "HardSigmoid", "HardSwish", "LeakyRelu", "Gelu"]
        ),
        x,
    )


@rule
def piecewise(g, x):
    op = g.choice(
        ["Relu", "Relu", "Abs", "Neg", "Clip", "Identity"] + ["Floor", "Round", "Sign"] * x.is_exact
    )
    g.add(op, x, *([np.float32(-0.5), np.float32(1)] if op == "Clip" else []), exact=True)


@rule
def pairwise(g, x):
    shape = [g.choice([1, size]) for size in x.shape[g.randint(0, x.rank) :]]
    other = g.choice([g.floats(*shape), *(value for value in g.values if value.shape == x.shape)])
    op = g.choice(["Add", "Add", "Sub", "Mul", "Min", "Max"])
    g.add(op, *g.sample([x, other], 2), exact=op in ("Min", "Max"))


@rule
def where(g, x):
    need(x.is_exact)
    g.add("Where", g.add("Greater", x, g.floats(*x.shape[-1:]), exact=True), x, g.floats(), exact=True)


@rule
def integers(g, x):
    need(x.is_exact)
    kind = g.choice([np.int32, np.int64])
    whole = g.add(
        "Cast",
        g.add("Mul", x, np.float32(16), exact=True),
        to=helper.np_dtype_to_tensor_dtype(np.dtype(kind)),
        exact=True,
    )
    result = g.add(g.choice(["Div", "Mod", "Mul", "Max"]), whole, kind(g.choice([-3, 2, 7])), exact=True)
    g.add("Cast", result, to=TensorProto.FLOAT, exact=True)


def window(g, rank):
    taps = g.some(rank, 1, 4) if g.random() < 0.5 else [g.choice([1, 3])] * rank
    attributes = {"kernel_shape": taps, "strides": g.choice([[1] * rank, [2] * rank, g.some(rank, 1, 3)])}
    return attributes | {"pads": [g.randint(0, count - 1) for count in taps * 2]}


def convolution(g, x):
    need(x.rank >= 3)
    attributes = window(g, x.rank - 2)
    if g.random() < 0.2:
        attributes["dilations"] = g.some(x.rank - 2, 1, 2)
    elif g.random() < 0.2:
        del attributes["pads"]
        attributes["auto_pad"] = g.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
    groups = g.choice([1, 1, x.shape[1], *(count for count in (2, 4) if x.shape[1] % count == 0)])
    outputs = groups * g.choice([1, 2, 5, 8, 16] if groups <= 4 else [1, 1, 2])
    bias = [g.floats(outputs)] * g.randint(0, 1)
    taps = attributes["kernel_shape"]
    spread = (x.shape[1] // groups * np.prod(taps)) ** -0.5
    if g.random() < 0.75:
        weights = g.floats(outputs, x.shape[1] // groups, *taps, spread=spread)
        return g.add("Conv", x, weights, *bias, group=groups, **attributes)
    # With a window shorter than the stride, ONNX Runtime's SAME gives less than the size that ONNX states.
    need("pads" in attributes or min(np.subtract(taps, attributes["strides"])) >= 0)
    attributes["output_padding"] = [
        g.randrange(stride) * ("pads" in attributes) for stride in attributes["strides"]
    ]
    weights = g.floats(x.shape[1], outputs // groups, *taps, spread=spread)
    return g.add("ConvTranspose", x, weights, *bias, group=groups, **attributes)


RULES += [convolution] * 4


@rule
def pool(g, x):
    need(x.rank >= 3)
    attributes = window(g, x.rank - 2)
    need(all(np.less_equal(attributes["kernel_shape"], x.shape[2:])))
    if g.random() < 0.5:
        # Before opset 22, ONNX's shape inference counts a last window that starts in the padding.
        fits = max(attributes["pads"]) == 0 and all(
            np.less_equal(attributes["strides"], attributes["kernel_shape"])
        )
        g.add(
            "MaxPool",
            x,
            ceil_mode=g.randint(0, int(fits)),
            exact=True,
            outputs=g.randint(1, 1 + x.is_exact),
            **attributes,
        )
    else:
        g.add("AveragePool", x, count_include_pad=g.randint(0, 1), **attributes)


@rule
def normalize(g, x):
    need(x.rank >= 2)
    op = g.choice(["BatchNormalization"] * 3 + ["InstanceNormalization", "LayerNormalization"])
    size = x.shape[-1 if op == "LayerNormalization" else 1]
    statistics = [g.floats(size), 0.5 + np.abs(g.floats(size))] if op == "BatchNormalization" else []
    g.add(op, x, g.floats(size), g.floats(size), *statistics, epsilon=0.01)


@rule
def softmax(g, x):
    g.add(g.choice(["Softmax", "LogSoftmax"]), x, axis=g.axis(x))


@rule
def reduce(g, x):
    need(x.rank > 0)
    op = "Reduce" + g.choice(["Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"])
    axes = g.sample(range(x.rank), g.randint(1, min(x.rank, 2)))
    if g.opset >= 18 or op == "ReduceSum":
        g.add(op, x, ints(*axes), keepdims=g.randint(0, 1))
    else:
        g.add(op, x, axes=axes, keepdims=g.randint(0, 1))


@rule
def order(g, x):
    need(x.is_exact)
    axis = g.axis(x)
    if g.random() < 0.5:
        g.add(
            "TopK",
            x,
            ints(g.randint(1, x.shape[axis])),
            axis=axis,
            largest=g.randint(0, 1),
            outputs=2,
            exact=True,
        )
    else:
        g.add(g.choice(["ArgMax", "ArgMin"]), x, axis=axis, select_last_index=g.randint(0, 1))


@rule
def running_sum(g, x):
    g.add("CumSum", x, np.int64(g.axis(x)), exclusive=g.randint(0, 1), reverse=g.randint(0, 1))


@rule
def product(g, x):
    need(x.rank >= 1)
    if x.rank >= 2 and g.random() < 0.3:
        g.add(
            "MatMul", x, g.add("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2], exact=True)
        )
    elif x.rank == 2:
        weights = g.floats(g.randint(1, 40), x.shape[1], spread=x.shape[1] ** -0.5)
        g.add("Gemm", x, weights, g.floats(len(weights)), transB=1, alpha=g.choice([1.0, 0.5]))
    else:
        g.add("MatMul", x, g.floats(x.shape[-1], g.choice([1, 7, 16, 32]), spread=x.shape[-1] ** -0.5))


@rule
def transpose(g, x):
    need(x.rank >= 2)
    g.add("Transpose", x, perm=g.sample(range(x.rank), x.rank), exact=True)


@rule
def reshape(g, x):
    axis = g.axis(x) % x.rank
    split = [*x.shape[:axis], g.choice([1, 2, 3, 4]), -1, *x.shape[axis + 1 :]]
    g.add("Reshape", x, ints(*g.choice([split, [*[0] * axis, -1], [-1, *x.shape[axis + 1 :]]])), exact=True)


@rule
def reshape_back(g, x):
    g.add(
        "Reshape", g.add("Flatten", x, axis=g.axis(x), exact=True), g.add("Shape", x, exact=True), exact=True
    )


@rule
def shuffle(g, x):
    if g.random() < 0.5:
        g.add("DepthToSpace", x, blocksize=2, mode=g.choice(["DCR", "CRD"]), exact=True)
    else:
        g.add("SpaceToDepth", x, blocksize=2, exact=True)


def concat(g, x):
    axis = g.choice([1, g.axis(x)]) % x.rank
    rest = np.delete(x.shape, axis)
    fitting = [v for v in g.values if v.rank == x.rank and np.array_equal(np.delete(v.shape, axis), rest)]
    g.add("Concat", *g.choices(fitting, k=g.randint(1, 2)), x, axis=axis, exact=True)


RULES += [concat] * 2


@rule
def split(g, x):
    axis = g.axis(x)
    first = g.randint(0, x.shape[axis])
    g.add("Split", x, ints(first, x.shape[axis] - first), axis=axis, outputs=2, exact=True)


@rule
def take_slice(g, x):
    axis = g.axis(x)
    start, end = g.some(2, -x.shape[axis] - 1, x.shape[axis] + 1)
    g.add("Slice", x, ints(start), ints(end), ints(axis), ints(g.choice([1, 1, 2, -1, -3])), exact=True)


@rule
def pad(g, x):
    mode = g.choice(["constant", "constant", "reflect", "edge"] + ["wrap"] * (g.opset >= 19))
    pads = [
        g.randint(-(mode == "constant"), min(2, size - 1)) * (i >= x.rank - 2)
        for i, size in enumerate(x.shape)
    ]
    filler = [g.floats()] * g.randint(0, 1)
    g.add("Pad", x, ints(*pads, *(g.choice([0, count]) for count in pads)), *filler, mode=mode, exact=True)


@rule
def repeat(g, x):
    if g.random() < 0.5:
        g.add("Tile", x, ints(*g.some(x.rank, 1, 2)), exact=True)
    else:
        g.add("Expand", x, ints(*(3 if size == 1 else 1 for size in x.shape)), exact=True)


@rule
def gather_or_scatter(g, x):
    axis = g.axis(x)
    size = x.shape[axis]
    shape = list(x.shape)
    shape[axis] = g.choice([1, 3, 40])
    indices = g.numbers.integers(-size, size, shape)
    op = g.choice(["Gather", "GatherElements", "ScatterElements"])
    if op == "ScatterElements":
        g.add(op, x, indices, g.floats(*shape), axis=axis, reduction=g.choice(["add", "max"]))
    else:
        g.add(op, x, indices.ravel()[:5] if op == "Gather" else indices, axis=axis, exact=True)


@rule
def resize(g, x):
    need(x.rank == 4)
    mode = g.choice(["nearest", "linear", "cubic"])
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": g.choice(
            ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
        ),
        "nearest_mode": g.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
    }
    # At other scales, ONNX Runtime's float32 positions fall on either side of a tie between two pixels.
    if mode == "nearest" or g.random() < 0.5:
        need(mode != "nearest" or attributes["coordinate_transformation_mode"] != "align_corners")
        scales = np.float32([1, 1, *g.choices([0.5, 1, 2, 2, 4], k=2)])
        need(np.all(x.shape * scales % 1 == 0))
        g.add("Resize", x, None, scales, exact=mode == "nearest", **attributes)
    else:
        g.add("Resize", x, None, None, ints(*x.shape[:2], *g.some(2, 2, 20)), **attributes)


@rule
def grid_sample(g, x):
    need(x.rank == 4)
    grid = g.floats(x.shape[0], g.randint(1, 6), g.randint(1, 6), 2, spread=0.8)
    mode = g.choice(["linear" if g.opset >= 20 else "bilinear", "nearest"])
    padding = g.choice(["zeros", "border", "reflection"])
    need(min(x.shape[2:]) > 1)
    g.add("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=g.randint(0, 1))


@rule
def recurrent(g, x):
    need(x.rank == 3 and x.shape[0] <= 8)
    op, gates = g.choice([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    direction = g.choice(["forward", "reverse", "bidirectional"])
    count, hidden = 1 + (direction == "bidirectional"), g.randint(1, 9)
    weights = [g.floats(count, gates * hidden, depth, spread=depth**-0.5) for depth in (x.shape[2], hidden)]
    lengths = g.choice([None, np.int32(g.some(x.shape[1], 1, x.shape[0]))])
    extra = {"linear_before_reset": g.randint(0, 1)} if op == "GRU" else {}
    bias = g.floats(count, 2 * gates * hidden)
    g.add(op, x, *weights, bias, lengths, hidden_size=hidden, direction=direction, outputs=2, **extra)
