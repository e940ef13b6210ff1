"""Times a token and a prompt of decoder.py's chat model, with its caches updated in place.

    python3 tokens.py [--devices cuda,vulkan] [--layers 16]

One program has a plan for each, over one copy of the weights. PyTorch checks the logits, in float32.
"""

import argparse
import statistics
import sys
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper

import decoder
import nnpass
from decoder import BLOCK, HEAD, HEADS, KEY_HEADS, Arrays

PLACES, PROMPT, MOST_ERROR = 4096, 512, 1e-2
# The new tokens, and the earlier ones.
WORK = {"a token after 128": (1, 128), "a token after 4,000": (1, 4000), "a prompt of 512": (PROMPT, 0)}


def four_bit_product(x: torch.Tensor, packed: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    levels = torch.stack([packed & 15, packed >> 4], -1).reshape(-1, BLOCK) - 8.0
    return x @ (levels * scales[:, None]).reshape(len(packed), -1).T


def attention(packed: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
    _, _, keys, values, _, total, cosines, sines = others
    tokens, end = packed.shape[1], int(total)
    start = end - tokens
    query, key, value = (
        packed.reshape(1, tokens, -1, HEAD).transpose(1, 2).split([HEADS, KEY_HEADS, KEY_HEADS], 1)
    )

    def rotated(x: torch.Tensor) -> torch.Tensor:
        (first, second), cos, sin = x.chunk(2, -1), cosines[start:end], sines[start:end]
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

    key, value = torch.cat([keys[:, :, :start], rotated(key)], 2), torch.cat([values[:, :, :start], value], 2)
    mask = torch.ones(tokens, end, dtype=torch.bool, device=packed.device).tril(start)
    y = torch.nn.functional.scaled_dot_product_attention(rotated(query), key, value, mask, enable_gqa=True)
    return y.transpose(1, 2).reshape(1, tokens, -1)


OPERATORS: dict[str, Any] = {
    "Add": torch.add,
    "Gather": lambda x, index: x[:, index],
    "GroupQueryAttention": attention,
    "MatMulNBits": four_bit_product,
    "Mul": torch.mul,
    "Sigmoid": torch.sigmoid,
    "SimplifiedLayerNormalization": lambda x, scale: torch.rms_norm(x, scale.shape, scale, 1e-5),
}


def expected_logits(model: onnx.ModelProto, inputs: Arrays) -> np.ndarray:
    place = "cuda" if torch.cuda.is_available() else "cpu"
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer} | inputs
    tensors = {name: torch.tensor(array, device=place) for name, array in arrays.items()}
    known = {name: x.float() if x.is_floating_point() else x for name, x in tensors.items()}
    for node in model.graph.node:
        known[node.output[0]] = OPERATORS[node.op_type](*map(known.get, node.input))
    return np.asarray(known["logits"].cpu())


def inputs_for(inputs: Arrays, tokens: int, past: int) -> Arrays:
    return inputs | {"x": inputs["x"][:, :tokens]} | decoder.lengths(past + tokens)


def measure(program: nnpass.Program, inputs: Arrays, expected: np.ndarray) -> tuple[float, float]:
    """The seconds of a run, and the relative error of its logits."""
    bindings = nnpass.Bindings(program)
    for name, x in inputs.items():
        array = program.device.array(x)
        bindings.set(name, array)
        if name.startswith("past"):
            bindings.set(name.replace("past", "present"), array)
    bindings.run()
    error = np.linalg.norm(bindings.output("logits").numpy() - expected) / np.linalg.norm(expected)
    return statistics.median(bindings.time(10) for _ in range(5)), float(error)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--devices", default="cuda,vulkan")
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--tokens", default=f"1,2..{PROMPT}", help="the parts of their range")
    arguments = parser.parse_args()
    model, inputs = decoder.build(PROMPT, 0, PLACES, arguments.layers, free=True)
    work = {name: inputs_for(inputs, *sizes) for name, sizes in WORK.items()}
    expected = {name: expected_logits(model, given) for name, given in work.items()}
    is_right = True
    for device in arguments.devices.split(","):
        program = nnpass.compile(model, device, size=f"tokens={arguments.tokens}")
        print(f"{device}: {program.info().persistent_bytes / 1e6:.0f} MB of weights")
        for name, given in work.items():
            seconds, error = measure(program, given, expected[name])
            is_right = is_right and error < MOST_ERROR
            print(f"  {name:20} {seconds * 1e6:7.0f} µs, error {error:.0e}")
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
