"""Indices that are known when compiling: those of a slice cost no table, no check and no sorting."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import library
from graphs import assert_agree, ints, model_of, node, peer_outputs

NUMBERS = np.random.default_rng(2)
SHAPE = 2, 9, 12, 5


def f(*shape):
    return NUMBERS.standard_normal(shape, np.float32)


def grid(*sides):
    return np.stack(np.meshgrid(*sides, indexing="ij"), -1).astype(np.int64)


def scatter(indices, op="ScatterND", **attributes):
    shape = indices.shape[:-1] + SHAPE[indices.shape[-1] :] if op == "ScatterND" else indices.shape
    inputs = {"x": f(*SHAPE), "u": f(*shape)}
    return model_of([node(op, "x,i,u", **attributes)], inputs, "y", {"i": indices}), inputs


def gather(indices):
    inputs = {"x": f(*SHAPE)}
    return model_of([node("Gather", "x,i", axis=2)], inputs, "y", {"i": indices}), inputs


def exported_assignment(name, data, update, rows):
    """`data[1:-2:2, -3:] = update` for 12 columns, as PyTorch's older exporter writes it."""
    constants = {"zero": ints(0)[0], "one": ints(1)[0], "columns": np.arange(9, 12), "last": ints(-1)}
    constants |= {"start": ints(1), "end": ints(-2), "first": ints(0), "step": ints(2)}
    nodes = [
        node("Range", f"zero,{rows},one", "#all"),
        node("Slice", "#all,start,end,first,step", "#some"),
        node("Unsqueeze", "#some,last", "#rows"),
        node("Add", "#rows,columns", "#sum"),
        node("Shape", "#sum", "#shape"),
        node("Expand", "#rows,#shape", "#r"),
        node("Expand", "columns,#shape", "#c"),
        *(node("Unsqueeze", f"#{side},last", f"#{side}1") for side in "rc"),
        node("Concat", "#r1,#c1", "#indices", axis=-1),
        node("Expand", f"{update},#shape", "#updates"),
        node("ScatterND", f"{data},#indices,#updates", "#"),
    ]
    for names in [each for n in nodes for each in (n.input, n.output)]:
        names[:] = [each.replace("#", name) for each in names]
    return nodes, constants


def kernels_of(program):
    return [step["name"] for step in program.explain()["kernels"]]


SLICES = {
    "a box": scatter(grid(range(2), range(3, 8), range(1, 11), range(2, 4))),
    "all": scatter(grid(*map(range, SHAPE))),
    "strides": scatter(grid(range(2), range(1, 9, 3), range(0, 12, 2))),
    "backwards": scatter(grid(range(2), range(8, 0, -2), range(11, -1, -1))),
    "from the end": scatter(grid(range(2), range(-4, 0), range(-12, -2))),
    "transposed": scatter(grid(range(2), range(1, 8), range(4, 9)).transpose(2, 0, 1, 3)),
    "a diagonal": scatter(ints(*[[1, i, i + 2] for i in range(9)])),
    "a sum": scatter(grid(range(2), range(2, 9), range(1, 12, 2)), reduction="add"),
    "elements": scatter(np.tile(np.int32([[9], [6], [3]]), (2, 7, 1, 4)), "ScatterElements", axis=2),
    "a maximum": scatter(np.tile(ints([4], [5]), (1, 9, 1, 5)), "ScatterElements", axis=-2, reduction="max"),
    "a gather": gather(ints(10, 7, 4, 1)),
    "a gather of windows": gather(np.arange(0, 9, 2)[:, None] + np.arange(3)),
}
OTHERS = {
    "across the end": scatter(grid(range(2), range(-3, 4), range(12))),
    "one out of step": scatter(grid(range(2), range(9), [0, 1, 2, 4])),
    "shuffled": scatter(NUMBERS.permutation(grid(*map(range, SHAPE)).reshape(-1, 4))[:500]),
    "repeated": scatter(grid(range(2), range(9), [3, 3, 3]), reduction="add"),
    "repeated at random": scatter(NUMBERS.integers(-12, 12, (2, 8, 40, 5)), "ScatterElements", axis=2),
    "a gather out of step": gather(ints([0, 1, 2], [3, 4, 6])),
}


@pytest.mark.parametrize("name", SLICES | OTHERS)
def test_constant_indices(name, device):
    model, inputs = (SLICES | OTHERS)[name]
    assert_agree(library.run(model, inputs, device), peer_outputs(model, inputs), 1e-6)


@pytest.mark.parametrize("name", SLICES)
def test_a_slice_is_one_kernel_with_no_table(name):
    with library.Program(SLICES[name][0], "cpu") as program:
        assert (len(kernels_of(program)), program.explain()["persistent_bytes"]) == (1, 0)


@pytest.mark.parametrize("indices", [grid(range(2), range(1, 10), range(12)), grid(range(2), range(-10, 0))])
def test_a_slice_past_the_end_is_refused(indices):
    with pytest.raises(library.Refused, match="is outside the range from -9 to 8"):
        library.Program(scatter(indices)[0], "cpu")


def test_an_exported_assignment_for_a_range_of_sizes(device):
    nodes, constants = exported_assignment("y", "x", "u", "count")
    count = [node("Shape", "x", "sizes"), node("Gather", "sizes,zero", "count")]
    model = model_of(count + nodes, {"x": f(1, 12), "u": f(3)}, "y", constants, free={"x": ["n", 12]})
    with library.Program(model, device, "shape=x=4..900x12") as program:
        assert len(kernels_of(program)) <= 2  # One may check the indices.
        for rows in 4, 5, 77:
            inputs = {"x": f(rows, 12), "u": f(3)}
            assert_agree(program.run(inputs), peer_outputs(model, inputs), 0)


def test_a_mask_that_each_block_builds_anew_is_stored_once():
    """As in SwinIR. Each block has its own zeros, and those of the last differ in one element."""
    blocks, rows = 4, 6000
    nodes, constants = [], {"count": ints(rows)[0]}
    for i in range(blocks):
        assignment, shared = exported_assignment(f"mask{i}", f"zeros{i}", f"fill{i}", "count")
        fill = helper.make_tensor("", TensorProto.FLOAT, [], [-100])
        nodes += [node("Constant", "", f"fill{i}", value=fill), *assignment]
        nodes += [node("Add", f"x{i},mask{i}", f"sum{i}"), node("Softmax", f"sum{i}", f"x{i + 1}")]
        constants |= shared | {f"zeros{i}": np.zeros((rows, 12), np.float32)}
    constants[f"zeros{blocks - 1}"][-1, -1] = 5
    inputs = {"x0": f(rows, 12)}
    model = model_of(nodes, inputs, [f"x{blocks}"], constants)
    with library.Program(model, "cpu") as program:
        assert_agree(program.run(inputs), peer_outputs(model, inputs))
        assert program.explain()["persistent_bytes"] == 2 * inputs["x0"].nbytes
