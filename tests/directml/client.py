"""A caller of DirectML, through nothing but its binary interface."""

import ctypes as c
import os

import numpy as np

from descriptions import UNTOUCHED, Op, as_tensor, assert_right
from header import IDS, METHODS, STRUCTS, array_of, struct

S_OK, S_FALSE, E_NOINTERFACE, E_INVALIDARG = 0, 1, 0x80004002, 0x80070057
INVALID_CALL, NOT_FOUND, MORE_DATA, UNSUPPORTED, DEVICE_REMOVED = range(0x887A0001, 0x887A0006)
HALF_PRECISION, NO_META_COMMANDS, VOLATILE = 1, 2, 4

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

    def make(self, interface, method, *arguments):
        return created(interface, getattr(self, method), *arguments)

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
    """Initializes it, spoils the owned inputs, and runs it. `in_place` maps outputs to inputs."""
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
    for result, source in (in_place or {}).items():
        given[source] = results[result] = ARENAS["outputs"].holding(inputs[source])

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


def check(device, op, flags=0, **options):
    assert_right(execute(device, op.compile(device, flags), op.inputs, op.outputs, **options), op.outputs)
