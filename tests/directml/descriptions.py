"""Operators and their tensors as NumPy arrays. Nothing here loads a library."""

from dataclasses import dataclass

import numpy as np

from header import FIELDS, STRUCTS, struct

UNTOUCHED = 0xCD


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

    def read(self, content, keeps_gaps=True):
        """From a buffer's bytes. `keeps_gaps` checks that those were left alone."""
        if self.four_bit:
            nibbles = np.stack([content << 4, content & 0xF0], -1).ravel()
            return (nibbles.view(self.array.dtype) >> 4)[: self.array.size].reshape(self.array.shape)
        content = content.copy()
        view = np.ndarray(self.array.shape, self.array.dtype, content, 0, self.array.strides)
        result = view.copy()
        view[...] = np.full(self.array.itemsize, UNTOUCHED, np.uint8).view(self.array.dtype)[0]
        assert not keeps_gaps or (content == UNTOUCHED).all(), "it wrote outside the tensor"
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
        return device.make("IDMLOperator", "CreateOperator", self.desc())

    def compile(self, device, flags=0):
        return device.make("IDMLCompiledOperator", "CompileOperator", self.create(device), flags)


def assert_right(results, expected):
    for result, wanted in zip(results, map(as_tensor, expected), strict=True):
        if wanted is None:
            continue
        tolerance = {"float32": 2e-5, "float16": 2e-3}.get(wanted.array.dtype.name)
        if tolerance:
            np.testing.assert_allclose(result, wanted.array, rtol=tolerance, atol=tolerance / 4)
        else:
            np.testing.assert_array_equal(result, wanted.array)
