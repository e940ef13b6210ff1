"""Models that show what the command line read, and what it writes."""

import numpy as np
import onnx
import onnx.parser

from command_line import nnpass


def save_model(text, path="model.onnx"):
    """From ONNX's text syntax."""
    onnx.save(onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 19]>' + text), path)
    return path


def identity(tensor="float[1, 3, H, W]"):
    return save_model(f"copy ({tensor} x) => ({tensor} y) {{ y = Identity(x) }}")


def seen_by(model, file, *options):
    """The tensor that an identity model gets for a file."""
    nnpass("run", model, "-i", file, "-o", "seen.npy", "--device", "cpu", *options)
    return np.load("seen.npy")
