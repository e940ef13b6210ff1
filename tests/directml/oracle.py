"""Test data, and what ONNX Runtime's CPU provider makes of it."""

import numpy as np
import onnxruntime
from onnx import helper

RANDOM = np.random.default_rng(9)
OPTIONS = onnxruntime.SessionOptions()
OPTIONS.intra_op_num_threads = 1
OPTIONS.log_severity_level = 3


def reals(*shape, low=-2.0, high=2.0):
    return RANDOM.uniform(low, high, shape).astype(np.float32)


def integers(dtype, *shape, low=None, high=None):
    limits = np.iinfo(dtype)
    return RANDOM.integers(limits.min if low is None else low, high or limits.max, shape, dtype)


def f32(values):
    return np.array(values, np.float32, order="C")


def u8(values):
    return np.array(values, np.uint8, order="C")


def i32(values):
    return np.array(values, np.int32, order="C")


def u32(values):
    return np.array(values, np.uint32, order="C")


def onnx_op(kind, *inputs, outputs=1, **attributes):
    given = {f"x{i}": np.array(x, order="C") for i, x in enumerate(inputs) if x is not None}
    names = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(
        kind, ["" if x is None else f"x{i}" for i, x in enumerate(inputs)], names, **attributes
    )
    ports = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for n, x in given.items()
    ]
    graph = helper.make_graph(
        [node], kind, ports, [helper.make_empty_tensor_value_info(name) for name in names]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    results = onnxruntime.InferenceSession(model.SerializeToString(), OPTIONS, ["CPUExecutionProvider"]).run(
        None, given
    )
    return results if outputs > 1 else results[0]


def softmax(x, axes):
    weights = np.exp(x - x.max(axes, keepdims=True))
    return weights / weights.sum(axes, keepdims=True)
