"""Reading ONNX files: functions, external data, and what is wrong with those that cannot run."""

import contextlib
import os
import pickle
import random
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError

import library
from graphs import assert_agree, model_of, node
from random_graphs import RandomGraph

X = {"x": np.float32([1, -2])}


def test_functions_nest_and_pass_attributes_on():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "own": 1]>
        main (float[2] x) => (float[2] y) { a = own.Twice <slope = 0.5> (x)  y = own.Leak(a) }
        <domain: "own", opset_import: ["": 21, "own": 1]>
        Twice <slope> (x) => (y) { a = own.Leak <slope: float = @slope> (x)  y = Add(a, a) }
        <domain: "own", opset_import: ["": 21]>
        Leak <slope: float = 0.25> (x) => (y) { y = LeakyRelu <alpha: float = @slope> (x) }""")
    assert_agree(library.run(model, X, "cpu"), {"y": np.float32([2, -0.5])})


def save_with_external_weights(location, offset):
    model = model_of([node("Add", "x,w")], X, "y", {"w": X["x"]})
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, offset, 8)
    model.graph.initializer[0].ClearField("raw_data")
    with open("model.onnx", "wb") as file:
        file.write(model.SerializeToString())
    return "model.onnx"


@pytest.mark.parametrize("offset", [0, 2**31 + 4, 2**32 + 4096])
def test_external_data_at_any_offset(offset):
    with open("weights.bin", "wb") as file:
        file.seek(offset)
        file.write(np.float32([10, 20]).tobytes())
    outputs = library.run(save_with_external_weights("weights.bin", offset), X, "cpu")
    assert_agree(outputs, {"y": np.float32([11, 18])})


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("gone.bin", "copy that file too"),
        ("short.bin", "cut off at 4 bytes"),
        ("../w.bin", "outside the model's folder"),
    ],
)
def test_external_data_that_is_not_there(location, message):
    np.float32([1]).tofile("short.bin")
    with pytest.raises((library.Refused, RuntimeError), match=message):
        library.Program(save_with_external_weights(location, 0), "cpu")


def test_a_path_may_have_spaces_any_script_and_any_extension():
    os.mkdir("мои 模型")
    os.chdir("мои 模型")
    np.float32([10, 20]).tofile("βάρη 1.bin")
    os.rename(save_with_external_weights("βάρη 1.bin", 0), "نموذج 2.PB")
    os.chdir("..")
    assert_agree(library.run("мои 模型/نموذج 2.PB", X, "cpu"), {"y": np.float32([11, 18])})


def test_what_is_given_in_place_of_a_model_is_named():
    with zipfile.ZipFile("checkpoint", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 1234\n"
    for content, words in [
        (pointer, "Git LFS pointer"),
        (pointer.replace(b"\n", b"\r\n"), "Git LFS pointer"),
        (b"\n\n\n<!DOCTYPE html>\n<html lang='en'></html>", "HTML page"),
        (b"\xef\xbb\xbf<HTML><body>404</body></HTML>", "HTML page"),
        (Path("checkpoint").read_bytes(), "PyTorch checkpoint"),
        # Before 1.6, PyTorch wrote pickles, and first this number.
        (pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2) + bytes(99), "PyTorch checkpoint"),
        (pickle.dumps({"weight": X["x"]}, protocol=5), "PyTorch checkpoint"),
        (b"", "empty"),
    ]:
        Path("model.onnx").write_bytes(content)
        with pytest.raises(library.Refused, match=words):
            library.Program("model.onnx", "cpu")


def test_all_that_a_model_lacks_is_listed_at_once():
    nodes = [node("Frobnicate", "x", "a"), node("acme.Twirl", "a", "b"), node("Cast", "b", to=24)]
    model = model_of(nodes, X, "y", opset=99)
    model.graph.input.append(onnx.helper.make_tensor_value_info("words", onnx.TensorProto.STRING, [1]))
    with pytest.raises(library.Refused) as refused:
        library.Program(model, "cpu")
    for lack in ['Frobnicate (node "a")', 'acme.Twirl (node "b")', "type string", "opset 99", "float8e8m0"]:
        assert lack in str(refused.value)


def test_an_old_opset_is_refused_where_it_meant_something_else():
    with pytest.raises(library.Refused, match="opset 6"):
        library.Program(model_of([node("Add", "x,x")], X, "y", opset=6), "cpu")


def test_a_damaged_model_runs_or_is_refused():
    refused = 0
    for seed in range(30):
        graph = RandomGraph(seed, 4)
        generator = random.Random(seed)
        for _ in range(20):
            model = graph.model()
            target = generator.choice(
                [*model.graph.node, *(w for w in model.graph.initializer if w.ByteSize() < 99)]
            )
            content = bytearray(target.SerializeToString())
            content[generator.randrange(len(content))] = generator.choice([0, 1, 2, 3, 7, 127, 255])
            with contextlib.suppress(DecodeError):
                target.ParseFromString(bytes(content))
            try:
                library.Program(model, "cpu").close()
            except library.Refused:
                refused += 1
    assert 100 < refused < 600
