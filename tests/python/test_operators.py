"""What ONNX's node cases leave out: ONNX Runtime's own operators, older opsets, types and random numbers."""

import math

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

import library
from graphs import assert_agree, ints, model_of, node, peer_outputs

NUMBERS = np.random.default_rng(0)
MS = "com.microsoft."
INT4 = helper.tensor_dtype_to_np_dtype(TensorProto.INT4)
BFLOAT16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)


def f(*shape):
    return np.asarray(NUMBERS.standard_normal(shape) / 2, np.float32)


def whole(dtype, *shape, low=None, high=None):
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if high is None else (low or 0, high)
    return NUMBERS.integers(low, high, shape, dtype, endpoint=True)


def u8(*shape):
    return whole(np.uint8, *shape)


def i8(*shape):
    """Of seven bits: without VNNI, ONNX Runtime saturates sums of larger products."""
    return whole(np.int8, *shape, low=-64, high=63)


def quantised(*shape):
    return u8(*shape), np.float32(0.013), np.uint8(120)


def single(op, *inputs, outputs="y", opset=21, fed=1, **attributes):
    """A model of one node, and its inputs: the first `fed`, as the others are constants."""
    named = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
    names = ",".join("" if x is None else f"x{i}" for i, x in enumerate(inputs))
    given = dict(list(named.items())[:fed])
    constants = {name: x for name, x in named.items() if name not in given}
    wanted = list(filter(None, outputs.split(",")))
    return model_of([node(op, names, outputs, **attributes)], given, wanted, constants, opset), given


RESULT = np.float32(0.021), np.uint8(131)
LENGTHS = np.int32([5, 3])
GQA = {"num_heads": 4, "kv_num_heads": 2, "outputs": "y,k,v", "fed": 3}
AS_ONNXRUNTIME = [
    single(MS + "Gelu", f(3, 4)),
    single(MS + "BiasGelu", f(3, 4), f(4)),
    single(MS + "FastGelu", f(3, 4), f(4)),
    single(MS + "QuickGelu", f(3, 4), alpha=1.5),
    single(MS + "SkipLayerNormalization", f(2, 3, 8), f(2, 3, 8), f(8), f(8), f(8), outputs="y,,,sum"),
    single(MS + "SkipSimplifiedLayerNormalization", f(2, 3, 8), f(2, 3, 8), f(8), outputs="y,,,sum"),
    single("SimplifiedLayerNormalization", f(2, 3, 8), f(8)),
    single(
        MS + "EmbedLayerNormalization",
        whole(np.int32, 2, 3, high=6),
        whole(np.int32, 2, 3, high=1),
        f(7, 8),
        f(5, 8),
        f(2, 8),
        f(8),
        f(8),
        np.int32([[1, 1, 0], [1, 0, 0]]),
        outputs="y,mask",
    ),
    single(MS + "FusedMatMul", f(2, 4, 3), f(2, 5, 4), transA=1, transB=1, alpha=0.5),
    single("MeanVarianceNormalization", f(2, 3, 4, 5), opset=8),
    single("MeanVarianceNormalization", f(2, 3, 4, 5), opset=8, across_channels=1, normalize_variance=0),
    single(MS + "FusedGemm", f(4, 3), f(5, 3), f(5), transB=1, activation="LeakyRelu", activation_alpha=0.2),
    single(
        MS + "FusedConv", f(1, 2, 5, 5), f(3, 2, 3, 3), f(3), activation="Clip", activation_params=[0.0, 1.0]
    ),
    single(MS + "Attention", f(2, 5, 8), f(8, 24), f(24), LENGTHS, num_heads=2),
    single(
        MS + "Attention",
        f(2, 3, 8),
        f(8, 24),
        f(24),
        np.int32([[0, 1, 1, 1, 1]] * 2),
        f(2, 2, 2, 2, 4),
        num_heads=2,
        unidirectional=1,
        outputs="y,present",
    ),
    single(
        MS + "QAttention",
        u8(2, 5, 8),
        i8(8, 24),
        f(24),
        np.float32(0.01),
        f(24) / 50,
        LENGTHS,
        np.uint8(120),
        np.zeros(24, np.int8),
        num_heads=2,
    ),
    single(
        MS + "MultiHeadAttention",
        f(2, 3, 8),
        f(2, 5, 8),
        f(2, 5, 8),
        f(24),
        LENGTHS,
        f(1, 2, 3, 5),
        num_heads=2,
    ),
    single(
        MS + "MultiHeadAttention",
        f(2, 1, 8),
        f(2, 1, 8),
        f(2, 1, 8),
        None,
        None,
        None,
        f(2, 2, 3, 4),
        f(2, 2, 3, 4),
        num_heads=2,
        outputs="y,k,v",
    ),
    single(
        MS + "GroupQueryAttention",
        f(1, 3, 32),
        f(1, 3, 16),
        f(1, 3, 16),
        None,
        None,
        np.int32([2]),
        np.int32(3),
        **GQA,
    ),
    single(
        MS + "GroupQueryAttention",
        f(1, 1, 64),
        f(1, 1, 32),
        f(1, 1, 32),
        f(1, 2, 4, 16),
        f(1, 2, 4, 16),
        np.int32([4]),
        np.int32(5),
        f(8, 8),
        f(8, 8),
        do_rotary=1,
        local_window_size=3,
        **GQA,
    ),
    single(MS + "RotaryEmbedding", f(2, 3, 16), ints(2), f(8, 4), f(8, 4), interleaved=1),
    single(MS + "RotaryEmbedding", f(2, 2, 3, 8), whole(np.int64, 2, 3, high=7), f(8, 4), f(8, 4)),
    single(MS + "MatMulNBits", f(3, 40), u8(5, 3, 8), f(15), K=40, N=5, bits=4, block_size=16),
    single(
        MS + "MatMulNBits",
        f(2, 3, 48),
        u8(5, 3, 8),
        f(15),
        u8(10),
        None,
        f(5),
        K=48,
        N=5,
        bits=4,
        block_size=16,
    ),
    single(MS + "GatherBlockQuantized", u8(6, 16), ints(5, 0, 2), f(6, 2), block_size=16),
    single(MS + "DynamicQuantizeMatMul", f(3, 8), i8(8, 5), f(5) ** 2, np.zeros(5, np.int8), f(5)),
    single(MS + "MatMulIntegerToFloat", u8(3, 8), i8(8, 5), f(1), f(5), u8(1), np.zeros(5, np.int8), f(5)),
    single(
        MS + "QGemm", *quantised(3, 8), i8(5, 8), f() ** 2, np.int8(0), whole(np.int32, 5, high=99), transB=1
    ),
    single("MatMulInteger", u8(2, 5, 601), u8(601, 19), np.uint8(3), u8(19)),
    single(
        "ConvInteger",
        u8(2, 37, 7, 9),
        u8(5, 37, 3, 3),
        np.uint8(250),
        np.uint8(1),
        pads=[1, 0, 1, 2],
        strides=[1, 2],
    ),
    single(
        "QLinearConv",
        *quantised(1, 8, 6, 6),
        u8(5, 8, 3, 3),
        f(5) ** 2 / 99,
        np.uint8(128),
        *RESULT,
        whole(np.int32, 5, high=999),
    ),
    single(MS + "QLinearAdd", *quantised(3, 4), *quantised(4), *RESULT),
    single(MS + "QLinearMul", *quantised(3, 4), *quantised(4), *RESULT),
    single(MS + "QLinearSigmoid", *quantised(3, 4), *RESULT),
    single(MS + "QLinearLeakyRelu", *quantised(3, 4), *RESULT, alpha=0.2),
    single(MS + "QLinearGlobalAveragePool", *quantised(1, 3, 4, 4), *RESULT, channels_last=0),
    single(
        MS + "QLinearAveragePool", *quantised(1, 3, 5, 4), *RESULT, kernel_shape=[3, 3], pads=[1, 0, 1, 0]
    ),
    single(MS + "QLinearAveragePool", *quantised(1, 5, 4, 3), *RESULT, kernel_shape=[3, 1], channels_last=1),
    single(MS + "QLinearWhere", f(3, 1) > 0, *quantised(3, 4), *quantised(4), *RESULT),
    single("ImageScaler", f(1, 3, 2, 2), scale=0.5, bias=[1.0, 2.0, 3.0], opset=7),
    single("Affine", f(5), alpha=3.0, beta=-1.0, opset=7),
    single("Crop", f(1, 2, 6, 7), border=[1, 2, 3, 1], opset=7),
    single("Crop", f(1, 2, 6, 7), border=[2, 1, 0, 0], scale=[3, 4], opset=7),
    single("Shrink", f(19), lambd=-0.3, bias=2.0),
    single(MS + "QLinearConcat", *RESULT, *quantised(2, 3), *quantised(2, 2), axis=1, fed=3),
    single(
        "DequantizeLinear",
        whole(np.int8, 4, 6, low=-8, high=7).astype(INT4),
        f(4, 3),
        axis=1,
        block_size=2,
        fed=0,
    ),
    single("Upsample", f(1, 1, 3, 4), scales=[1.0, 1.0, 2.0, 1.5], mode="linear", opset=7),
    single("Resize", f(1, 1, 5, 4), np.float32([1, 1, 0.6, 2]), opset=10),
    single("Slice", f(4, 5), starts=[1], ends=[1000], axes=[1], opset=9),
    single("Pad", f(3, 4), pads=[1, 0, 0, 2], value=1.5, opset=10),
    single("Clip", f(9), min=-0.1, opset=10),
    single("TopK", f(3, 50), k=7, outputs="y,at", opset=9),
    single("Squeeze", f(1, 3, 1), axes=[2], opset=11),
    single("Split", f(6, 2), split=[1, 5], outputs="a,b", opset=11),
    single("LogSoftmax", f(2, 3, 4), opset=12),
    single("RoiAlign", f(1, 2, 8, 8), np.float32([[1, 1, 6, 5]]), ints(0), output_height=2, opset=10, fed=3),
    single("MaxRoiPool", f(1, 2, 8, 8), np.float32([[0, 1, 1, 6, 5]]), pooled_shape=[2, 3]),
    single("Unique", whole(np.int64, 300, high=40), outputs="y,first,inverse,counts", sorted=0),
    single("NonZero", f(9, 70) > 0.3),
    single(
        "NonMaxSuppression", f(2, 200, 4), f(2, 3, 200), ints(30), np.float32([0.3]), np.float32([0]), fed=2
    ),
    single(
        "LSTM",
        f(9, 2, 3),
        f(2, 20, 3),
        f(2, 20, 5),
        f(2, 40),
        np.int32([9, 4]),
        hidden_size=5,
        direction="bidirectional",
        outputs="y,h,c",
    ),
    single("GRU", f(7, 2, 3), f(1, 15, 3), f(1, 15, 5), f(1, 30), hidden_size=5, outputs="y,h"),
    single(
        "LSTM",
        f(3, 2, 3),
        f(1, 8, 3),
        f(1, 8, 2),
        None,
        np.int32([0, 2]),
        f(1, 2, 2),
        f(1, 2, 2),
        hidden_size=2,
        outputs="y,h,c",
    ),
    single("CumSum", f(3, 1000), np.int64(1)),
    single("Einsum", f(2, 3, 4), f(4, 5), f(2, 5), equation="bij,jk,bk->ib", fed=3),
    single(
        "TfIdfVectorizer",
        whole(np.int32, 2, 30, high=3),
        mode="TFIDF",
        min_gram_length=1,
        max_gram_length=2,
        max_skip_count=2,
        ngram_counts=[0, 2],
        pool_int64s=[1, 2, 0, 1, 3, 3],
        ngram_indexes=[0, 1, 2, 3],
        weights=[1.0, 2.0, 3.0, 4.0],
    ),
]


@pytest.mark.parametrize(
    ("model", "inputs"), AS_ONNXRUNTIME, ids=[m.graph.node[0].op_type for m, _ in AS_ONNXRUNTIME]
)
def test_as_onnxruntime(model, inputs, device):
    assert_agree(library.run(model, inputs, device), peer_outputs(model, inputs), 2e-4)


def test_fusions_for_diffusion_models_are_their_parts(device):
    """ONNX Runtime has these only on GPUs."""
    inputs = {"x": f(2, 3, 5, 4), "t": f(2, 3, 4)}
    constants = {"w": f(4, 3, 3, 4), "a": f(4), "b": f(4)}
    fused = [
        node(MS + "NhwcConv", "x,w,b", "c", pads=[1] * 4),
        node(MS + "GroupNorm", "c,a,b", groups=2, activation=1),
        node(MS + "BiasAdd", "t,a,t", "sum"),
        node(MS + "BiasSplitGelu", "sum,b", "z"),
    ]
    parts = [
        *(node("Transpose", name, name.upper(), perm=[0, 3, 1, 2]) for name in "xw"),
        node("Conv", "X,W,b", "c", pads=[1] * 4),
        node("GroupNormalization", "c,a,b", "g", num_groups=2),
        node(MS + "QuickGelu", "g", "s", alpha=1.0),
        node("Transpose", "s", perm=[0, 2, 3, 1]),
        node("Sum", "t,a,t,b", "sum"),
        node("Split", "sum", "left,right", axis=2, num_outputs=2),
        node("Gelu", "right", "gate"),
        node("Mul", "left,gate", "z"),
    ]
    expected = peer_outputs(model_of(parts, inputs, "yz", constants), inputs)
    assert_agree(library.run(model_of(fused, inputs, "yz", constants), inputs, device), expected)


@pytest.mark.parametrize("length", [1200, 521])
def test_a_long_fourier_transform(length, device):
    model, inputs = single("DFT", f(1, length, 1), onesided=1, opset=17)
    spectrum = np.fft.rfft(inputs["x0"].ravel().astype(float))
    assert_agree(
        library.run(model, inputs, device), {"y": np.float32(spectrum.view(float)).reshape(1, -1, 2)}, 1e-5
    )


GGUF = "q1_0 q2_0 q4_0 q4_1 q5_0 q5_1 q8_0 q8_1 q2_k q3_k q4_k q5_k q6_k q8_k"
GGUF += " iq4_nl iq4_xs tq1_0 tq2_0 mxfp4 nvfp4"


@pytest.mark.parametrize("name", GGUF.split())
def test_gguf_blocks_as_onnx_decodes_them(name):
    from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[f"gguf:{name}"]]
    model, inputs = single(
        "DequantizePacked", u8(40 * size), format=f"gguf:{name}", shape=[20, 2 * elements], opset=29
    )
    with np.errstate(all="ignore"):
        [want] = ReferenceEvaluator(model).run(None, inputs)
    np.testing.assert_array_equal(library.run(model, inputs, "cpu")["y"], want)


@pytest.mark.parametrize("dtype", [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)])
def test_integers_are_exact_over_their_whole_range(dtype, device):
    a, b = whole(dtype, 67), whole(dtype, 67) >> whole(dtype, 67, high=np.iinfo(dtype).bits - 3) | 2
    expected = {
        "Add": a + b,
        "Sub": a - b,
        "Mul": a * b,
        "Div": (a - np.fmod(a, b)) // b,
        "Mod": a % b,
        "Max": np.maximum(a, b),
        "Less": a < b,
        "BitwiseXor": a ^ b,
    }
    model = model_of([node(op, "a,b", op) for op in expected], {"a": a, "b": b}, expected)
    assert_agree(library.run(model, {"a": a, "b": b}, device), expected)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float16, 2**-10), (BFLOAT16, 2**-7), (np.float64, 1e-13)]
)
def test_a_product_in_each_float_type(dtype, tolerance, device):
    a, b = (NUMBERS.standard_normal(shape).astype(dtype) for shape in [(5, 300), (300, 7)])
    model, inputs = single("MatMul", a, b)
    got = library.run(model, inputs, device)["y"]
    assert got.dtype == dtype
    np.testing.assert_allclose(got.astype(float), a.astype(float) @ b.astype(float), tolerance, tolerance)


@pytest.mark.parametrize("version", [11, 13])
def test_a_quantised_softmax(version, device):
    """ONNX Runtime's own works from a table, so the expected values come from the float operator."""
    x, scale, zero = quantised(2, 3, 4)
    model, inputs = single(MS + "QLinearSoftmax", x, scale, zero, np.float32(1 / 256), np.uint8(0), axis=1)
    model.graph.node[0].attribute.append(helper.make_attribute("opset", version))
    real = peer_outputs(*single("Softmax", (np.float32(x) - zero) * scale, axis=1, opset=version))["y"]
    np.testing.assert_allclose(library.run(model, inputs, device)["y"], real * 256, 0, 0.501)


def test_an_lstm_with_quantised_weights(device):
    x, w, r, scales = f(6, 2, 3), i8(2, 3, 20), i8(2, 5, 20), f(2, 20) ** 2 / 9
    settings = {"hidden_size": 5, "direction": "bidirectional"}
    quantising = scales, np.zeros((2, 20), np.int8), np.float32([0.01, 0.02]), np.int8([3, -2])
    model, inputs = single(MS + "DynamicQuantizeLSTM", x, w, r, *[None] * 5, *quantising, **settings)
    real_r = (r - quantising[3][:, None, None]) * quantising[2][:, None, None]
    real = single("LSTM", x, (w * scales[:, None]).swapaxes(1, 2), real_r.swapaxes(1, 2), **settings)
    assert_agree(library.run(model, inputs, device), peer_outputs(*real))


def drawn(device, op, *inputs, seed=1.0, **attributes):
    model, given = single(op, *inputs, seed=seed, **attributes)
    return library.run(model, given, device)["y"].ravel()


def distance_from(distribution, samples):
    """Kolmogorov and Smirnov's statistic. A true sample exceeds 2 once in 1500."""
    expected = np.array([distribution(x) for x in np.sort(samples)])
    return np.abs(expected - np.arange(len(samples)) / len(samples)).max() * math.sqrt(len(samples))


def test_random_numbers_have_their_distributions(device):
    count = 20_000
    uniform = drawn(device, "RandomUniform", shape=[count], low=2.0, high=6.0)
    assert distance_from(lambda x: (x - 2) / 4, uniform) < 2
    assert abs(np.corrcoef(uniform[1:], uniform[:-1])[0, 1]) < 4 / math.sqrt(count)
    normal = drawn(device, "RandomNormalLike", f(count), mean=1.0, scale=3.0)
    assert distance_from(lambda x: (1 + math.erf((x - 1) / 3 / math.sqrt(2))) / 2, normal) < 2
    assert drawn(device, "Bernoulli", np.full(count, 0.3, np.float32)).mean() == pytest.approx(0.3, abs=0.013)
    classes = drawn(device, "Multinomial", np.log(np.float32([[1, 2, 7]])), sample_size=count)
    assert np.bincount(classes) / count == pytest.approx([0.1, 0.2, 0.7], abs=0.013)


def test_a_seed_repeats_its_numbers_on_every_device(device):
    first = drawn("cpu", "RandomUniform", shape=[99])
    np.testing.assert_array_equal(drawn(device, "RandomUniform", shape=[99]), first)
    assert not np.any(drawn(device, "RandomUniform", shape=[99], seed=2.0) == first)


def test_two_random_nodes_without_seeds_differ():
    model = model_of([node("RandomNormal", "", name, shape=[99]) for name in "ab"], {}, "ab")
    assert not np.any(np.equal(*library.run(model, {}, "cpu").values()))


OVERFLOWS = {
    "large weights": ([node("MatMul", "x,w", "h")], 1e5),
    "layers that amplify": ([node("MatMul", "x,w", "a"), node("MatMul", "a,w", "h")], 200),
    "a large factor": ([node("Mul", "x,large", "a"), node("MatMul", "a,w", "h")], 1),
    "squares": ([node("MatMul", "x,w", "a"), node("Mul", "a,a", "h")], 100),
    "exponentials": ([node("MatMul", "x,w", "a"), node("Exp", "a", "h")], 4),
}


@pytest.mark.parametrize("kind", OVERFLOWS)
def test_float16_precision_keeps_what_would_overflow_in_float32(kind, device):
    nodes, gain = OVERFLOWS[kind]
    constants = {"w": f(32, 32) * np.float32(gain), "large": np.float32(60_000), "v": f(32, 8)}
    inputs = {"x": f(16, 32)}
    model = model_of([*nodes, node("MatMul", "h,v")], inputs, "y", constants)
    assert np.abs(peer_outputs(model_of(nodes, inputs, "h", constants), inputs)["h"]).max() > 65504
    assert_agree(library.run(model, inputs, device, "precision=f16"), peer_outputs(model, inputs), 2e-2)
