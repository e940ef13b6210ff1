"""Feedback, motion vectors and values, against ONNX Runtime."""

import contextlib
import ctypes as c
import json

import numpy as np
import onnx
import pytest
from onnx import helper

from command_line import nnpass, refusal
from graphs import assert_agree, model_of, node, peer_outputs, peer_session
from library import Desc, Program, Refused, call, make

HEIGHT, WIDTH = 12, 20


def weights(rng, outputs, inputs):
    return (rng.standard_normal((outputs, inputs, 3, 3)) / np.sqrt(9 * inputs)).astype(np.float32)


def recurrent_upscaler():
    """It blends a sharpened frame into the one before, and keeps a hidden state at the frame's own size."""
    rng = np.random.default_rng(0)
    pads = [1, 1, 1, 1]
    nodes = [
        node("Mul", "colour,exposure", "exposed"),
        node("SpaceToDepth", "history", "packed", blocksize=2),
        node("Concat", "exposed,packed,state", "all", axis=1),
        node("Conv", "all,w1", "sums", pads=pads),
        node("Add", "sums,jitter", "shifted"),
        node("Tanh", "shifted", "next_state"),
        node("Conv", "next_state,w2", "fine", pads=pads),
        node("DepthToSpace", "fine", "large", blocksize=2),
        node("Mul", "history,keep", "kept"),
        node("Add", "large,kept", "picture"),
    ]
    shapes = {
        "colour": (1, 3, "h", "w"),
        "history": (1, 3, "2h", "2w"),
        "state": (1, 2, "h", "w"),
        "exposure": (),
        "jitter": (2, 1, 1),
    }
    constants = {"w1": weights(rng, 2, 17), "w2": weights(rng, 12, 2), "keep": np.float32(0.7)}
    inputs = dict.fromkeys(shapes, np.zeros((), np.float32))
    return model_of(nodes, inputs, ["picture", "next_state"], constants, free=shapes)


def peer_warp(padding):
    """GridSample at each pixel's middle, moved by a shift in widths and heights of the picture."""
    inputs = dict.fromkeys(("x", "grid"), np.zeros((), np.float32))
    sampling = node("GridSample", "x,grid", padding_mode=padding)
    session = peer_session(model_of([sampling], inputs, ["y"], free=dict.fromkeys(inputs, (None,) * 4)))

    def warp(picture, shift):
        rows, columns = np.indices(shift.shape[2:]) + 0.5
        grid = np.stack([columns / shift.shape[3] + shift[0, 0], rows / shift.shape[2] + shift[0, 1]], -1)
        return peer_outputs(session, {"x": picture, "grid": (2 * grid[None] - 1).astype(np.float32)})["y"]

    return warp


class Stream:
    """Frames that are started without a wait between them, on three bindings in turn."""

    def __init__(self, program):
        self.program = program
        self.history = make(program, "history", "history_create", program.program)
        self.bindings = [make(program, "bindings", "bindings_create", program.program) for _ in range(3)]

    def tensor(self, array):
        sizes = (c.c_int64 * array.ndim)(*array.shape)
        desc = Desc(c.sizeof(Desc), helper.np_dtype_to_tensor_dtype(array.dtype), 0, array.ndim, sizes)
        tensor = make(self.program, "tensor", "tensor_create", self.program.device, c.byref(desc))
        call("tensor_upload", tensor, c.c_void_p(array.ctypes.data), c.c_size_t(array.nbytes))
        return tensor

    def run(self, frames, output, expected, values=(), resets=()):
        """The output of each frame. Uploading and downloading wait, so they are all done before and after."""
        results = [np.full_like(each, np.nan) for each in expected]
        tensors = [
            {
                name: self.tensor(array)
                for name, array in (frame | {output: result}).items()
                if name not in values
            }
            for frame, result in zip(frames, results, strict=True)
        ]
        in_flight = []
        for number, frame in enumerate(frames):
            if len(in_flight) == 3:
                call("completion_wait", in_flight.pop(0))
            bindings = self.bindings[number % 3]
            for name, tensor in tensors[number].items():
                call("bindings_set", bindings, name, tensor)
            for name in values:
                call(
                    "bindings_set_value",
                    bindings,
                    name,
                    frame[name].tobytes(),
                    c.c_size_t(frame[name].nbytes),
                )
            if number in resets:
                call("history_reset", self.history)
            call("history_advance", self.history, bindings)
            in_flight.append(make(self.program, "completion", "run", bindings))
        for bound, result in zip(tensors, results, strict=True):
            call("tensor_download", bound[output], c.c_void_p(result.ctypes.data), c.c_size_t(result.nbytes))
        return results


@pytest.mark.parametrize(("resizes", "precision"), [(False, "f32"), (True, "f32"), (False, "f16")])
def test_a_recurrent_network_over_100_frames(device, resizes, precision):
    rng = np.random.default_rng(1)
    model = recurrent_upscaler()
    peer, warp_picture, warp_state = peer_session(model), peer_warp("zeros"), peer_warp("border")
    frames, expected, resets = [], [], (0, 37, 38)
    for number in range(100):
        h, w = (int(rng.integers(5, top + 1)) if resizes else top for top in (HEIGHT, WIDTH))
        frame = {
            "colour": rng.random((1, 3, h, w), np.float32),
            "exposure": np.array(rng.uniform(0.5, 2), np.float32),
            "jitter": rng.uniform(-0.5, 0.5, (2, 1, 1)).astype(np.float32),
        }
        motion = (rng.standard_normal((1, 2, h, w)) + rng.uniform(-2, 2, (1, 2, 1, 1))).astype(np.float32)
        shift = motion / np.array([w, h]).reshape(2, 1, 1)
        if number in resets:
            history, state = (
                np.zeros((1, 3, 2 * h, 2 * w), np.float32),
                np.full((1, 2, h, w), 0.5, np.float32),
            )
        else:
            history = warp_picture(history, shift.repeat(2, 2).repeat(2, 3))
            state = warp_state(state, shift)
        history, state = peer_outputs(peer, frame | {"history": history, "state": state}).values()
        frames.append(frame | {"motion": motion})
        expected.append(history)

    def size(times):
        return "x".join(
            f"{5 * times}..{top * times}" if resizes else str(top * times) for top in (HEIGHT, WIDTH)
        )

    options = (
        f"precision={precision};shape=colour=1x3x{size(1)};shape=history=1x3x{size(2)};shape=motion=1x2x{size(1)};"
        "feedback=history=picture,motion=motion,keep=on;by-value=exposure;by-value=jitter;"
        "feedback=state=next_state,motion=motion,outside=edge,reset=0.5"
    )
    with Program(model, device, options) as program:
        assert program.outputs == ["picture", "history.next", "state.next"]
        results = Stream(program).run(frames, "picture", expected, ("exposure", "jitter"), resets)
    for number, (result, want) in enumerate(zip(results, expected, strict=True)):
        assert_agree({number: result}, {number: want}, 1e-4 if precision == "f32" else 1e-2)


def test_warping_and_resizing_a_large_picture_leave_the_convolutions_in_float16():
    onnx.save(recurrent_upscaler(), "model.onnx")
    options = [
        "precision=f16",
        "shape=colour=1x3x540x960",
        "shape=history=1x3x1080x1920",
        "shape=state=1x2x540x960",
    ]
    options += [
        "texture=colour=rgba8,height=360..720,width=640..1280",
        "feedback=history=picture,motion=motion",
    ]
    words = [word for option in options for word in ("-O", option)]
    report = json.loads(
        nnpass("explain", "model.onnx", "--quick", "--json", "--target", "vulkan:nvidia", *words)
    )
    products = [kernel["name"] for kernel in report["kernels"] if kernel["problem"].startswith("Conv")]
    assert "shared.matrix_product" in products and "shared.tiled_product" not in products


def accumulator(shape=(1, 1, "h", "w"), **other_shapes):
    inputs = dict.fromkeys(("x", "past"), np.zeros((), np.float32))
    return model_of([node("Add", "x,past")], inputs, ["y"], free=dict.fromkeys(inputs, shape) | other_shapes)


def test_history_follows_a_padded_texture_and_motion_in_a_texture(device):
    """Vectors in uv, the other way round, as many engines have them. A NaN counts as no motion."""
    options = (
        "shape=x=1x1x2..6x3..7;texture=x=r32f,pad=4;texture=y=r32f;"
        "feedback=past=y,motion=velocity,units=uv;texture=velocity=rg16f,scale=-1"
    )
    x = np.arange(1, 9, dtype=np.float32).reshape(2, 4, 1)
    velocity = np.zeros((2, 4, 2), np.float16)
    velocity[..., 0] = 0.25
    velocity[1, 2] = np.nan
    velocity[1, 3] = -np.inf
    second = np.array([[1, 2 + 1, 3 + 2, 4 + 3], [5, 6 + 5, 7 + 7, 8]], np.float32)[..., None]
    with Program(accumulator(), device, options) as program:
        results = Stream(program).run([{"x": x, "velocity": velocity}] * 2, "y", [x, second])
    np.testing.assert_allclose(results, [x, second], 1e-6)


def test_history_is_resampled_when_the_size_changes(device):
    rng = np.random.default_rng(2)
    warp = peer_warp("border")
    frames = [{"x": rng.random((1, 1, h, w), np.float32)} for h, w in ((4, 6), (4, 6), (7, 9), (2, 9))]
    expected = [frames[0]["x"]]
    for frame in frames[1:]:
        expected.append(frame["x"] + warp(expected[-1], np.zeros((1, 2, *frame["x"].shape[2:]))))
    with Program(accumulator(), device, "shape=x=1x1x1..8x1..9;feedback=past=y") as program:
        results = Stream(program).run(frames, "y", expected)
    np.testing.assert_array_equal(results[1], frames[0]["x"] + frames[1]["x"])
    assert_agree(dict(enumerate(results)), dict(enumerate(expected)), 1e-5)


FIXED = (1, 1, 4, 4)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (accumulator(FIXED), "feedback=past", "it must be INPUT=OUTPUT"),
        (accumulator(FIXED), "feedback=y=past", 'the model has no input "y"'),
        (accumulator(FIXED), "feedback=past=z", 'the model has no output "z"'),
        (accumulator(FIXED), "feedback=past=y;feedback=past=y", "fed back already"),
        (accumulator(FIXED), "feedback=past=y,units=uv", "need motion="),
        (accumulator(FIXED), "feedback=past=y,motion=x", "must be floats of Nx2xHxW"),
        (accumulator(FIXED), "feedback=past=y,motion=y", "is taken inside the model"),
        (accumulator(FIXED), "feedback=past=y;texture=past=r8", "cannot be a texture"),
        (accumulator(FIXED), "feedback=past=y;layout=past.next=any", "takes no layout"),
        (accumulator(FIXED), "feedback=past=y;by-value=past", "is fed back"),
        (accumulator(FIXED), "by-value=y", "not an input"),
        (accumulator(FIXED), "by-value=x;by-value=past", "32 elements by value, and the limit is 24"),
        (accumulator((3,)), "feedback=past=y,motion=m", "needs a history of NxCxHxW"),
        (accumulator(FIXED, past=(1, 1, 1, 4)), "feedback=past=y", 'but output "y" is float32 of 1x1x4x4'),
        (accumulator(), "feedback=past=y", "need a model that is compiled ahead"),
        (accumulator(), "shape=x=1x1x1x1..2;by-value=x", "its sizes must be fixed"),
        (
            accumulator(),
            "shape=x=1x1x4x4..8;shape=past=1x1x4x3..9;feedback=past=y",
            "whole multiple or fraction",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and "=" in value else "",
)
def test_what_cannot_work_is_refused(model, options, message):
    with pytest.raises(Refused, match=message), contextlib.closing(Program(model, "cpu", options)):
        pass


def test_the_command_line_runs_a_first_frame_and_times_slices(device):
    arrays = {"x": np.arange(4, dtype=np.float16), "gain": np.array([3], np.float16)}
    nodes = [node("Mul", "x,gain", "scaled"), node("Add", "scaled,past")]
    onnx.save(model_of(nodes, arrays | {"past": arrays["x"]}, ["y"]), "model.onnx")
    for name, array in arrays.items():
        np.save(f"{name}.npy", array)
    options = ["--device", device, "-O", "feedback=past=y,reset=0.5", "-O", "by-value=gain"]
    nnpass("compile", "model.onnx", *options, "-o", "model.nnp")
    for model in (["model.onnx", *options, "-O", "debug=nan"], ["model.nnp", *options[:2]]):
        nnpass("run", *model, "-i", "x=x.npy", "-i", "gain=gain.npy", "-o", "y=y.npy")
        np.testing.assert_array_equal(np.load("y.npy"), [0.5, 3.5, 6.5, 9.5])
    assert "needs a file" in refusal("run", "model.nnp", *options[:2], "-i", "x=x.npy")
    report = json.loads(nnpass("bench", "model.onnx", *options, "--slice-us", 1e9, "--json"))
    assert len(report["slices_us"]) == 1
