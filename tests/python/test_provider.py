"""nnpass inside the stock ONNX Runtime, against its CPU provider."""

import collections
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import real_models
from command_line import PROGRAM, ROOT
from graphs import assert_agree, ints, model_of, node, peer_outputs
from node_cases import KNOWN, as_onnx_says, node_cases
from packages import import_or_skip

nnpass = import_or_skip("nnpass.ort", "lib/libnnpass_ort.so")
UPSCALE = ROOT / "demo/upscale.onnx"
RANDOM = np.random.default_rng(1)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def session_on(device, model, config=(), **options):
    settings = nnpass.ort.options(device, **options)
    settings.intra_op_num_threads = 1
    settings.log_severity_level = 4
    for entry in {"session.record_ep_graph_assignment_info": "1", **dict(config)}.items():
        settings.add_session_config_entry(*entry)
    source = model if isinstance(model, Path | str) else model.SerializeToString()
    return onnxruntime.InferenceSession(source, settings, enable_fallback=False)


def shares(session):
    """For each provider, the operators of each of its partitions."""
    result = collections.defaultdict(list)
    for part in session.get_provider_graph_assignment_info():
        result[part.ep_name].append(sorted(node.op_type for node in part.get_nodes()))
    return {name: sorted(parts) for name, parts in result.items()}


def is_one_partition(session):
    return [(name, len(parts)) for name, parts in shares(session).items()] == [("nnpass", 1)]


def expect_as_on_cpu(session, model, inputs):
    assert_agree(peer_outputs(session, inputs), peer_outputs(model, inputs))


def test_shapes_may_change_and_threads_may_share_a_session(device):
    session = session_on(device, UPSCALE, shape="input=1x3x4..16x4..16")
    assert is_one_partition(session)
    inputs = [{"input": floats(1, 3, 4 + i, 16 - i)} for i in range(8)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda given: peer_outputs(session, given), inputs * 2))
    for given, result in zip(inputs * 2, results, strict=True):
        assert_agree(result, peer_outputs(UPSCALE, given))
    with pytest.raises(Exception, match=r"takes 1x3x4\.\.16x4\.\.16"):
        session.run(None, {"input": floats(1, 3, 17, 4)})


def test_minilm_is_one_partition():
    session = session_on("cpu", real_models.minilm())
    assert is_one_partition(session)
    for sentences in [["the cat sat", "a dog"], ["one more time please"]]:
        expect_as_on_cpu(session, real_models.minilm(), real_models.minilm_inputs(*sentences))


def test_what_nnpass_lacks_is_left_to_onnxruntime(device):
    """The second Relu cannot join the first, as a path between them leads through the CPU provider."""
    nodes = [
        node("Relu", "x", "a"),
        node("com.microsoft.Inverse", "a", "b"),
        node("Neg", "x", "c"),
        node("Add", "b,c", "d"),
        node("Relu", "d", "y"),
        node("Cast", "c", "text", to=TensorProto.STRING),
        node("Cast", "text", "z", to=TensorProto.FLOAT),
    ]
    inputs = {"x": floats(3, 3) + 5 * np.eye(3, dtype=np.float32)}
    model = model_of(nodes, inputs, ["y", "z"])
    session = session_on(device, model, explain="why.txt")
    assert shares(session)["nnpass"] == [["Add", "Relu"], ["Neg", "Relu"]]
    expect_as_on_cpu(session, model, inputs)
    report = Path("why.txt").read_text()
    assert "the operator com.microsoft.Inverse" in report and report.count("\npartition ") == 2


def test_a_refusal_is_found_although_sizes_are_free():
    inputs = {"x": floats(2, 3), "text": floats(3)}
    nodes = [node("Relu", "x", "a"), node("RandomUniformLike", "text", "r"), node("Round", "a", "y")]
    model = model_of(nodes, inputs, ["y", "r"], free={"x": ["n", 3]})
    session = session_on("cpu", model, explain="why.txt")
    assert shares(session)["nnpass"] == [["Relu", "Round"]]
    first, second = (session.run(["r"], inputs)[0] for _ in range(2))
    assert not np.array_equal(first, second)
    assert "cpu." in Path("why.txt").read_text()


@pytest.mark.parametrize("operator", ["Bernoulli", "Multinomial"])
def test_each_run_draws_anew(operator):
    inputs = {"x": np.full((64, 8), 0.5, np.float32)}
    session = session_on("cpu", model_of([node(operator, "x")], inputs, ["y"]))
    assert not np.array_equal(session.run(None, inputs), session.run(None, inputs))


def test_an_index_past_its_table_fails_the_run(device):
    model = model_of([node("Gather", "table,i")], {"i": np.int64([0])}, ["y"], {"table": np.float32([1, 2])})
    session = session_on(device, model)
    with pytest.raises(Exception, match="the index 2 is outside"):
        session.run(None, {"i": np.int64([2])})
    assert session.run(None, {"i": np.int64([1])})[0].tolist() == [2]


def test_an_input_with_a_default_takes_a_value(device):
    inputs, default = {"x": floats(2), "w": floats(2)}, {"w": floats(2)}
    model = model_of([node("Mul", "x,w")], inputs, ["y"], default)
    session = session_on(device, model)
    assert shares(session)["nnpass"] == [["Mul"]]
    for given in (inputs, {"x": inputs["x"]}):
        expect_as_on_cpu(session, model, given)


def test_a_shape_without_a_name_is_the_models_and_not_each_partitions():
    inputs = {"x": floats(2, 3, 3) + 5 * np.eye(3, dtype=np.float32)}
    nodes = [node("ReduceMax", "x,first", "a"), node("com.microsoft.Inverse", "a", "b"), node("Neg", "b")]
    model = model_of(nodes, inputs, ["y"], {"first": ints(0)}, free={"x": ["n", 3, 3]})
    expect_as_on_cpu(session_on("cpu", model, shape=((2, 4), 3, 3)), model, inputs)


def test_sizes_that_depend_on_data_and_empty_tensors(device):
    inputs = {"x": np.float32([1, 0, 2, 0])}
    model = model_of(
        [node("NonZero", "x", "y"), node("Neg", "x", "z")], inputs, ["y", "z"], free={"x": ["n"]}
    )
    session = session_on(device, model)
    assert is_one_partition(session)
    for x in [[1, 0, 2, 0], [0, 0, 0, 0], []]:
        expect_as_on_cpu(session, model, {"x": np.float32(x)})


def test_the_body_of_a_branch(device):
    def branch(op):
        result = helper.make_tensor_value_info(op, TensorProto.FLOAT, [4])
        return helper.make_graph([node(op, "a,w", op)], op, [], [result])

    inputs = {"x": floats(4), "c": np.array(True)}
    nodes = [
        node("Relu", "x", "a"),
        node("If", "c", "b", then_branch=branch("Add"), else_branch=branch("Mul")),
    ]
    model = model_of([*nodes, node("Neg", "b")], inputs, ["y"], {"w": floats(4)})
    session = session_on(device, model)
    for condition in (True, False):
        expect_as_on_cpu(session, model, inputs | {"c": np.array(condition)})


def test_four_bit_weights_and_an_initializer_that_is_overridden():
    inputs = {"x": floats(2, 4), "bias": floats(4)}
    nodes = [node("DequantizeLinear", "q,s", "w"), node("Mul", "x,w", "a"), node("Add", "a,bias")]
    model = model_of(nodes, inputs, ["y"], {"s": np.float32(0.5), "bias": floats(4)})
    model.graph.initializer.append(helper.make_tensor("q", TensorProto.INT4, [4], [-8, -1, 3, 7]))
    session = session_on("cpu", model)
    assert is_one_partition(session)
    expect_as_on_cpu(session, model, inputs)
    expect_as_on_cpu(session, model, {"x": inputs["x"]})


def test_values_stay_on_the_device(device):
    inputs = {"x": floats(2, 6)}
    model = model_of([node("Reshape", "x,s", "a"), node("Add", "a,a")], inputs, ["y"], {"s": ints(2, 6)})
    session = session_on(device, model)
    memory = nnpass.ort.device(device).memory_info(onnxruntime.OrtDeviceMemoryType.DEFAULT)
    if device == "cpu":
        assert memory is None
        return
    x, y, z = (
        onnxruntime.OrtValue.ortvalue_from_shape_and_type([2, 6], np.float32, memory_info=memory)
        for _ in "xyz"
    )
    onnxruntime.copy_tensors([onnxruntime.OrtValue.ortvalue_from_numpy(inputs["x"])], [z])
    onnxruntime.copy_tensors([z], [x])
    binding = session.io_binding()
    for source, target in [(x, y), (y, x), (x, y)]:
        binding.bind_ortvalue_input("x", source)
        binding.bind_ortvalue_output("y", target)
        session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], 8 * inputs["x"])


def test_a_session_may_be_given_every_device_as_genai_does():
    nnpass.ort.device()
    settings = onnxruntime.SessionOptions()
    settings.add_provider_for_devices([d for d in onnxruntime.get_ep_devices() if d.ep_name == "nnpass"], {})
    inputs = {"x": floats(2, 6)}
    model = model_of([node("Add", "x,x")], inputs, ["y"])
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings, enable_fallback=False)
    expect_as_on_cpu(session, model, inputs)


def test_a_plugin_and_a_pin_are_options():
    plugin = PROGRAM.parents[1] / "lib/libtied_a.so"
    if not plugin.exists() and not os.environ.get("CI"):
        pytest.skip("the tests' plug-ins are not built")
    inputs = {"x": floats(4)}
    model = model_of([node("Relu", "x")], inputs, ["y"])
    expect_as_on_cpu(session_on("cpu", model, plugin=plugin, priority="tied.a=200"), model, inputs)
    pinned = session_on("cpu", model, plugin=plugin, priority="tied.a=200", pin="tied.a")
    np.testing.assert_array_equal(pinned.run(None, inputs)[0], inputs["x"] + 0xA)


@pytest.mark.parametrize("embeds", ["0", "1"])
def test_an_epcontext_model_is_written_moved_and_loaded(device, embeds):
    inputs = {"x": floats(3, 3) + 5 * np.eye(3, dtype=np.float32)}
    nodes = [node("Mul", "x,w", "a"), node("com.microsoft.Inverse", "a", "b"), node("Sub", "b,x")]
    model = model_of(nodes, inputs, ["y"], {"w": np.float32([1, 2, 3])})
    Path("größe").mkdir()
    config = {
        "ep.context_enable": "1",
        "ep.context_embed_mode": embeds,
        "ep.context_file_path": "größe/m.onnx",
    }
    expect_as_on_cpu(session_on(device, model, config), model, inputs)
    saved = Path("größe").rename("moved") / "m.onnx"
    assert sorted(node.op_type for node in onnx.load(saved).graph.node) == [
        "EPContext",
        "EPContext",
        "Inverse",
    ]
    assert len(list(saved.parent.glob("*.nnp"))) == (0 if embeds == "1" else 2)
    with pytest.raises(Exception, match="trust-context"):
        session_on(device, saved)
    expect_as_on_cpu(session_on(device, saved, trust_context=True), model, inputs)


def test_an_epcontext_node_cannot_name_a_file_elsewhere():
    context = node("com.microsoft.EPContext", "x", source="nnpass", embed_mode=0, ep_cache_context="../m.nnp")
    model = model_of([context], {"x": floats(1)}, ["y"])
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    with pytest.raises(Exception, match="outside the model's folder"):
        session_on("cpu", model, trust_context=True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"precission": "f16"}, "precission"),
        ({"shape": "inptu=1x3x8x8"}, 'names "inptu"'),
        ({"tuning": "none.json"}, "none.json"),
        ({"profile": "h200"}, "no section for cpu"),
        ({"plugin": "./none.so"}, "none.so"),
        ({"stream": 0}, "for a CUDA device"),
        ({"texture": "input=rgba8"}, "row-major"),
        ({"explain": "no/such/folder"}, "cannot write"),
    ],
)
def test_a_wrong_option_is_an_error(options, words):
    with pytest.raises(Exception, match=words):
        session_on("cpu", UPSCALE, **options)


def test_one_node_case_of_each_operator():
    """This is what tries every kind of attribute. NNPASS_ALL_CASES takes all the cases."""
    cases = [case for case in node_cases() if "_expanded" not in case.name and not KNOWN.search(case.name)]
    if not os.environ.get("NNPASS_ALL_CASES"):
        cases = {case.model.graph.node[0].op_type: case for case in cases}.values()
    failures, taken = {}, 0
    for case in cases:
        graph, (inputs, expected) = case.model.graph, case.data_sets[0]
        if not all(
            isinstance(a, np.ndarray | np.generic) and a.dtype.isbuiltin == 1 for a in [*inputs, *expected]
        ):
            continue
        try:
            session = session_on("cpu", case.model)
        except Exception as error:
            # ONNX Runtime itself turns down an opset that is too new, and a node that neither of us can run.
            if not re.search("under development|is not a registered|not find an implementation", str(error)):
                failures[case.name] = str(error)
            continue
        if "nnpass" not in shares(session):
            continue
        taken += 1
        named = {value.name: np.asarray(a) for value, a in zip(graph.input, inputs, strict=True)}
        try:
            for got, want in zip(session.run(None, named), expected, strict=True):
                as_onnx_says(case, named, got, np.asarray(want))
        except Exception as error:
            failures[case.name] = str(error)
    assert failures == {}
    assert taken > 0.7 * len(cases)
