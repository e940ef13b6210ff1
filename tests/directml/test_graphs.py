import ctypes as c
import json
import os

import numpy as np
import pytest

from client import (
    ARENAS,
    HALF_PRECISION,
    NO_META_COMMANDS,
    S_OK,
    VOLATILE,
    binding,
    bindings,
    check,
    compile_graph,
    create_device,
    created,
    drive,
    execute,
    initializer_of,
    table_desc,
)
from descriptions import Op, Tensor, assert_right
from header import array_of, struct
from oracle import f32, onnx_op, reals, u8


@pytest.fixture
def plans(tmp_path, monkeypatch):
    """Gives the kernels of each program that was compiled."""
    monkeypatch.setenv("NNPASS_DIRECTML_EXPLAIN", str(tmp_path / "plans"))
    return lambda: [json.loads(file.read_text())["kernels"] for file in sorted(tmp_path.glob("plans/*.json"))]


def convolution(x, w, y, **fields):
    ones, zeros = [1, 1], [0, 0]
    window = {
        "Strides": ones,
        "Dilations": ones,
        "StartPadding": ones,
        "EndPadding": ones,
        "OutputPadding": zeros,
    }
    return Op(
        "CONVOLUTION", Input=x, Filter=w, Output=y, Mode="CROSS_CORRELATION", GroupCount=1, **window, **fields
    )


X, W = reals(1, 4, 6, 5, low=-1, high=1), reals(8, 4, 3, 3, low=-1, high=1)
SUMS = onnx_op("Conv", X, W, pads=[1] * 4)


@pytest.mark.parametrize("kind", ["constant", "owned", "owned on an upload heap"])
def test_a_block_is_one_kernel(device, plans, kind):
    """Convolution, batch norm and ReLU, whose weights are transposed first. The nodes are out of order."""
    statistics = list(reals(4, 1, 8, 1, 1, low=0.5))
    mean, variance, scale, bias = statistics
    y = np.maximum((SUMS - mean) / np.sqrt(variance + 0.01) * scale + bias, 0)
    stored = f32(W.swapaxes(2, 3))
    weights = [Tensor(array, owned=kind != "constant") for array in [stored.swapaxes(2, 3), *statistics]]
    names = dict(zip(["Mean", "Variance", "Scale", "Bias"], weights[1:], strict=True))
    nodes = [
        Op("ACTIVATION_RELU", Input=y, Output=y),
        Op("BATCH_NORMALIZATION", Input=y, Output=y, Epsilon=0.01, **names),
        convolution(X, W, y),
        Op("ELEMENT_WISE_IDENTITY", Input=weights[0], Output=W),
    ]
    readers = [(3, 0), (1, 1), (1, 2), (1, 3), (1, 4)]
    inputs, edges = [(0, 2, 0)], [(3, 0, 2, 1), (2, 0, 1, 0), (1, 0, 0, 0)]
    if kind == "constant":
        nodes += [stored, *statistics]
        edges += [(4 + i, 0, *reader) for i, reader in enumerate(readers)]
    else:
        inputs += [(1 + i, *reader) for i, reader in enumerate(readers)]
    compiled = compile_graph(device, nodes, inputs, edges, [(0, 0, 0)], VOLATILE | NO_META_COMMANDS)
    assert_right(
        execute(device, compiled, [X, *weights][: len(inputs)], [y], owned_on_host="upload" in kind), [y]
    )
    assert [len(kernels) for kernels in plans()] == ([1] if kind == "constant" else [1, 1])


def test_joins_splits_and_repeats_cost_no_kernel(device, plans):
    halves = [f32(half) for half in np.split(X, 2, 1)]
    y = onnx_op("Conv", np.concatenate(halves[::-1], 1), W, pads=[1] * 4)
    nodes = [
        Op("SPLIT", Input=X, OutputTensors=halves, Axis=1),
        Op("JOIN", InputTensors=halves, Output=X, Axis=1),
        W,
        convolution(X, W, y),
        convolution(X, W, y),
        Op("ELEMENT_WISE_ADD", A=y, B=y, Output=y),
    ]
    edges = [
        (0, 0, 1, 1),
        (0, 1, 1, 0),
        (1, 0, 3, 0),
        (2, 0, 3, 1),
        (1, 0, 4, 0),
        (2, 0, 4, 1),
        (3, 0, 5, 0),
        (4, 0, 5, 1),
    ]
    compiled = compile_graph(device, nodes, [(0, 0, 0)], edges, [(5, 0, 0)])
    assert_right(execute(device, compiled, [X], [y]), [2 * y])
    assert [len(kernels) for kernels in plans()] == [1]


def test_an_edge_is_a_buffer_that_each_reader_sees_in_its_own_way(device):
    x = reals(2, 4)
    written = np.asfortranarray(-x)
    memory = f32(written.T).ravel()
    views = [
        memory.reshape(2, 4),
        np.broadcast_to(memory[::3], (2, 3)),
        memory.view(np.uint8),
        memory.view(np.int64),
    ]
    nodes = [Op("ELEMENT_WISE_NEGATE", Input=x, Output=written)]
    expected = [written, *(np.array(view, order="C") for view in views), u8(x.view(np.uint8))]
    nodes += [
        Op("ELEMENT_WISE_IDENTITY", Input=a, Output=b)
        for a, b in zip([*views, expected[-1]], expected[1:], strict=True)
    ]
    edges = [(0, 0, 1 + i, 0) for i in range(4)]
    compiled = compile_graph(device, nodes, [(0, 0, 0), (0, 5, 0)], edges, [(i, 0, i) for i in range(6)])
    assert_right(execute(device, compiled, [x], expected), expected)


def test_a_graph_of_constants_with_an_output_twice_and_an_idle_input(device):
    x = reals(5)
    nodes = [x, Op("ELEMENT_WISE_EXP", Input=x, Output=x)]
    compiled = compile_graph(device, nodes, [], [(0, 0, 1, 0)], [(1, 0, 0), (1, 0, 1)], InputCount=1)
    assert_right(execute(device, compiled, [None], [x, x]), [np.exp(x)] * 2)


def test_a_single_operator_in_channels_last_with_owned_weights(device):
    def last(array):
        return np.float16(array.transpose(0, 2, 3, 1)).copy().transpose(0, 3, 1, 2)

    y = onnx_op("Conv", f32(last(X)), f32(last(W)), pads=[1] * 4) + 0.5
    bias = Tensor(np.full((1, 8, 1, 1), 0.5, np.float16), owned=True)
    check(device, convolution(last(X), Tensor(last(W), owned=True), last(y), Bias=bias), HALF_PRECISION)


def test_one_initializer_for_several_layers_that_share_their_buffers(device):
    """The initializer and the table start out empty, and the last layer adds in place."""
    x, first, second = reals(1, 2, 3, 3), *(Tensor(w, owned=True) for w in reals(2, 2, 2, 3, 3) / 4)
    y = x + onnx_op("Conv", onnx_op("Conv", x, first.array, pads=[1] * 4), second.array, pads=[1] * 4)
    ops = [convolution(x, first, x), convolution(x, second, x), Op("ELEMENT_WISE_ADD", A=x, B=x, Output=x)]
    layers = [op.compile(device) for op in ops]
    initializer = initializer_of(device)
    assert initializer.Reset(3, (c.c_uint64 * 3)(*(layer.pointer for layer in layers))) == S_OK
    for arena in ARENAS.values():
        arena.clear()
    kept = [
        ARENAS["persistent"].take(one.properties().PersistentResourceSize, alignment=256) for one in layers
    ]
    most = max(one.properties().TemporaryResourceSize for one in [initializer, *layers])
    temporary = ARENAS["temporary"].take(most, alignment=256)
    picture = ARENAS["outputs"].holding(Tensor(x))
    a, b = (ARENAS[name].take(x.nbytes) for name in ("inputs", "owned"))
    nothing = struct("DML_BUFFER_BINDING")
    weights = [[nothing, ARENAS["owned"].holding(w), nothing] for w in (first, second)]
    arrays = [struct("DML_BUFFER_ARRAY_BINDING", Bindings=listed) for listed in [*weights, []]]
    owned = [struct("DML_BINDING_DESC", Type="BUFFER_ARRAY", Desc=array) for array in arrays]

    table = created("IDMLBindingTable", device.CreateBindingTable, None)
    recorder, commands = created("IDMLCommandRecorder", device.CreateCommandRecorder), drive("begin")
    for arena in ARENAS.values():
        drive("copy", arena.buffer, arena.upload, 1)
    for dispatchable, inputs, outputs, persistent in [
        (initializer, (3, array_of("DML_BINDING_DESC", owned)), kept, None),
        (layers[0], bindings([picture, None, None]), [a], kept[0]),
        (layers[1], bindings([a, None, None]), [b], kept[1]),
        (layers[2], bindings([b, picture]), [picture], None),
    ]:
        assert table.Reset(table_desc(dispatchable)) == S_OK
        table.BindInputs(*inputs)
        table.BindOutputs(*bindings(outputs))
        table.BindPersistentResource(binding(persistent))
        table.BindTemporaryResource(binding(temporary))
        recorder.RecordDispatch(commands, dispatchable, table)
        drive("barrier")
    drive("copy", ARENAS["outputs"].buffer, ARENAS["outputs"].readback, 0)
    drive("submit_and_wait")
    assert_right([Tensor(y).read(ARENAS["outputs"].read(picture))], [y])


def test_half_precision_is_only_used_if_it_is_allowed(monkeypatch):
    monkeypatch.setenv("NNPASS_OPTIONS", "pin=shared.tiled_product")
    device = create_device()
    graph = [convolution(X, W, SUMS), W], [(0, 0, 0)], [(1, 0, 0, 1)], [(0, 0, 0)]
    compiled = [compile_graph(device, *graph, flags) for flags in (0, HALF_PRECISION)]
    errors = [abs(execute(device, one, [X], [SUMS])[0] - SUMS).max() for one in compiled]
    assert errors[0] < 1e-5 < errors[1] < 1e-2


def test_pins_and_tuning_files_come_from_the_environment(device, plans, monkeypatch, tmp_path):
    op = convolution(X, W, SUMS)
    op.compile(device)
    usual = plans()[0][0]
    other = "shared.tiled_product" if usual["name"] == "shared.reduce" else "shared.reduce"
    monkeypatch.setenv("NNPASS_OPTIONS", f"pin={other}@CONVOLUTION")
    check(create_device(), op)
    entry = {"device": "d3d12:software:8", "problem": usual["problem"], "kernel": other}
    entry["kernel_version"] = os.environ["NNPASS_VERSION"]
    (tmp_path / "tuning.json").write_text(
        json.dumps({"format": "nnpass-tuning", "version": 1, "entries": [entry]})
    )
    monkeypatch.setenv("NNPASS_OPTIONS", f"tuning={tmp_path}/tuning.json")
    check(create_device(), op)
    assert [kernels[0]["name"] for kernels in plans()[1:]] == [other] * 2


def test_the_environment_can_ask_for_tuning(monkeypatch, tmp_path, capfd):
    monkeypatch.setenv("NNPASS_DIRECTML_TUNE", str(tmp_path / "tuning.json"))
    monkeypatch.setenv("NNPASS_DIRECTML_TUNE_SECONDS", "1")
    check(create_device(), convolution(X, W, SUMS))
    assert "tuning tried" in capfd.readouterr().err
    assert json.loads((tmp_path / "tuning.json").read_text())["format"] == "nnpass-tuning"


def test_a_plug_in_comes_from_the_environment(plans, monkeypatch):
    monkeypatch.setenv("NNPASS_DIRECTML_PLUGINS", os.environ["NNPASS_DIRECTML_TEST_PLUGIN"])
    x = reals(6)
    for flags in (0, VOLATILE):
        check(create_device(), Op("ACTIVATION_SOFTSIGN", Input=x, Output=x + 100), flags)
    assert [kernels[0]["name"] for kernels in plans()] == ["test.marked"] * 2
