"""A caller of DirectML, through nothing but its binary interface."""

import ctypes as c
import os
from dataclasses import dataclass

import numpy as np

from header import FIELDS, IDS, METHODS, STRUCTS, array_of, struct

S_OK, S_FALSE, E_NOINTERFACE, E_INVALIDARG = 0, 1, 0x80004002, 0x80070057
INVALID_CALL, NOT_FOUND, MORE_DATA, UNSUPPORTED, DEVICE_REMOVED = range(0x887A0001, 0x887A0006)
HALF_PRECISION, NO_META_COMMANDS, VOLATILE = 1, 2, 4
UNTOUCHED = 0xCD

LIBRARY = c.CDLL(os.environ["NNPASS_DIRECTML_LIBRARY"])
DRIVER = c.CDLL(os.environ["NNPASS_DIRECTML_DRIVER"])


def word(value):
    if isinstance(value, Com):
        return value.pointer
    if isinstance(value, bytes):
        return c.cast(value, c.c_void_p).value
    return value or 0 if isinstance(value, int | None) else c.addressof(value)


def drive(name, *arguments):
    function = getattr(DRIVER, name)
    function.restype = c.c_uint64
    return function(*(c.c_uint64(word(argument)) for argument in arguments))


def call(function, *arguments):
    words = (c.c_uint64 * 6)(*map(word, arguments))
    return drive("call", c.cast(function, c.c_void_p).value, words) & 0xFFFFFFFF


class Failure(Exception):
    def __init__(self, result):
        super().__init__(hex(result))
        self.result = result


def created(interface, method, *arguments):
    """For a method whose last two parameters take the new object."""
    pointer = c.c_uint64(1)
    result = method(*arguments, IDS[interface], pointer)
    if result != S_OK:
        assert pointer.value == 0
        raise Failure(result)
    return Com(interface, pointer.value)


class Com:
    """Holds one reference."""

    def __init__(self, interface, pointer):
        self.interface, self.pointer = interface, pointer

    def __del__(self):
        self.Release()

    def function(self, name):
        return c.cast(self.pointer, c.POINTER(c.POINTER(c.c_uint64)))[0][METHODS[self.interface].index(name)]

    def __getattr__(self, name):
        return lambda *arguments: call(self.function(name), self, *arguments)

    def references(self):
        self.AddRef()
        return self.Release()

    def properties(self):
        properties = struct("DML_BINDING_PROPERTIES")
        self.GetBindingProperties(properties)
        return properties


def create_device(flags=1, level=0x6400):
    return created(
        "IDMLDevice1", lambda *rest: call(LIBRARY.DMLCreateDevice1, drive("device"), flags, level, *rest)
    )


@dataclass
class Tensor:
    """An array's own strides become the tensor's. Most tests give just the array."""

    array: np.ndarray
    owned: bool = False
    four_bit: bool = False
    changes: dict | None = None

    def strides(self):
        return [stride // self.array.itemsize for stride in self.array.strides]

    def content(self):
        """The buffer's bytes, with UNTOUCHED in the gaps."""
        span = 1 + sum((n - 1) * stride for n, stride in zip(self.array.shape, self.strides(), strict=True))
        flat = np.full(span * self.array.itemsize, UNTOUCHED, np.uint8)
        np.lib.stride_tricks.as_strided(flat.view(self.array.dtype), self.array.shape, self.array.strides)[
            ...
        ] = self.array
        if self.four_bit:
            flat = np.pad(flat & 15, (0, span % 2))
            flat = flat[0::2] | flat[1::2] << 4
        return np.pad(flat, (0, -flat.size % 4), constant_values=UNTOUCHED)

    def read(self, content):
        """From a buffer's bytes. It checks that the gaps were left alone."""
        if self.four_bit:
            nibbles = np.stack([content << 4, content & 0xF0], -1).ravel()
            return (nibbles.view(self.array.dtype) >> 4)[: self.array.size].reshape(self.array.shape)
        content = content.copy()
        view = np.ndarray(self.array.shape, self.array.dtype, content, 0, self.array.strides)
        result = view.copy()
        view[...] = np.full(self.array.itemsize, UNTOUCHED, np.uint8).view(self.array.dtype)[0]
        assert (content == UNTOUCHED).all(), "it wrote outside the tensor"
        return result

    def desc(self):
        name = self.array.dtype.name.upper()
        fields = {
            "DataType": name.replace("8", "4") if self.four_bit else name,
            "Flags": int(self.owned),
            "Sizes": list(self.array.shape),
            "Strides": None if self.array.flags.c_contiguous else self.strides(),
            "TotalTensorSizeInBytes": self.content().size,
        }
        buffer = struct("DML_BUFFER_TENSOR_DESC", **fields | (self.changes or {}))
        return struct("DML_TENSOR_DESC", Type="BUFFER", Desc=buffer)


def as_tensor(value):
    return Tensor(value) if isinstance(value, np.ndarray) else value


class Op:
    """An operator's description. Tensors' fields go without their "Tensor". Outputs hold what is expected."""

    def __init__(self, name, **values):
        self.name, self.values = name, values
        self.inputs, self.outputs = [], []
        for field in FIELDS[f"DML_{name}_OPERATOR_DESC"]:
            if field.type != "DML_TENSOR_DESC":
                continue
            key = field.name.removesuffix("Tensor")
            is_parameter = key in ("OutputScale", "OutputZeroPoint") and name != "DYNAMIC_QUANTIZE_LINEAR"
            slots = self.outputs if key.startswith("Output") and not is_parameter else self.inputs
            slots += map(as_tensor, values[key] if field.length else [values.get(key)])

    def desc(self):
        def converted(field, value):
            if isinstance(value, list):
                return [converted(field, entry) for entry in value]
            if isinstance(value, tuple):
                return STRUCTS[field.type](*value)
            if isinstance(value, np.generic):
                return int.from_bytes(value.tobytes(), "little")
            return as_tensor(value).desc() if isinstance(value, np.ndarray | Tensor | Op) else value

        name = f"DML_{self.name}_OPERATOR_DESC"
        fields = {field.name.removesuffix("Tensor"): field for field in FIELDS[name]}
        values = {fields[key].name: converted(fields[key], value) for key, value in self.values.items()}
        return struct("DML_OPERATOR_DESC", Type=self.name, Desc=struct(name, **values))

    def create(self, device):
        return created("IDMLOperator", device.CreateOperator, self.desc())

    def compile(self, device, flags=0):
        return created("IDMLCompiledOperator", device.CompileOperator, self.create(device), flags)


def compile_graph(device, nodes, inputs, edges, outputs, flags=0, **changes):
    """A node is an Op or an array. Edges have their structs' numbers in order. The operators are released."""
    kept = [node.create(device) if isinstance(node, Op) else np.ascontiguousarray(node) for node in nodes]

    def node_desc(node):
        if isinstance(node, Com):
            desc = struct("DML_OPERATOR_GRAPH_NODE_DESC", Operator=node.pointer)
        else:
            desc = struct("DML_CONSTANT_DATA_GRAPH_NODE_DESC", Data=node.ctypes.data, DataSize=node.nbytes)
        return struct(
            "DML_GRAPH_NODE_DESC", Type="OPERATOR" if isinstance(node, Com) else "CONSTANT", Desc=desc
        )

    def edge_descs(kind, listed):
        return [
            struct("DML_GRAPH_EDGE_DESC", Type=kind, Desc=STRUCTS[f"DML_{kind}_GRAPH_EDGE_DESC"](*edge))
            for edge in listed
        ]

    fields = {
        "InputCount": max((edge[0] + 1 for edge in inputs), default=0),
        "OutputCount": len(outputs),
        "Nodes": [node_desc(node) for node in kept],
        "InputEdges": edge_descs("INPUT", inputs),
        "IntermediateEdges": edge_descs("INTERMEDIATE", edges),
        "OutputEdges": edge_descs("OUTPUT", outputs),
    }
    compiled = created(
        "IDMLCompiledOperator", device.CompileGraph, struct("DML_GRAPH_DESC", **fields | changes), flags
    )
    assert all(node.references() == 1 for node in kept if isinstance(node, Com))
    return compiled


class Arena:
    """A buffer on the device that bindings are cut from, and its twins on the host."""

    BYTES = 1 << 17

    def __init__(self):
        self.buffer, self.upload, self.readback = (
            drive("make_buffer", self.BYTES, heap) for heap in (1, 2, 3)
        )
        self.going, self.returned = (
            np.ctypeslib.as_array(c.cast(drive("map", twin), c.POINTER(c.c_uint8)), (self.BYTES,))
            for twin in (self.upload, self.readback)
        )
        self.clear()

    def clear(self):
        self.going[:] = UNTOUCHED
        self.end = 16

    def take(self, size, content=None, alignment=16, on_host=False):
        start = self.end + -self.end % alignment
        self.end = start + size + 16
        assert self.end <= self.BYTES
        if content is not None:
            self.going[start : start + size] = content
        return struct(
            "DML_BUFFER_BINDING",
            Buffer=self.upload if on_host else self.buffer,
            Offset=start,
            SizeInBytes=size,
        )

    def holding(self, tensor, on_host=False):
        content = tensor.content()
        return self.take(content.size, content, on_host=on_host)

    def read(self, binding):
        """With the gap that follows it."""
        return self.returned[binding.Offset : binding.Offset + binding.SizeInBytes + 16]


ARENAS = {name: Arena() for name in ("inputs", "owned", "outputs", "persistent", "temporary")}


def binding(buffer):
    return struct("DML_BINDING_DESC", Type="BUFFER", Desc=buffer) if buffer else struct("DML_BINDING_DESC")


def bindings(buffers):
    return len(buffers), array_of("DML_BINDING_DESC", [binding(buffer) for buffer in buffers])


def table_desc(dispatchable):
    return struct(
        "DML_BINDING_TABLE_DESC",
        Dispatchable=dispatchable.pointer,
        CPUDescriptorHandle=drive("cpu_handle"),
        GPUDescriptorHandle=drive("gpu_handle"),
        SizeInDescriptors=dispatchable.properties().RequiredDescriptorCount,
    )


def initializer_of(device, *compiled):
    pointers = (c.c_uint64 * len(compiled))(*map(word, compiled))
    return created("IDMLOperatorInitializer", device.CreateOperatorInitializer, len(compiled), pointers)


def execute(device, compiled, inputs, outputs, owned_on_host=False, in_place=None, prefilled=False):
    """Initializes it, spoils the owned inputs, and runs it. `in_place` pairs an output with an input."""
    inputs, outputs = [as_tensor(x) for x in inputs], [as_tensor(y) for y in outputs]
    for arena in ARENAS.values():
        arena.clear()
    initializer = initializer_of(device, compiled)
    needs = [dispatchable.properties() for dispatchable in (compiled, initializer)]
    persistent = ARENAS["persistent"].take(needs[0].PersistentResourceSize, alignment=256)
    temporary = ARENAS["temporary"].take(max(need.TemporaryResourceSize for need in needs), alignment=256)
    nothing = struct("DML_BUFFER_BINDING")
    owned = [ARENAS["owned"].holding(x, owned_on_host) if x and x.owned else nothing for x in inputs]
    given = [ARENAS["inputs"].holding(x) if x and not x.owned else None for x in inputs]
    results = [
        y and ARENAS["outputs"].take(y.content().size, y.content() if prefilled else None) for y in outputs
    ]
    if in_place:
        given[in_place[1]] = results[in_place[0]] = ARENAS["outputs"].holding(inputs[in_place[1]])

    recorder = created("IDMLCommandRecorder", device.CreateCommandRecorder)
    commands = drive("begin")
    for arena in ARENAS.values():
        drive("copy", arena.buffer, arena.upload, 1)
    table = created("IDMLBindingTable", device.CreateBindingTable, table_desc(initializer))
    array = struct("DML_BUFFER_ARRAY_BINDING", Bindings=owned)
    table.BindInputs(1, struct("DML_BINDING_DESC", Type="BUFFER_ARRAY", Desc=array))
    table.BindOutputs(*bindings([persistent]))
    table.BindTemporaryResource(binding(temporary))
    recorder.RecordDispatch(commands, initializer, table)
    drive("barrier")
    for name in ("owned", "temporary"):
        drive("copy", ARENAS[name].buffer, ARENAS["temporary"].upload, 1)

    assert table.Reset(table_desc(compiled)) == S_OK
    table.BindInputs(*bindings(given))
    table.BindOutputs(*bindings(results))
    table.BindPersistentResource(binding(persistent))
    table.BindTemporaryResource(binding(temporary))
    recorder.RecordDispatch(commands, compiled, table)
    del table, recorder
    for name in ("outputs", "persistent", "temporary"):
        drive("copy", ARENAS[name].buffer, ARENAS[name].readback, 0)
    drive("submit_and_wait")
    assert device.GetDeviceRemovedReason() == S_OK
    for name, used in (("persistent", persistent), ("temporary", temporary)):
        assert (ARENAS[name].returned[used.Offset + used.SizeInBytes :] == UNTOUCHED).all(), (
            f"it overran its {name} resource"
        )
    return [y and y.read(ARENAS["outputs"].read(result)) for y, result in zip(outputs, results, strict=True)]


def assert_right(results, expected):
    for result, wanted in zip(results, map(as_tensor, expected), strict=True):
        if wanted is None:
            continue
        tolerance = {"float32": 2e-5, "float16": 2e-3}.get(wanted.array.dtype.name)
        if tolerance:
            np.testing.assert_allclose(result, wanted.array, rtol=tolerance, atol=tolerance / 4)
        else:
            np.testing.assert_array_equal(result, wanted.array)


def check(device, op, flags=0, **options):
    assert_right(execute(device, op.compile(device, flags), op.inputs, op.outputs, **options), op.outputs)
