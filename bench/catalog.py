"""Every workload by name: the nine with speed targets, and others that show whether speed carries over.

NAME_f32 is NAME in float32, and NAME_x2 is NAME at twice the width and height.
"""

import dataclasses
import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse

from workloads import WORKLOADS, Bert, Workload, classifier, conv3x3


def conv_silu(inputs: int, outputs: int, taps: int = 1, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.SiLU())


class SplitBlock(nn.Module):
    """Half of the channels go through a chain of bottlenecks, and every stage's result is joined."""

    def __init__(self, inputs: int, outputs: int, depth: int, adds: bool) -> None:
        super().__init__()
        half = outputs // 2
        self.adds = adds
        self.first = conv_silu(inputs, outputs)
        self.chain = nn.ModuleList(
            nn.Sequential(conv_silu(half, half, 3), conv_silu(half, half, 3)) for _ in range(depth)
        )
        self.last = conv_silu((2 + depth) * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        halves = self.first(x).chunk(2, 1)
        parts = [halves[0], halves[1]]
        for block in self.chain:
            parts.append(parts[-1] + block(parts[-1]) if self.adds else block(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Detector(nn.Module):
    """A one-stage detector in YOLO's manner: a backbone, pyramid pooling, a two-way neck and three heads."""

    def __init__(self) -> None:
        super().__init__()

        def stage(width: int, depth: int) -> nn.Module:
            return nn.Sequential(conv_silu(width // 2, width, 3, 2), SplitBlock(width, width, depth, True))

        self.stem = nn.Sequential(conv_silu(3, 32, 3, 2), stage(64, 1))
        self.stages = nn.ModuleList([stage(128, 2), stage(256, 2), stage(512, 1)])
        self.before_pools, self.after_pools = conv_silu(512, 256), conv_silu(1024, 512)
        self.up = nn.ModuleList([SplitBlock(768, 256, 1, False), SplitBlock(384, 128, 1, False)])
        self.shrink = nn.ModuleList([conv_silu(128, 128, 3, 2), conv_silu(256, 256, 3, 2)])
        self.down = nn.ModuleList([SplitBlock(384, 256, 1, False), SplitBlock(768, 512, 1, False)])
        self.heads = nn.ModuleList(
            nn.Sequential(conv_silu(width, 128, 3), conv_silu(128, 128, 3), nn.Conv2d(128, 84, 1))
            for width in (128, 256, 512)
        )

    def forward(self, x: Tensor) -> Tensor:
        fine = self.stages[0](self.stem(x))
        middle = self.stages[1](fine)
        pools = [self.before_pools(self.stages[2](middle))]
        for _ in range(3):
            pools.append(F.max_pool2d(pools[-1], 5, 1, 2))
        coarse = self.after_pools(torch.cat(pools, 1))
        middle = self.up[0](torch.cat([F.interpolate(coarse, scale_factor=2.0), middle], 1))
        fine = self.up[1](torch.cat([F.interpolate(middle, scale_factor=2.0), fine], 1))
        middle = self.down[0](torch.cat([self.shrink[0](fine), middle], 1))
        coarse = self.down[1](torch.cat([self.shrink[1](middle), coarse], 1))
        levels = zip(self.heads, (fine, middle, coarse), strict=True)
        return torch.cat([head(level).flatten(2) for head, level in levels], 2)


class TransposedUNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(conv3x3(inputs, outputs), nn.ReLU(), conv3x3(outputs, outputs), nn.ReLU())

        widths = (128, 64, 32)
        self.down = nn.ModuleList([block(3, 32), block(32, 64), block(64, 128)])
        self.middle = block(128, 256)
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths)
        self.up = nn.ModuleList(block(2 * width, width) for width in widths)
        self.last = nn.Conv2d(32, 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for stage in self.down:
            skips.append(stage(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.middle(x)
        for enlarge, stage in zip(self.enlarge, self.up, strict=True):
            x = stage(torch.cat([enlarge(x), skips.pop()], 1))
        return self.last(x)


class FoldedWorkload(Workload):
    """With batch norms folded in float32. The exporter would fold them in float16, at twice the error."""

    def build(self) -> tuple[nn.Module, Tensor]:
        model, x = super().build()
        return fuse(model), x


def minilm() -> nn.Module:
    """BERT at the sizes of all-MiniLM-L6-v2."""
    return Bert(hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536)


class WhisperEncoder(nn.Module):
    """Whisper-tiny's, for 30 seconds of sound."""

    def __init__(self) -> None:
        super().__init__()
        from transformers import WhisperConfig, WhisperModel

        self.model = WhisperModel(WhisperConfig()).encoder

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x).last_hidden_state


class HeadedAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.last = nn.Linear(width, width)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        parts = (self.query(x), self.key(context), self.value(context))
        query, key, value = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        return self.last(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))


class DiffusionBlock(nn.Module):
    """A residual block and a transformer, as on the second level of Stable Diffusion 1.5's U-Net.

    A workload has one input, so parts of that stand for the time step and for the prompt's 77 tokens.
    """

    def __init__(self, width: int = 640, heads: int = 8) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(32, width), nn.SiLU(), conv3x3(width, width)) for _ in range(2)
        )
        self.time = nn.Sequential(nn.SiLU(), nn.Linear(width, width))
        self.enter = nn.Sequential(nn.GroupNorm(32, width), nn.Conv2d(width, width, 1))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.own, self.cross = HeadedAttention(width, heads), HeadedAttention(width, heads)
        self.widen, self.narrow = nn.Linear(width, 8 * width), nn.Linear(4 * width, width)
        self.leave = nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        prompt = x.flatten(2)[:, :, :77].transpose(1, 2)
        x = x + self.second(self.first(x) + self.time(x[:, :, 0, 0])[:, :, None, None])
        tokens = self.enter(x).flatten(2).transpose(1, 2)
        normal = self.norms[0](tokens)
        tokens = tokens + self.own(normal, normal)
        tokens = tokens + self.cross(self.norms[1](tokens), prompt)
        value, gate = self.widen(self.norms[2](tokens)).chunk(2, -1)
        tokens = tokens + self.narrow(value * F.gelu(gate))
        return x + self.leave(tokens.transpose(1, 2).unflatten(2, x.shape[2:]))


class FourBitLinear(nn.Module):
    """Exported as MatMulNBits, in blocks of 32. PyTorch itself multiplies by the expanded weights."""

    levels: Tensor
    scales: Tensor
    weight: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.sizes = {"K": inputs, "N": outputs, "bits": 4, "block_size": 32}
        levels = torch.randint(1, 16, (outputs, inputs // 32, 32), dtype=torch.uint8)
        scales = ((torch.rand(outputs, inputs // 32, 1) + 0.5) / (4.5 * inputs**0.5)).half().float()
        self.register_buffer("levels", levels[..., ::2] | levels[..., 1::2] << 4)
        self.register_buffer("scales", scales.flatten())
        self.register_buffer("weight", ((levels.float() - 8) * scales).flatten(1))

    def forward(self, x: Tensor) -> Tensor:
        if not torch.onnx.is_in_onnx_export():
            return F.linear(x, self.weight)
        inputs, shape = (x, self.levels, self.scales), (*x.shape[:-1], self.sizes["N"])
        return torch.onnx.ops.symbolic(
            "com.microsoft::MatMulNBits", inputs, self.sizes, dtype=x.dtype, shape=shape, version=1
        )


def row_products(layer: Callable[[int, int], nn.Module]) -> Workload:
    """One row through four matrices of 4096x14336, which even at 4 bits overflow a GPU's cache."""
    sizes = [(4096, 14336), (14336, 4096)] * 2
    return Workload(lambda: nn.Sequential(*(layer(*pair) for pair in sizes)), (1, 4096))


OTHERS = {
    "regnety_8gf_b1": Workload(classifier("regnet_y_8gf"), (1, 3, 224, 224)),
    "efficientnet_b0_b1": Workload(classifier("efficientnet_b0"), (1, 3, 224, 224)),
    "detector_640": FoldedWorkload(Detector, (1, 3, 640, 640)),
    "unet_1000x776": Workload(TransposedUNet, (1, 3, 776, 1000)),
    "minilm_b1": dataclasses.replace(WORKLOADS["bert_b1"], make=minilm),
    "bert_b32": dataclasses.replace(WORKLOADS["bert_b1"], shape=(32, 128)),
    "whisper_tiny_encoder": Workload(WhisperEncoder, (1, 80, 3000)),
    "diffusion_block": Workload(DiffusionBlock, (2, 640, 32, 32)),
    "row_float16": row_products(functools.partial(nn.Linear, bias=False)),
    "row_4bit": row_products(FourBitLinear),
}


def find(name: str) -> Workload:
    if name.endswith("_f32"):
        return dataclasses.replace(find(name.removesuffix("_f32")), dtype=torch.float32)
    if name.endswith("_x2"):
        base = find(name.removesuffix("_x2"))
        return dataclasses.replace(base, shape=(*base.shape[:2], *(2 * size for size in base.shape[2:])))
    known = WORKLOADS | OTHERS
    if name not in known:
        raise SystemExit(f"there is no workload {name}; there are {', '.join(known)}")
    return known[name]
