import io
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import numpy_helper

from command_line import nnpass, refusal
from tiny_models import identity, seen_by

DATA = np.arange(24, dtype=np.float32).reshape(2, 3, 4) / 4 - 2
MODEL = "float[2, 3, 4]"


def npy_bytes(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


FORMS = {
    "plain": npy_bytes(DATA),
    "version 2": npy_bytes(DATA, (2, 0)),
    "version 3": npy_bytes(DATA, (3, 0)),
    "fortran": npy_bytes(np.asfortranarray(DATA)),
    "big-endian": npy_bytes(DATA.astype(">f4")),
    "float64": npy_bytes(DATA.astype("f8")),
    "float16": npy_bytes(DATA.astype("f2")),
    "all at once": npy_bytes(np.asfortranarray(DATA.astype(">f8"))),
    "raw proto": numpy_helper.from_array(DATA).SerializeToString(),
    "typed proto": onnx.helper.make_tensor(
        "t", onnx.TensorProto.FLOAT, DATA.shape, DATA.ravel()
    ).SerializeToString(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_tensor_whatever_its_name(form):
    Path("données = 1.PNG").write_bytes(FORMS[form])
    assert_array_equal(seen_by(identity(MODEL), "données = 1.PNG"), DATA, strict=True)


@pytest.mark.parametrize("name", ["float16", "double", "bool", "int8", "uint16", "int32", "int64", "uint64"])
def test_every_type_comes_back_from_both_formats(name):
    data = np.array([0, 1, 100]).astype(name)
    np.save("x.npy", data)
    nnpass("run", identity(f"{name}[3]"), "-i", "x.npy", "-o", "y.PB", "--device", "cpu")
    stored = onnx.load_tensor("y.PB")
    assert stored.name == "y"
    assert_array_equal(numpy_helper.to_array(stored), data, strict=True)
    assert_array_equal(seen_by("model.onnx", "y.PB"), data, strict=True)


@pytest.mark.parametrize(
    ("tensor", "data"), [("float", np.float32(2.5)), ("float[N, 2]", np.zeros((0, 2), "f4"))]
)
def test_scalars_and_empty_tensors(tensor, data):
    np.save("x.npy", data)
    assert_array_equal(seen_by(identity(tensor), "x.npy"), data, strict=True)


def test_integers_change_type_only_if_they_fit():
    np.save("x.npy", np.int64([-5, 2**31 - 1]))
    assert_array_equal(seen_by(identity("int32[2]"), "x.npy"), np.int32([-5, 2**31 - 1]), strict=True)
    assert "holds -5, which does not fit in uint32" in refusal("run", identity("uint32[2]"), "-i", "x.npy")
    assert "holds int64, not float32" in refusal("run", identity("float[2]"), "-i", "x.npy")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (FORMS["plain"][:9], "cut off"),
        (FORMS["plain"][:40], "cut off"),
        (FORMS["plain"][:-1], "cut off"),
        (
            FORMS["plain"].replace(b"(2, 3, 4), }" + b" " * 22, b"(2, 3000000000000, 4000000000), } "),
            "cut off",
        ),
        (FORMS["plain"].replace(b"(2, 3, 4)", b"(2,-3, 4)"), "damaged"),
        (FORMS["plain"].replace(b"shape", b"shade"), "no shape"),
        (npy_bytes(DATA.astype("c8")), '"<c8"'),
        (npy_bytes(np.zeros(2, "f4,f4")), "records"),
        (FORMS["raw proto"][:-1], "as .pb"),
        (b"PK\x03\x04....", ".npz"),
        (b"1,2,3\n4,5,6\n", "not a .npy, .pb, PNG or JPEG file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(content, cause):
    Path("bad.npy").write_bytes(content)
    line = refusal("run", identity(MODEL), "-i", "bad.npy")
    assert '"bad.npy"' in line and cause in line
