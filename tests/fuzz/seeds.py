"""Writes the first inputs of each fuzz target into FOLDER/TARGET: python seeds.py FOLDER"""

import io
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

TESTS = Path(__file__).parent.parent
EDIT_BYTES = 32


def models() -> Iterator[bytes]:
    """A few of ONNX's own cases for each operator. Small inputs after the first become constants."""
    seen: Counter[str] = Counter()
    for case in collect_testcases(None):
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        kind = model.graph.node[-1].op_type
        for declared, value in list(zip(model.graph.input, case.data_sets[0][0], strict=False))[1:]:
            if isinstance(value, np.ndarray | np.generic) and value.size <= 16 and value.dtype != object:
                model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), declared.name))
        if model.ByteSize() < 1500 and "expanded" not in case.name and seen[kind] < 5:
            seen[kind] += 1
            yield model.SerializeToString()


def other_models() -> Iterator[bytes]:
    """Of operators that ONNX has no small case for, such as ONNX Runtime's own."""
    sys.path.insert(0, str(TESTS / "python"))
    from graphs import model_of, node
    from test_operators import AS_ONNXRUNTIME, MS, f, single, u8

    sequences = [
        node("SequenceEmpty", "", "none"),
        node("SequenceInsert", "none,x", "one"),
        node("SequenceInsert", "one,x,at", "two"),
        node("SequenceErase", "two,at", "rest"),
        node("SequenceAt", "rest,at", "a"),
        node("SequenceLength", "two", "b"),
        node("ConcatFromSequence", "two", "c", axis=0),
    ]
    yield model_of(sequences, {"x": f(2)}, "abc", {"at": np.int64(0)}).SerializeToString()
    for model, _ in [
        *AS_ONNXRUNTIME,
        single(MS + "NhwcConv", f(1, 3, 3, 2), f(2, 2, 2, 2), f(2)),
        single(MS + "GroupNorm", f(1, 2, 2, 4), f(4), f(4), groups=2, activation=1),
        single(MS + "BiasAdd", f(1, 2, 4), f(4), f(1, 2, 4)),
        single(MS + "BiasSplitGelu", f(1, 2, 4), f(4)),
        single("DequantizePacked", u8(36), format="gguf:q4_0", shape=[2, 32], opset=29),
        single("Multinomial", f(2, 3), sample_size=2),
        single("RandomNormalLike", f(2, 3)),
        single("RandomUniform", shape=[2, 3]),
    ]:
        if model.ByteSize() < 8000:
            yield model.SerializeToString()


def arrays() -> Iterator[bytes]:
    for dtype in ("<f4", ">f8", "<f2", "|b1", "<i8", ">u2", "|i1"):
        for order in "CF":
            for version in ((1, 0), (2, 0)):
                file = io.BytesIO()
                array = np.arange(6).reshape(1, 2, 3).astype(dtype, order=order)
                np.lib.format.write_array(file, array, version)
                yield file.getvalue()


def saved_programs(folder: Path) -> Iterator[bytes]:
    """From their checksum on, with stars for the build's digest."""
    oldest = TESTS / "python/saved_version_1.nnp"
    fresh = folder / "fresh.nnp"
    program = TESTS.parent / "build/bin/nnpass"
    subprocess.run([program, "compile", oldest, "-o", fresh, "--target", "vulkan:nvidia"], check=True)
    yield oldest.read_bytes()[32:]
    yield re.sub(rb"[0-9a-f]{40}", b"*" * 40, fresh.read_bytes()[32:])


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    cases = [*models(), *other_models()]
    seeds = {
        "onnx": cases,
        "graph": [bytes(EDIT_BYTES) + case for case in cases],
        "saved": list(saved_programs(folder)),
        "npy": list(arrays()),
        "tuning": [(TESTS / "python/tuning_version_1.json").read_bytes()],
    }
    for target, contents in seeds.items():
        (folder / target).mkdir(parents=True, exist_ok=True)
        for number, content in enumerate(contents):
            (folder / target / f"seed-{number}").write_bytes(content)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
