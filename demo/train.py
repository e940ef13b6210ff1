"""Trains the demo's x2 upscaler on pictures that come with scikit-image, and writes it as ONNX.

Needs torch, onnx and scikit-image, and no download. It uses CUDA if that is present.
"""

import argparse
import itertools
import math
import time
from pathlib import Path

import numpy as np
import onnx
import skimage.data
import torch
import torch.nn.functional as F
from onnx import helper, numpy_helper
from torch import Tensor, nn

# README.md in this folder credits them. `astronaut` is the demo's photograph, and must stay out.
# Each is used at these scales; those that were JPEG files are shrunk, so as not to teach their artefacts.
PICTURES = {
    "camera": (1.0, 0.9, 0.75, 0.6, 0.5),
    "chelsea": (1.0, 0.9, 0.75, 0.6, 0.5),
    "coffee": (1.0, 0.9, 0.75, 0.6, 0.5),
    "rocket": (0.9, 0.75, 0.6, 0.5),
    "brick": (1.0, 0.5),
    "gravel": (1.0, 0.5),
    "grass": (0.75,),
    "coins": (1.0, 0.75),
    "text": (1.0, 0.75),
    "immunohistochemistry": (0.75,),
    "hubble_deep_field": (0.4,),
}
WIDTHS = (3, *[32] * 7, 12)
PATCH = 64


class Upscaler(nn.Module):
    """Predicts what to add to each pixel, repeated twice each way."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Conv2d(a, b, 3, padding=1) for a, b in itertools.pairwise(WIDTHS))
        # Starting near the identity, a deep network with no skips learns within a short budget.
        with torch.no_grad():
            for layer in self.layers[1:-1]:
                layer.weight.mul_(0.3).add_(nn.init.dirac_(torch.empty_like(layer.weight)))
                layer.bias.zero_()
            self.layers[0].weight.mul_(2)
            self.layers[0].bias.copy_(0.1 - self.layers[0].weight.sum((1, 2, 3)) / 2)
            self.layers[-1].weight.zero_()
            self.layers[-1].bias.zero_()

    def forward(self, x: Tensor) -> Tensor:
        features = x
        for layer in self.layers[:-1]:
            features = F.relu(layer(features))
        return F.pixel_shuffle(self.layers[-1](features), 2) + F.interpolate(x, scale_factor=2.0)


def shrunk(pictures: Tensor, scale: float) -> Tensor:
    """As Pillow's bicubic filter does it, to 8 bits."""
    small = F.interpolate(pictures, scale_factor=scale, mode="bicubic", antialias=True)
    return small.clamp(0, 1).mul(255).round() / 255


def load_patches(device: torch.device) -> Tensor:
    patches = []
    for name, scales in PICTURES.items():
        pixels = torch.from_numpy(np.atleast_3d(getattr(skimage.data, name)())).to(device)
        picture = pixels.permute(2, 0, 1).expand(1, 3, -1, -1) / 255
        for scale in scales:
            tiles = shrunk(picture, scale)[0].unfold(1, PATCH, 23).unfold(2, PATCH, 23)
            patches.append(tiles.flatten(1, 2).transpose(0, 1))
    return torch.cat(patches)


def random_batch(patches: Tensor, size: int) -> Tensor:
    """Mirrored, transposed, tinted and inverted at random, since the pictures are few."""
    device = patches.device
    batch = patches[torch.randint(len(patches), (size,), device=device)]

    def coins() -> Tensor:
        return torch.rand(size, 1, 1, 1, device=device) < 0.5

    batch = torch.where(coins(), batch, batch.flip(2))
    batch = torch.where(coins(), batch, batch.flip(3))
    batch = torch.where(coins(), batch, batch.transpose(2, 3))
    batch = torch.where(coins() | coins(), batch, batch.flip(1))
    batch = torch.where(coins() | coins(), batch, 1 - batch)
    tint = 0.6 + 0.7 * torch.rand(size, 3, 1, 1, device=device)
    return torch.where(coins(), batch, (batch * tint).clamp(0, 1))


def train(model: Upscaler, patches: Tensor, seconds: float, steps: float) -> None:
    batch_size = 96 if patches.is_cuda else 6
    optimizer = torch.optim.Adam(model.parameters(), betas=(0.9, 0.99), fused=True)
    began = time.monotonic()
    for step in itertools.count():
        progress = max((time.monotonic() - began) / seconds, step / steps)
        if progress >= 1:
            print(f"trained for {step} steps of {batch_size} patches on {patches.device}")
            return
        optimizer.param_groups[0]["lr"] = 2e-3 * min(1, (step + 1) / 50) * min(1, 1.5 * (1 - progress))
        truth = random_batch(patches, batch_size)
        loss = ((model(shrunk(truth, 0.5)) - truth).square() + 1e-4).sqrt().mean()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()


def to_onnx(model: Upscaler) -> onnx.ModelProto:
    """Written by hand, since PyTorch's exporter would add stack traces and paths."""
    nodes = []
    constants = [numpy_helper.from_array(np.array([1, 1, 2, 2], np.float32), "scales")]

    def add(op_type: str, name: str, inputs: list[str], **attributes: str | int | list[int]) -> str:
        nodes.append(helper.make_node(op_type, inputs, [name], name))
        nodes[-1].attribute.extend(itertools.starmap(helper.make_attribute, attributes.items()))
        return name

    value = "input"
    for number, layer in enumerate(model.layers, 1):
        weights = {f"conv{number}.{name}": tensor for name, tensor in layer.state_dict().items()}
        constants += [numpy_helper.from_array(tensor.cpu().numpy(), name) for name, tensor in weights.items()]
        value = add("Conv", f"conv{number}", [value, *weights], pads=[1, 1, 1, 1])
        if number < len(model.layers):
            value = add("Relu", f"relu{number}", [value])
    detail = add("DepthToSpace", "shuffle", [value], blocksize=2, mode="CRD")
    repeat = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    add("Add", "output", [detail, add("Resize", "repeat", ["input", "", "scales"], **repeat)])

    def port(name: str, *sizes: str) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 3, *sizes])

    inputs, outputs = [port("input", "height", "width")], [port("output", "2*height", "2*width")]
    graph = helper.make_graph(nodes, "upscale", inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)


@torch.no_grad()
def held_out_psnr(model: Upscaler, device: torch.device) -> float:
    truth = torch.from_numpy(skimage.data.astronaut()).to(device).permute(2, 0, 1)[None] / 255
    return -10 * math.log10(F.mse_loss(model(shrunk(truth, 0.5)).clamp(0, 1), truth).item())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120, help="stop after this long")
    parser.add_argument("--steps", type=float, default=math.inf, help="or after this many steps")
    parser.add_argument("--output", type=Path, default=Path(__file__).with_name("upscale.onnx"))
    arguments = parser.parse_args()

    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = Upscaler().to(device, memory_format=torch.channels_last)
    train(model, load_patches(device), arguments.seconds, arguments.steps)
    exported = to_onnx(model)
    onnx.checker.check_model(exported, full_check=True)
    onnx.save(exported, arguments.output)
    print(f"wrote {arguments.output}: {held_out_psnr(model, device):.2f} dB on the demo's photograph")


if __name__ == "__main__":
    main()
