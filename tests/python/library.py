"""Running models in this process, through the C API of the library beside the built `nnpass`."""

import contextlib
import ctypes as c
import functools
import json

import numpy as np
import onnx
from onnx import helper, numpy_helper

from command_line import PROGRAM

INVALID, UNSUPPORTED = 1, 2


class Refused(Exception):
    """The model was turned down with a message, as opposed to meeting a bug."""


class Desc(c.Structure):
    _fields_ = (
        ("struct_size", c.c_size_t),
        ("type", c.c_int32),
        ("layout", c.c_int32),
        ("rank", c.c_int64),
        ("sizes", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
    )


@functools.cache
def library():
    loaded = c.CDLL(str(min(PROGRAM.parents[1].glob("lib/libnnpass.so*"))))
    loaded.nnpass_last_error.restype = loaded.nnpass_text_get.restype = c.c_char_p
    return loaded


def call(function, *arguments):
    arguments = [word.encode() if isinstance(word, str) else word for word in arguments]
    if status := getattr(library(), f"nnpass_{function}")(*arguments):
        message = library().nnpass_last_error().decode(errors="replace")
        raise (Refused if status in (INVALID, UNSUPPORTED) else RuntimeError)(message)


def make(stack, kind, function, *arguments):
    """A handle that is released when `stack` closes."""
    handle = c.c_void_p()
    call(function, *arguments, c.byref(handle))
    stack.callback(getattr(library(), f"nnpass_{kind}_release"), handle)
    return handle


@functools.cache
def open_device(name):
    handle = c.c_void_p()
    call("device_open", name, None, c.byref(handle))
    return handle


def as_array(value):
    """The API holds 4-bit elements one in each byte."""
    array = numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    return array.astype({"int4": np.int8, "uint4": np.uint8}.get(array.dtype.name, array.dtype), order="C")


def is_small_float(array):
    """The API holds its bits as uint8."""
    return array.dtype.name.startswith(("float8", "float4"))


class Program(contextlib.ExitStack):
    """A ModelProto or a path, compiled. `options` is "KEY=VALUE;KEY=VALUE". Use it in a `with`."""

    def __init__(self, model, device, options=""):
        super().__init__()
        self.device = open_device(device)
        with contextlib.ExitStack() as temporary:
            if isinstance(model, onnx.ModelProto):
                content = model.SerializeToString()
                graph = make(temporary, "graph", "graph_parse_onnx", content, c.c_size_t(len(content)))
            else:
                graph = make(temporary, "graph", "graph_load_onnx", str(model))
            settings = make(temporary, "options", "options_create")
            for setting in filter(None, options.split(";")):
                call("options_set", settings, *setting.split("=", 1))
            self.program = make(self, "program", "compile", self.device, graph, settings)
        self.bindings = make(self, "bindings", "bindings_create", self.program)
        self.outputs = []
        name, desc = c.c_char_p(), Desc(c.sizeof(Desc))
        get_output = library().nnpass_program_get_output
        while not get_output(self.program, c.c_size_t(len(self.outputs)), c.byref(name), c.byref(desc)):
            self.outputs.append(name.value.decode())
        self.is_deferred = desc.rank == -1

    def explain(self):
        with contextlib.ExitStack() as stack:
            return json.loads(
                library().nnpass_text_get(make(stack, "text", "program_explain", self.program, None))
            )

    def bind(self, name, array):
        array = array.view(np.uint8) if is_small_float(array) else array
        sizes = (c.c_int64 * array.ndim)(*array.shape)
        desc = Desc(c.sizeof(Desc), helper.np_dtype_to_tensor_dtype(array.dtype), 0, array.ndim, sizes)
        with contextlib.ExitStack() as stack:
            tensor = make(stack, "tensor", "tensor_create", self.device, c.byref(desc))
            call("tensor_upload", tensor, c.c_void_p(array.ctypes.data), c.c_size_t(array.nbytes))
            call("bindings_set", self.bindings, name, tensor)

    @staticmethod
    def poisoned(*describing_call):
        desc = Desc(c.sizeof(Desc))
        call(*describing_call, c.byref(desc))
        array = np.empty(desc.sizes[: desc.rank], helper.tensor_dtype_to_np_dtype(desc.type))
        c.memset(array.ctypes.data, 0xFF, array.nbytes)
        return array

    def output(self, name):
        with contextlib.ExitStack() as stack:
            tensor = make(stack, "tensor", "bindings_get_output", self.bindings, name)
            array = self.poisoned("tensor_get_desc", tensor)
            call("tensor_download", tensor, c.c_void_p(array.ctypes.data), c.c_size_t(array.nbytes))
            return array

    def run(self, inputs):
        """The outputs by name, for the inputs by name."""
        for name, value in inputs.items():
            self.bind(name, as_array(value))
        for name in [] if self.is_deferred else self.outputs:
            self.bind(name, self.poisoned("bindings_describe_output", self.bindings, name))
        # With a download queued too, vkd3d would wait for either, which lavapipe does by spinning.
        with contextlib.ExitStack() as stack:
            call("completion_wait", make(stack, "completion", "run", self.bindings))
        return {name: self.output(name) for name in self.outputs}


def run(model, inputs, device, options=""):
    with Program(model, device, options) as program:
        return program.run(inputs)
