"""nnpass as an `onnx.backend`. Keywords are compile options."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import nnpass
from nnpass._graph import graph_of
from nnpass._kernels import Options

# nnpass holds these one in each byte.
WIDENED = {"int4": np.int8, "uint4": np.uint8}
# It takes and gives the bits of these.
SMALL_FLOATS = ("float8", "float4")


def as_array(value: Any) -> Any:
    array = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    if array.dtype.name.startswith(SMALL_FLOATS):
        return array.view(np.uint8)
    return array.astype(WIDENED[array.dtype.name]) if array.dtype.name in WIDENED else array


class BackendRep(base.BackendRep):
    def __init__(self, program: nnpass.Program, model: onnx.ModelProto) -> None:
        self.program = program
        self._outputs = [(value.name, value.type.tensor_type.elem_type) for value in model.graph.output]

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping):
            inputs = [inputs] if isinstance(inputs, np.ndarray) else inputs
            inputs = dict(zip((port.name for port in self.program.inputs), inputs, strict=True))
        results = self.program.run({name: as_array(value) for name, value in inputs.items()})
        for name, number in self._outputs:
            if number in (onnx.TensorProto.INT4, onnx.TensorProto.UINT4):
                results[name] = results[name].astype(helper.tensor_dtype_to_np_dtype(number))
            elif onnx.TensorProto.DataType.Name(number).lower().startswith(SMALL_FLOATS):
                results[name] = results[name].view(helper.tensor_dtype_to_np_dtype(number))
        names = [name for name, _ in self._outputs]
        return tuple.__new__(base.namedtupledict("Outputs", names), [results[name] for name in names])


class Backend(base.Backend):
    """A device is "CPU", "CUDA" or "CUDA:1" as in ONNX, or any of nnpass's, such as "vulkan"."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return any(device.lower() in (listed["id"], listed["api"]) for listed in nnpass.devices())

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        try:
            graph_of(model)._native.check(Options(options, (), ()).native)
        except nnpass.Error as error:
            return error.status != "unsupported"
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> BackendRep:
        # ONNX's runner hands over its own tolerances with these.
        options = {key: value for key, value in options.items() if key not in ("rtol", "atol")}
        return BackendRep(nnpass.compile(model, device.lower(), **options), model)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in given.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = helper.make_opsetid("", options.pop("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", declared, results), opset_imports=[opset])
        return cls.prepare(model, device, **options).run(arrays)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
