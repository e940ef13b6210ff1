"""Graphs that are built in code, or read from a model."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nnpass import _core, _types
from nnpass._errors import Error

FREE = -1
# The kinds of attribute, as nnpass.h numbers them.
FLOAT, INT, STRING, TENSOR, FLOATS, INTS, STRINGS = 1, 2, 3, 4, 6, 7, 8


def native_attribute(name: str, value: Any) -> tuple[str, int, object]:
    if isinstance(value, np.ndarray):
        return name, TENSOR, _types.export(value)
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        value = _types.number_of(value)
    is_list = isinstance(value, Sequence) and not isinstance(value, str)
    items = list(value) if is_list else [value]
    if items and all(isinstance(item, str) for item in items):
        return name, STRINGS if is_list else STRING, items
    if all(isinstance(item, int | np.integer) for item in items):
        return name, INTS if is_list else INT, np.array(items, np.int64)
    if all(isinstance(item, int | float | np.number) for item in items):
        return name, FLOATS if is_list else FLOAT, np.array(items, np.float32)
    raise TypeError(f"attribute {name} must be a number, text, a list of either, or a NumPy array")


@dataclass(frozen=True)
class Value:
    """A tensor in a graph. In arithmetic, a number or list takes the type of the value beside it."""

    graph: "Graph"
    name: str

    # NumPy then leaves `array * value` to this class.
    __array_ufunc__ = None

    def _with(self, op_type: str, other: "Value | ArrayLike", is_first: bool = True) -> "Value":
        # NumPy's float64 is a float too, and is what np.sqrt(2) gives.
        if isinstance(other, int | float | list | tuple):
            other = self.graph.node("CastLike", np.asarray(other), self)
        return self.graph.node(op_type, self, other) if is_first else self.graph.node(op_type, other, self)

    def __add__(self, other: "Value | ArrayLike") -> "Value":
        return self._with("Add", other)

    def __sub__(self, other: "Value | ArrayLike") -> "Value":
        return self._with("Sub", other)

    def __mul__(self, other: "Value | ArrayLike") -> "Value":
        return self._with("Mul", other)

    def __truediv__(self, other: "Value | ArrayLike") -> "Value":
        return self._with("Div", other)

    def __matmul__(self, other: "Value | ArrayLike") -> "Value":
        return self._with("MatMul", other)

    def __radd__(self, other: ArrayLike) -> "Value":
        return self._with("Add", other, False)

    def __rsub__(self, other: ArrayLike) -> "Value":
        return self._with("Sub", other, False)

    def __rmul__(self, other: ArrayLike) -> "Value":
        return self._with("Mul", other, False)

    def __rtruediv__(self, other: ArrayLike) -> "Value":
        return self._with("Div", other, False)

    def __rmatmul__(self, other: ArrayLike) -> "Value":
        return self._with("MatMul", other, False)

    def __neg__(self) -> "Value":
        return self.graph.node("Neg", self)


class Graph:
    """ONNX's operators, which mean what they do in the operator set `opset`. Compiling checks them."""

    def __init__(self, opset: int = 21) -> None:
        self._native = _core.Graph(opset)
        self._changes = 0

    def _new_name(self, stem: str) -> str:
        self._changes += 1
        return f"{stem}#{self._changes}"

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | None] | None) -> Value:
        """None is a free size, or in place of the shape a free rank."""
        sizes = None if shape is None else [FREE if size is None else size for size in shape]
        self._native.add_input(name, _types.number_of(dtype), sizes)
        self._changes += 1
        return Value(self, name)

    def constant(self, content: ArrayLike) -> Value:
        """It is copied. Python's floats become float32, and its integers int64."""
        array = np.asarray(content)
        if array.dtype == np.float64 and not hasattr(content, "dtype"):
            array = array.astype(np.float32)
        name = self._new_name("constant")
        self._native.add_constant(name, _types.export(array))
        return Value(self, name)

    def node(
        self, op_type: str, /, *inputs: Value | ArrayLike | None, name: str = "", **attributes: Any
    ) -> Value:
        """Any operator, such as "Conv" or "my.Op". An array is a constant, and None an input left out."""
        return self.node_with_outputs(1, op_type, *inputs, name=name, **attributes)[0]

    def node_with_outputs(
        self,
        count: int,
        op_type: str,
        /,
        *inputs: Value | ArrayLike | None,
        name: str = "",
        **attributes: Any,
    ) -> list[Value]:
        domain, _, op_type = op_type.rpartition(".")
        reads = [self._name_of(value) for value in inputs]
        writes = [self._new_name(op_type) for _ in range(count)]
        native = [native_attribute(*attribute) for attribute in attributes.items()]
        self._native.add_node(domain, op_type, name, reads, writes, native)
        return [Value(self, output) for output in writes]

    def output(self, name: str, value: Value) -> None:
        if name != self._name_of(value):
            self._native.add_node("", "Identity", name, [value.name], [name], [])
        self._native.add_output(name)
        self._changes += 1

    def _name_of(self, value: Value | ArrayLike | None) -> str:
        if not isinstance(value, Value):
            return "" if value is None else self.constant(value).name
        if value.graph is not self:
            raise Error(f'the value "{value.name}" is another graph\'s')
        return value.name


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


Model = str | os.PathLike[str] | bytes | ModelProto | Graph


def graph_of(model: Model) -> Graph:
    if isinstance(model, Graph):
        return model
    graph = Graph()
    if isinstance(model, str | os.PathLike):
        if "\0" in os.fspath(model):
            raise Error("a path cannot hold a null character; a model in memory is given as bytes")
        # A saved program holds code, so only its name makes it one.
        is_saved = os.fspath(model).lower().endswith(".nnp")
        graph._native = (_core.Graph.load_saved if is_saved else _core.Graph.load_onnx)(os.fspath(model))
    elif isinstance(model, bytes) or hasattr(model, "SerializeToString"):
        graph._native = _core.Graph.parse_onnx(
            model if isinstance(model, bytes) else model.SerializeToString()
        )
    else:
        raise TypeError(
            f"a model is a path, bytes, an onnx.ModelProto or a Graph, not {type(model).__name__}"
        )
    return graph
