"""COM's rules, and DirectML's for bad calls."""

import ctypes as c
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from client import (
    ARENAS,
    DEVICE_REMOVED,
    E_INVALIDARG,
    E_NOINTERFACE,
    INVALID_CALL,
    LIBRARY,
    MORE_DATA,
    NOT_FOUND,
    S_FALSE,
    S_OK,
    UNSUPPORTED,
    VOLATILE,
    Com,
    Failure,
    bindings,
    call,
    compile_graph,
    create_device,
    created,
    drive,
    execute,
    table_desc,
)
from descriptions import Op, Tensor, assert_right
from header import ENUMS, IDS, struct
from oracle import f32, reals

X = reals(2, 3)
RELU = Op("ACTIVATION_RELU", Input=X, Output=np.maximum(X, 0))


def fails_with(result, work):
    try:
        work()
    except Failure as failure:
        return failure.result == result
    return False


def test_making_a_device(tmp_path, monkeypatch):
    assert call(LIBRARY.DMLCreateDevice, drive("device"), 0, IDS["IDMLDevice"], None) == S_FALSE
    assert call(LIBRARY.DMLCreateDevice, None, 0, IDS["IDMLDevice"], None) == E_INVALIDARG
    assert fails_with(E_INVALIDARG, lambda: create_device(flags=2))
    assert fails_with(UNSUPPORTED, lambda: create_device(level=0x7000))
    assert fails_with(
        E_NOINTERFACE, lambda: created("IDMLDebugDevice", create_device(flags=0).QueryInterface)
    )
    monkeypatch.setenv("NNPASS_DIRECTML_LOG", str(tmp_path / "log"))
    create_device(flags=0)
    monkeypatch.setenv("NNPASS_OPTIONS", "pinn=x")
    assert fails_with(E_INVALIDARG, lambda: create_device(flags=0))
    loaded, refused = (tmp_path / "log").read_text().splitlines()
    assert loaded.startswith("nnpass DirectML: version ")
    assert "pinn" in refused


def test_features(device):
    answer = c.c_uint32()
    supported = set()
    for name, number in ENUMS["DML_TENSOR_DATA_TYPE"].items():
        assert device.CheckFeatureSupport(0, 4, c.c_uint32(number), 4, answer) == S_OK
        supported |= {name.rpartition("_")[2]} if answer.value else set()
    assert supported == {"FLOAT64", "FLOAT32", "FLOAT16"} | {
        f"{u}INT{bits}" for u in ("", "U") for bits in (4, 8, 16, 32, 64)
    }
    query = struct("DML_FEATURE_QUERY_FEATURE_LEVELS", RequestedFeatureLevels=[0x2000, 0x7000, 0x5000])
    assert (device.CheckFeatureSupport(1, 16, query, 4, answer), answer.value) == (S_OK, 0x5000)
    assert device.CheckFeatureSupport(1, 8, query, 4, answer) == E_INVALIDARG
    assert device.CheckFeatureSupport(2, 16, query, 4, answer) == UNSUPPORTED


def test_interfaces_and_references():
    parent = Com("IUnknown", drive("device"))
    parent.AddRef()
    before = parent.references()
    device = create_device()
    compiled = RELU.compile(device)
    assert (device.references(), compiled.references()) == (2, 1)
    offered = {
        name
        for name, guid in IDS.items()
        if compiled.QueryInterface(guid, c.c_uint64()) == S_OK and compiled.Release()
    }
    assert offered == {
        "IUnknown",
        "IDMLObject",
        "IDMLDeviceChild",
        "IDMLPageable",
        "IDMLDispatchable",
        "IDMLCompiledOperator",
    }
    debug = created("IDMLDebugDevice", device.QueryInterface)
    assert (
        created("IUnknown", debug.QueryInterface).pointer == created("IUnknown", compiled.GetDevice).pointer
    )
    assert created("IUnknown", device.GetParentDevice).pointer == parent.pointer
    assert device.CreateOperator(RELU.desc(), IDS["IDMLOperator"], None) == S_FALSE
    assert fails_with(E_NOINTERFACE, lambda: created("IDMLDevice", device.CreateOperator, RELU.desc()))
    device = debug = None
    assert created("IDMLDevice", compiled.GetDevice).references() == 2
    del compiled
    assert parent.references() == before


def test_binding_properties_in_the_order_of_either_compiler(device):
    compiled = RELU.compile(device, VOLATILE)
    as_gcc_calls = struct("DML_BINDING_PROPERTIES")
    call(compiled.function("GetBindingProperties"), as_gcc_calls, compiled)
    assert as_gcc_calls.RequiredDescriptorCount == compiled.properties().RequiredDescriptorCount == 2


def test_private_data_and_names(device):
    op, other, key = RELU.create(device), RELU.create(device), bytes(range(16))
    size, room = c.c_uint32(8), c.create_string_buffer(64)
    assert (op.GetPrivateData(key, size, room), size.value) == (NOT_FOUND, 0)
    assert op.SetPrivateData(key, 5, b"hello") == S_OK
    assert (op.GetPrivateData(key, size, room), size.value) == (MORE_DATA, 5)
    assert (op.GetPrivateData(key, size, room), room.value) == (S_OK, b"hello")
    assert (op.SetPrivateDataInterface(key, other), other.references()) == (S_OK, 2)
    pointer = c.c_uint64()
    assert (op.GetPrivateData(key, c.c_uint32(8), pointer), pointer.value, other.Release()) == (
        S_OK,
        other.pointer,
        2,
    )
    assert (op.SetPrivateData(key, 0, None), other.references()) == (S_OK, 1)
    assert op.SetName(c.create_unicode_buffer("größer")) == S_OK
    name = c.create_unicode_buffer(16)
    assert op.GetPrivateData(bytes.fromhex("d85fca4c1f92c842856670caf2a9b741"), c.c_uint32(64), name) == S_OK
    assert name.value == "größer"


def test_threads_share_a_device(device):
    ops = [Op("ACTIVATION_LINEAR", Input=X, Output=X * (i % 2), Alpha=i % 2) for i in range(8)]
    with ThreadPoolExecutor(4) as pool:
        compiled = list(pool.map(lambda op: op.compile(device), ops))
    for op, one in zip(ops, compiled, strict=True):
        assert_right(execute(device, one, op.inputs, op.outputs), op.outputs)


def test_an_operator_that_is_released_before_its_commands_run(device):
    """It breaks DirectML's rules, but ONNX Runtime does it for NonZero."""
    op = Op("ACTIVATION_LINEAR", Input=X, Output=X * 7, Alpha=7)
    compiled, arena = op.compile(device), ARENAS["outputs"]
    arena.clear()
    place = arena.holding(op.inputs[0])
    table = created("IDMLBindingTable", device.CreateBindingTable, table_desc(compiled))
    table.BindInputs(*bindings([place]))
    table.BindOutputs(*bindings([place]))
    commands = drive("begin")
    drive("copy", arena.buffer, arena.upload, 1)
    created("IDMLCommandRecorder", device.CreateCommandRecorder).RecordDispatch(commands, compiled, table)
    del table, compiled
    drive("copy", arena.buffer, arena.readback, 0)
    drive("submit_and_wait")
    assert_right([op.outputs[0].read(arena.read(place))], op.outputs)


def relu_with(**changes):
    return Op("ACTIVATION_RELU", Input=Tensor(X, changes=changes), Output=X)


PICTURE = reals(1, 2, 3, 3)
CONVOLUTION = {"Input": PICTURE, "Filter": reals(2, 2, 1, 1), "Output": PICTURE, "GroupCount": 1}
CONVOLUTION |= {key: [1, 1] for key in ("Strides", "Dilations")} | {
    key + "Padding": [0, 0] for key in ("Start", "End", "Output")
}
BAD_OPERATORS = {
    "InputTensor: DataType 99": relu_with(DataType=99),
    "InputTensor's DataType is FLOAT64": Op("ACTIVATION_RELU", Input=np.float64(X), Output=np.float64(X)),
    "InputTensor: DimensionCount": relu_with(DimensionCount=9),
    "InputTensor: Sizes is NULL": relu_with(Sizes=None, DimensionCount=2),
    "InputTensor: Sizes cannot": relu_with(Sizes=[2, 0]),
    "InputTensor: Sizes make": relu_with(Sizes=[2**32 - 1] * 8),
    "InputTensor: TotalTensorSizeInBytes": relu_with(Strides=[4, 1]),
    "InputTensor: GuaranteedBaseOffsetAlignment": relu_with(GuaranteedBaseOffsetAlignment=48),
    "InputTensor's Sizes must be 2x3": relu_with(Sizes=[3, 2]),
    "OutputTensor's DataType": relu_with(DataType="INT32"),
    "OutputTensor is NULL": Op("ACTIVATION_RELU", Input=X),
    "OutputTensor: Strides": Op("ACTIVATION_RELU", Input=X, Output=np.broadcast_to(X[0], X.shape)),
    "InputTensor's DataType is int32": Op("ELEMENT_WISE_SIN", Input=np.int32(X), Output=np.int32(X)),
    "Axes holds 2": Op("REDUCE", Input=X, Output=X, Function="SUM", Axes=[2]),
    "InputTensors[1]": Op("JOIN", InputTensors=[X, f32(X.T)], Output=reals(4, 3)),
    "Mode cannot be 7": Op("CONVOLUTION", **CONVOLUTION, Mode=7),
    "DimensionCount cannot be": Op("CONVOLUTION", **CONVOLUTION, DimensionCount=2**32 - 1),
    "Strides must be from 1": Op("CONVOLUTION", **CONVOLUTION | {"Strides": [1, 0]}),
    "GroupCount of 2": Op("CONVOLUTION", **CONVOLUTION | {"GroupCount": 2}),
    "BiasTensor is 2x3": Op("CONVOLUTION", **CONVOLUTION, Bias=X),
    "OutputTensor's Sizes must be 1x2x3x3": Op("CONVOLUTION", **CONVOLUTION | {"Output": reals(1, 4, 3, 3)}),
    "OutputPadding leaves nothing": Op("CONVOLUTION", **CONVOLUTION | {"OutputPadding": [3, 0]}),
    "leave nothing of dimension 1": Op(
        "PADDING", Input=X, Output=X, StartPadding=[0, -2], EndPadding=[0, -1]
    ),
    "InputGradientTensor's Sizes must be 2x3": Op(
        "ACTIVATION_RELU_GRAD", Input=X, InputGradient=f32(X.T), OutputGradient=X
    ),
    "are both NULL": Op(
        "ROI_ALIGN_GRAD", InputGradient=PICTURE, ROI=reals(1, 4), BatchIndices=np.uint32([0])
    ),
    "FusedActivation cannot be CAST": Op("CONVOLUTION", **CONVOLUTION, FusedActivation=Op("CAST")),
}


@pytest.mark.parametrize("message", BAD_OPERATORS)
def test_a_bad_operator(device, capfd, message):
    assert fails_with(E_INVALIDARG, lambda: BAD_OPERATORS[message].create(device))
    assert message in capfd.readouterr().err


def test_the_debug_layer_is_silent_unless_it_is_wanted(capfd):
    plain, muted = create_device(flags=0), create_device()
    created("IDMLDebugDevice", muted.QueryInterface).SetMuteDebugOutput(1)
    capfd.readouterr()
    assert [one.CreateOperator(None, IDS["IDMLOperator"], None) for one in (plain, muted)] == [
        E_INVALIDARG
    ] * 2
    assert capfd.readouterr().err == ""


GRAPH = {"nodes": [RELU, RELU], "inputs": [(0, 0, 0)], "edges": [(0, 0, 1, 0)], "outputs": [(1, 0, 0)]}
BAD_GRAPHS = {
    "NodeCount is 0": {"nodes": []},
    "InputEdges[0]: GraphInputIndex": {"InputCount": 0},
    "InputEdges[0]: ToNodeInputIndex is 1": {"inputs": [(0, 0, 1)]},
    "IntermediateEdges[0]: ToNodeIndex": {"edges": [(0, 0, 2, 0)]},
    "IntermediateEdges[0]: ToNodeInputIndex: another edge": {"edges": [(1, 0, 0, 0)]},
    "OutputEdges[0]: FromNodeOutputIndex": {"outputs": [(1, 1, 0)]},
    "OutputEdges[0]: GraphOutputIndex": {"outputs": [(1, 0, 1)]},
    "no edge ends at the InputTensor": {"edges": []},
    "cycle": {"inputs": [], "edges": [(0, 0, 1, 0), (1, 0, 0, 0)]},
    "DataSize is 12": {"nodes": [X[0], RELU], "inputs": []},
    "flags has unknown bits": {"flags": 8},
}


@pytest.mark.parametrize("message", BAD_GRAPHS)
def test_a_bad_graph(device, capfd, message):
    assert fails_with(E_INVALIDARG, lambda: compile_graph(device, **GRAPH | BAD_GRAPHS[message]))
    assert message in capfd.readouterr().err


def test_objects_of_another_device_are_refused(device):
    assert (
        device.CompileOperator(RELU.create(create_device()), 0, IDS["IDMLCompiledOperator"], None)
        == E_INVALIDARG
    )
    assert device.Evict(1, c.c_uint64(drive("device"))) == E_INVALIDARG


def part(**changes):
    return struct("DML_BUFFER_BINDING", **{"Buffer": ARENAS["inputs"].buffer, "SizeInBytes": 24} | changes)


BAD_INPUTS = {
    "bindingCount must be 1": [part(), part()],
    "bindings[0]: Offset is 8": [part(Offset=8)],
    "bindings[0]: SizeInBytes is 20": [part(SizeInBytes=20)],
    "do not fit": [part(Offset=2**64 - 16)],
    "ALLOW_UNORDERED_ACCESS": [part(Buffer=ARENAS["inputs"].upload)],
    "RecordDispatch: input 0 is not bound": [None],
}


@pytest.mark.parametrize("message", BAD_INPUTS)
def test_a_bad_binding_removes_the_device(device, capfd, message):
    doomed = create_device()
    compiled = RELU.compile(doomed)
    table = created("IDMLBindingTable", doomed.CreateBindingTable, table_desc(compiled))
    recorder = created("IDMLCommandRecorder", doomed.CreateCommandRecorder)
    table.BindOutputs(*bindings([part(Buffer=ARENAS["outputs"].buffer)]))
    table.BindInputs(*bindings(BAD_INPUTS[message]))
    recorder.RecordDispatch(drive("begin"), compiled, table)
    drive("submit_and_wait")
    assert message in capfd.readouterr().err
    assert (doomed.GetDeviceRemovedReason(), device.GetDeviceRemovedReason()) == (INVALID_CALL, S_OK)
    assert fails_with(DEVICE_REMOVED, lambda: RELU.create(doomed))
