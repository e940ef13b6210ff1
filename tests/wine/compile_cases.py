"""compile_cases.py TARGET... compiles ONNX's node cases for each target, which for DXIL validates them."""

import contextlib
import ctypes
import sys
from pathlib import Path

import onnx
from onnx import numpy_helper

sys.path.append(str(Path(__file__).resolve().parents[1] / "python"))
import library
from node_cases import REFUSED, has_float64, node_cases


def with_constants(case, keeps):
    """Its model, with the inputs that `keeps` does not accept as constants."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    del model.graph.input[:]
    for position, (port, value) in enumerate(zip(case.model.graph.input, case.data_sets[0][0], strict=True)):
        if keeps(position, library.as_array(value)):
            model.graph.input.append(port)
            continue
        is_tensor = isinstance(value, onnx.TensorProto)
        model.graph.initializer.append(
            value if is_tensor else numpy_helper.from_array(library.as_array(value))
        )
        model.graph.initializer[-1].name = port.name
    return model


def compiles(model, targets):
    """False if its sizes depend on its inputs' values, so that it is compiled only as it runs."""
    with contextlib.ExitStack() as stack:
        content = model.SerializeToString()
        graph = library.make(stack, "graph", "graph_parse_onnx", content, ctypes.c_size_t(len(content)))
        options = library.make(stack, "options", "options_create")
        for target in targets:
            library.call("options_set", options, "target", target)
        try:
            library.make(stack, "blob", "compile_to_memory", None, graph, options)
        except library.Refused as error:
            if "it cannot be compiled for a target" not in str(error):
                raise
            return False
    return True


def main(targets):
    cases = [case for case in node_cases() if not case.name.startswith(REFUSED) and not has_float64(case)]
    ways = [lambda *_: True, lambda position, array: position == 0 and array.dtype.kind == "f"]
    left = [
        case.name for case in cases if not any(compiles(with_constants(case, way), targets) for way in ways)
    ]
    print(f"{len(cases) - len(left)} cases compiled; these have sizes that depend on their data: {left}")
    assert len(left) < len(cases) // 50


if __name__ == "__main__":
    main(sys.argv[1:])
