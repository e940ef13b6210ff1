"""Trained models agree with ONNX Runtime. For all but MiniLM, set NNPASS_EXPORTS: see export_models.py."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import library
import real_models
from graphs import assert_agree, peer_outputs, peer_session

EXPORTS = os.environ.get("NNPASS_EXPORTS")
large = pytest.mark.skipif(not EXPORTS, reason="takes minutes: set NNPASS_EXPORTS to run it")
SENTENCES = ("a cat sits on the mat .", "the kitten is sleeping on a small red rug .", "prices fell")


def test_minilm_compiled_once_runs_any_length(device):
    if device != "cpu" and not EXPORTS:
        pytest.skip("takes minutes on a GPU that the CPU emulates: set NNPASS_EXPORTS to run it")
    peer = peer_session(real_models.minilm())
    text = real_models.minilm_inputs(" ".join(SENTENCES * 30))
    with library.Program(real_models.minilm(), device, "shape=input_ids=1x1..512") as program:
        assert not program.is_deferred
        for length in (7, 1, 512, 33):
            inputs = {name: value[:, :length] for name, value in text.items()}
            assert inputs["input_ids"].shape == (1, length)
            assert_agree(program.run(inputs), peer_outputs(peer, inputs))


@large
def test_minilm_on_a_padded_batch(device):
    inputs = real_models.minilm_inputs(*SENTENCES)
    assert_agree(
        library.run(real_models.minilm(), inputs, device), peer_outputs(real_models.minilm(), inputs)
    )


@large
def test_quantised_minilm(device):
    # A float that differs in its last bit can round to another level, and each later layer spreads that. So
    # every quantiser is given what ONNX Runtime gave it, and what nnpass would have given it is compared.
    model = onnx.load(real_models.minilm("model_quantized.onnx"))
    inputs = real_models.minilm_inputs(*SENTENCES)
    quantisers = [node for node in model.graph.node if node.op_type == "DynamicQuantizeLinear"]
    model.graph.output.extend(onnx.ValueInfoProto(name=node.input[0]) for node in quantisers)
    expected = peer_outputs(model, inputs)
    for node in quantisers:
        given = f"given {node.input[0]}"
        inputs[given], node.input[0] = expected[node.input[0]], given
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(given, onnx.TensorProto.FLOAT, inputs[given].shape)
        )
    assert_agree(library.run(model, inputs, device), expected)


@large
def test_quantised_minilm_from_end_to_end(device):
    model, inputs = real_models.minilm("model_quantized.onnx"), real_models.minilm_inputs(*SENTENCES)
    [got] = library.run(model, inputs, device).values()
    [want] = peer_outputs(model, inputs).values()
    [unquantised] = peer_outputs(real_models.minilm(), inputs).values()
    assert np.linalg.norm(got - want) < np.linalg.norm(unquantised - want)


@large
def test_piper(device):
    model, inputs = real_models.piper(), real_models.piper_inputs()
    assert_agree(library.run(model, inputs, device), peer_outputs(model, inputs), 2e-3)


@large
@pytest.mark.parametrize("name", ["vit", "detr", "whisper", "gpt2"])
def test_export(name, device):
    model, inputs = Path(EXPORTS, f"{name}.onnx"), dict(np.load(Path(EXPORTS, f"{name}.npz")))
    assert_agree(library.run(model, inputs, device), peer_outputs(model, inputs), 1e-3)


@large
def test_gpt2_compiled_once_continues_from_its_cache(device):
    model, inputs = Path(EXPORTS, "gpt2.onnx"), dict(np.load(Path(EXPORTS, "gpt2.npz")))
    peer = peer_session(model)
    shapes = [f"shape={name}={'1x1..8' if name == 'ids' else '1x12x1..64x64'}" for name in inputs]
    with library.Program(model, device, ";".join(shapes)) as program:
        assert not program.is_deferred
        for _ in range(3):
            outputs = program.run(inputs)
            assert_agree(outputs, peer_outputs(peer, inputs), 1e-3)
            logits, *cache = outputs.values()
            inputs = dict(zip(inputs, [logits[:, -1:].argmax(-1), *cache], strict=True))
