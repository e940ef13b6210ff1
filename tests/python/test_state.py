"""Key-value caches and other state: updates in place, histories that grow, and Python's Bindings."""

import numpy as np
import onnx
import pytest

from graphs import assert_agree, model_of, node, noise, peer_outputs, peer_session
from packages import import_or_skip

nnpass = import_or_skip("nnpass")
HEADS, KEY_HEADS, HEAD, PLACES = 4, 2, 16, 40
ANGLES = np.outer(np.arange(PLACES), 100.0 ** -np.linspace(0, 1, HEAD // 2)).astype(np.float32)


def attention_inputs(totals, tokens=1, places=PLACES):
    cache = noise(len(totals), KEY_HEADS, places, HEAD)
    x = noise(len(totals), tokens, (HEADS + 2 * KEY_HEADS) * HEAD)
    return {
        "x": x,
        "k": cache,
        "v": -cache,
        "last": np.int32(totals) - 1,
        "total": np.array(max(totals), np.int32),
    }


def attention_model(inputs, free=None):
    attention = node(
        "com.microsoft.GroupQueryAttention",
        "x,,,k,v,last,total,cos,sin",
        "y,keys,values",
        num_heads=HEADS,
        kv_num_heads=KEY_HEADS,
        do_rotary=1,
    )
    angles = {"cos": np.cos(ANGLES), "sin": np.sin(ANGLES)}
    return model_of([attention], inputs, ["y", "keys", "values"], angles, free=free)


@pytest.mark.parametrize(("totals", "tokens"), [([7, PLACES], 1), ([20], 6)])
def test_a_cache_is_right_in_place_and_apart(totals, tokens, device):
    inputs = attention_inputs(totals, tokens)
    model = attention_model(inputs)
    program, expected = nnpass.compile(model, device), peer_outputs(model, inputs)
    assert program.outputs[1].shape == inputs["k"].shape, "the total length needs no stage"
    assert_agree(program.run(inputs), expected)

    caches = {name: program.device.array(inputs[name]) for name in "kv"}
    results = program.run(inputs | caches, out={"keys": caches["k"], "values": caches["v"]})
    for batch, total in enumerate(totals):
        # What lies after the tokens is not even cleared.
        for past, present in [("k", "keys"), ("v", "values")]:
            expected[present][batch, :, total:] = inputs[past][batch, :, total:]
    assert_agree({name: np.asarray(y) for name, y in results.items()}, expected)


def test_a_long_cache_is_copied_and_cleared_on_the_cpu():
    inputs = attention_inputs([7, 33], places=5000)
    model = attention_model(inputs)
    assert_agree(nnpass.compile(model, "cpu").run(inputs), peer_outputs(model, inputs))


@pytest.mark.parametrize("options", [{}, {"without": "chains"}], ids=["fused", "apart"])
def test_unused_places_may_hold_anything(options, device):
    inputs = attention_inputs([7, 9])
    model = attention_model(inputs)
    expected, program = peer_outputs(model, inputs), nnpass.compile(model, device, **options)
    inputs["k"][:, :, 9:] = inputs["v"][:, :, 9:] = np.nan
    caches = {name: program.device.array(inputs[name]) for name in "kv"}
    y = program.run(inputs | caches, out={"keys": caches["k"], "values": caches["v"]})["y"]
    assert_agree({"y": y.numpy()}, {"y": expected["y"]})


def test_a_total_beyond_the_places_needs_a_declared_present():
    inputs = attention_inputs([6], places=5)
    model = attention_model(inputs)
    with pytest.raises(nnpass.Error, match="for a cache that does not grow, the total length 6 is outside"):
        nnpass.compile(model, "cpu").run(inputs)
    present = onnx.helper.make_tensor_value_info("keys", onnx.TensorProto.FLOAT, [1, KEY_HEADS, 6, HEAD])
    model.graph.output[1].CopyFrom(present)
    assert_agree(nnpass.compile(model, "cpu").run(inputs), peer_outputs(model, inputs))


def test_a_cache_may_not_be_bound_to_a_longer_one_with_other_strides():
    inputs = attention_inputs([6], places=5)
    free = {name: [1, KEY_HEADS, "past", HEAD] for name in "kv"}
    program = nnpass.compile(attention_model(inputs, free), "cpu", constant="total=6")
    longer = np.zeros((1, KEY_HEADS, 6, HEAD), np.float32)
    del inputs["total"]
    inputs["k"] = longer.reshape(-1)[: inputs["k"].size].reshape(inputs["k"].shape)
    with pytest.raises(nnpass.Error, match='input "k" and output "keys" overlap'):
        program.run(inputs, out={"keys": longer})


def run_frames(program, session, frames, first_state, fed):
    """Twice, with a reset between, beside ONNX Runtime with its outputs fed back by hand."""
    bindings, history = nnpass.Bindings(program), nnpass.History(program)
    for _ in range(2):
        state = first_state
        for frame in frames:
            expected = peer_outputs(session, frame | state)
            state = {name: expected[output] for name, output in fed.items()}
            for name, x in frame.items():
                bindings.set(name, x)
            history.advance(bindings)
            bindings.run()
            assert_agree({"y": bindings.output("y").numpy()}, {"y": expected["y"]})
        history.reset()
    return bindings, history


def test_a_cache_that_grows_by_concat_is_fed_back(device):
    nodes = [
        node("Neg", "x", "new"),
        node("Concat", "past,new", "present", axis=2),
        node("Transpose", "present", "keys", perm=[0, 1, 3, 2]),
        node("MatMul", "x,keys", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights,present"),
    ]
    empty = {"past": noise(1, 2, 0, 8)}
    free = {"x": [1, 2, "tokens", 8], "past": [1, 2, "length", 8]}
    model = model_of(nodes, empty | {"x": noise(1, 2, 1, 8)}, ["y", "present"], free=free)
    program = nnpass.compile(model, device, feedback="past=present", size=["tokens=1,2..4", "length=0..9"])
    frames = [{"x": noise(1, 2, tokens, 8) + i} for i, tokens in enumerate([3, 1, 1, 4])]
    bindings, history = run_frames(program, peer_session(model), frames, empty, {"past": "present"})

    history.advance(bindings)
    first = bindings.output("past.next")
    bindings.set("x", frames[0]["x"][:, :, :1])
    history.reset()
    for _ in range(9):
        history.advance(bindings)
        bindings.run()
    # The second token went into the tensor that the first had.
    np.testing.assert_array_equal(first.numpy()[:, :, 1], -frames[0]["x"][:, :, 0])
    with pytest.raises(nnpass.Error, match=r'input "past": it would outgrow its range of 0\.\.9'):
        history.advance(bindings)


def test_a_cache_of_fixed_places_is_fed_back(device):
    first = attention_inputs([1])
    free = {name: [1, KEY_HEADS, "past", HEAD] for name in "kv"}
    model = attention_model(first, free)
    program = nnpass.compile(model, device, feedback=["k=keys", "v=values"], size=f"past={PLACES}")
    state = {name: np.zeros_like(first[name]) for name in "kv"}
    frames = [
        {"x": first["x"] * total, "last": np.int32([total - 1]), "total": np.array(total, np.int32)}
        for total in (1, 2, 3)
    ]
    run_frames(program, peer_session(model), frames, state, {"k": "keys", "v": "values"})


def test_a_state_s_shape_follows_from_the_output_that_feeds_it():
    nodes = [
        node("AveragePool", "x", "small", kernel_shape=[2, 2], strides=[2, 2]),
        node("Add", "small,state", "sum"),
        node("Tanh", "sum", "y"),
        node("Neg", "y", "next"),
    ]
    state = {"state": np.zeros((1, 1, 1, 1), np.float32)}
    free = {"x": [1, 3, "h", "w"], "state": ["a", "b", "c", "d"]}
    model = model_of(nodes, state | {"x": noise(1, 3, 6, 9)}, ["y", "next"], free=free)
    program = nnpass.compile(model, "cpu", feedback="state=next", shape="x=1x3x4..16x4..16")
    frames = [{"x": noise(1, 3, 6, 9) + i} for i in range(3)]
    run_frames(program, peer_session(model), frames, state, {"state": "next"})


def test_values_and_slices(device):
    inputs = {"x": noise(8, 8), "gain": np.float32([2])}
    nodes = [node("MatMul", "x,x", "square"), node("Mul", "square,gain", "a"), node("MatMul", "a,x")]
    model = model_of(nodes, inputs, "y")
    bindings = nnpass.Bindings(nnpass.compile(model, device, by_value="gain"))
    bindings.set("x", inputs["x"])
    with pytest.raises(nnpass.Error, match='input "gain": it is int32, but the program takes float32'):
        bindings.set_value("gain", np.int32([2]))
    with pytest.raises(nnpass.Error, match='output "y" needs an Array'):
        bindings.set("y", inputs["x"])
    bindings.set_value("gain", 5)
    assert bindings.measure_slices(10.0) == 1
    bindings.set_value("gain", 2)
    for index in range(2):
        bindings.set_slice(index, 2)
        bindings.run()
    assert_agree({"y": bindings.output("y").numpy()}, peer_outputs(model, inputs))


def test_a_large_output_s_memory_is_used_again_only_once_no_view_is_left():
    x = np.ones((256, 256), np.float32)
    program = nnpass.compile(model_of([node("Neg", "x")], {"x": x}, "y"), "cpu")
    row = program.run({"x": x})["y"][0]
    address = row.ctypes.data
    other = program.run({"x": 2 * x})["y"]
    assert other.ctypes.data != address and (row == -1).all()
    del row
    assert program.run({"x": x})["y"].ctypes.data == address
