"""Small models from arrays and nodes, and what ONNX Runtime makes of them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


def node(op, inputs, outputs="y", **attributes):
    """Names are separated by commas, and a domain comes before the operator's name."""
    domain, _, op = op.rpartition(".")
    return helper.make_node(
        op, inputs.split(",") if inputs else [], outputs.split(","), domain=domain, **attributes
    )


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def ints(*values):
    return np.array(values, np.int64)


def model_of(nodes, inputs, outputs, constants=None, opset=21, free=None):
    """`inputs` are example arrays by name. `free` gives some of them other shapes, with names in them."""
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(a.dtype), (free or {}).get(name, a.shape)
        )
        for name, a in inputs.items()
    ]
    weights = [numpy_helper.from_array(np.asarray(a), name) for name, a in (constants or {}).items()]
    graph = helper.make_graph(
        nodes, "graph", declared, [onnx.ValueInfoProto(name=name) for name in outputs], weights
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def peer_session(model):
    """With no optimisation, so that it computes what the model says."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def peer_outputs(model, inputs):
    session = model if isinstance(model, onnxruntime.InferenceSession) else peer_session(model)
    return dict(
        zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True)
    )


def assert_agree(outputs, expected, tolerance=1e-4):
    """Integers exactly. A float may be off by `tolerance` of its size plus its tensor's root mean square."""
    assert list(outputs) == list(expected)
    for name, want in expected.items():
        got = outputs[name]
        assert (name, got.dtype, got.shape) == (name, want.dtype, want.shape)
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want, err_msg=name)
            continue
        wide = want.astype(np.float64)
        finite = wide[np.isfinite(wide)]
        spread = np.sqrt(np.mean(finite**2)) if finite.size else 0
        np.testing.assert_allclose(
            got.astype(np.float64), wide, tolerance, tolerance * spread + 1e-6, err_msg=name
        )
