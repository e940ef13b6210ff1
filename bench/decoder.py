"""Writes a chat model of Llama-3.2-1B's sizes, with seeded 4-bit weights, as onnxruntime-genai builds one.

    python3 decoder.py FOLDER TOKENS PAST PLACES [LAYERS]

It takes TOKENS new tokens after PAST earlier ones, with a cache of PLACES. The folder gets decoder.onnx, and
a .npy for each input. tokens.py times it.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH, HEADS, KEY_HEADS, HEAD, HIDDEN, WORDS, BLOCK = 2048, 32, 8, 64, 8192, 128256, 32
Arrays = dict[str, np.ndarray]


class Writer:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.random = np.random.default_rng(0)

    def constant(self, value: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(value, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, op: str, *inputs: str, outputs: list[str] | None = None, **attributes: str | float) -> str:
        outputs = outputs or [f"v{len(self.nodes)}"]
        options: dict[str, Any] = attributes
        self.nodes.append(helper.make_node(op, inputs, outputs, f"{op}{len(self.nodes)}", **options))
        return outputs[0]

    def linear(self, x: str, inputs: int, outputs: int, name: str | None = None) -> str:
        nibbles = self.random.integers(1, 16, (2, outputs, inputs // BLOCK, BLOCK // 2), np.uint8)
        scales = (self.random.random(outputs * inputs // BLOCK) + 0.5) / (4.5 * inputs**0.5)
        weights = self.constant(nibbles[0] | nibbles[1] << 4), self.constant(scales.astype(np.float16))
        sizes: dict[str, Any] = {"K": inputs, "N": outputs, "bits": 4, "block_size": BLOCK}
        return self.node(
            "MatMulNBits", x, *weights, outputs=[name] if name else None, domain="com.microsoft", **sizes
        )

    def norm(self, x: str) -> str:
        return self.node(
            "SimplifiedLayerNormalization", x, self.constant(np.ones(WIDTH, np.float16)), epsilon=1e-5
        )


def lengths(total: int) -> Arrays:
    return {"last": np.array([total - 1], np.int32), "total": np.array(total, np.int32)}


def build(
    tokens: int, past: int, places: int, layers: int = 16, free: bool = False
) -> tuple[onnx.ModelProto, Arrays]:
    """The model and its inputs. With `free`, the number of tokens is the free size "tokens"."""
    w = Writer()
    angles = np.outer(np.arange(places), 5e5 ** (-np.arange(0, HEAD, 2) / HEAD))
    rotary = [w.constant(f(angles).astype(np.float16)) for f in (np.cos, np.sin)]
    inputs = {"x": w.random.standard_normal((1, tokens, WIDTH)).astype(np.float16)} | lengths(past + tokens)
    outputs, x = ["logits"], "x"
    for layer in range(layers):
        pasts, presents = (
            [f"{side}.{layer}.{part}" for part in ("key", "value")] for side in ("past", "present")
        )
        inputs |= {
            name: w.random.standard_normal((1, KEY_HEADS, places, HEAD)).astype(np.float16) for name in pasts
        }
        outputs += presents
        packed = w.linear(w.norm(x), WIDTH, (HEADS + 2 * KEY_HEADS) * HEAD)
        attended = w.node("GroupQueryAttention", packed, "", "", *pasts, "last", "total", *rotary,
                          outputs=[f"attended{layer}", *presents], domain="com.microsoft",
                          num_heads=HEADS, kv_num_heads=KEY_HEADS, do_rotary=1)  # fmt: skip
        x = w.node("Add", x, w.linear(attended, WIDTH, WIDTH))
        normal = w.norm(x)
        gate = w.linear(normal, WIDTH, HIDDEN)
        gated = w.node("Mul", w.node("Mul", gate, w.node("Sigmoid", gate)), w.linear(normal, WIDTH, HIDDEN))
        x = w.node("Add", x, w.linear(gated, HIDDEN, WIDTH))
    w.linear(w.norm(w.node("Gather", x, w.constant(np.array([-1])), axis=1)), WIDTH, WORDS, "logits")

    shapes: dict[str, Any] = {name: a.shape for name, a in inputs.items()}
    if free:
        shapes["x"] = (1, "tokens", WIDTH)
    types = {name: helper.np_dtype_to_tensor_dtype(a.dtype) for name, a in inputs.items()}
    graph = helper.make_graph(
        w.nodes,
        "decoder",
        [helper.make_tensor_value_info(name, types[name], shapes[name]) for name in inputs],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT16, None) for name in outputs],
        w.constants,
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), inputs


def write(folder: Path, tokens: int, past: int, places: int, layers: int = 16) -> None:
    model, inputs = build(tokens, past, places, layers)
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "decoder.onnx")
    for name, value in inputs.items():
        np.save(folder / f"{name}.npy", value)


if __name__ == "__main__":
    write(Path(sys.argv[1]), *map(int, sys.argv[2:]))
