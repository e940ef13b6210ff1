"""Networks that were chosen after the fusions were made and priced. They show what is general.

Importing this adds them to networks.ZOO. They also need timm.
"""

import torch

from networks import ZOO, Call, Network, entry, keep_variance, picture, spandrel

_SEEN = set(ZOO)


def from_timm(name: str, batch: int, height: int, width: int) -> Network:
    import timm

    return timm.create_model(name), (torch.rand(batch, 3, height, width),)


@entry((64, 64), 32)
def convnext_tiny(height: int = 224, width: int = 224, shallow: bool = False) -> Network:
    return from_timm("convnext_tiny", 8, height, width)


@entry((64, 64), 64)
def mobilevit_s(height: int = 512, width: int = 512, shallow: bool = False) -> Network:
    return from_timm("mobilevit_s", 1, height, width)


@entry((64, 96), 16)
def lraspp(height: int = 720, width: int = 1280, shallow: bool = False) -> Network:
    from torchvision.models.segmentation import lraspp_mobilenet_v3_large

    # At full gain, merely rounding the weights to float16 moves the result by 1%.
    net = keep_variance(lraspp_mobilenet_v3_large(weights_backbone=None), gain=0.9)
    return Call(lambda parts, x: parts.net(x)["out"], net=net), (picture(height, width),)


@entry((64, 64), 32)
def segformer_b0(height: int = 768, width: int = 768, shallow: bool = False) -> Network:
    from transformers import SegformerConfig, SegformerForSemanticSegmentation

    net = SegformerForSemanticSegmentation(SegformerConfig(num_labels=19))
    return Call(lambda parts, x: parts.net(x).logits, net=net), (picture(height, width),)


@entry((32, 48))
def rcan(height: int = 540, width: int = 960, shallow: bool = False) -> Network:
    """Two groups of four blocks, of the ten groups of twenty."""
    return spandrel("RCAN", scale=2, n_resgroups=2, n_resblocks=4, norm=False), (picture(height, width),)


@entry((32, 48), 8)
def fbcnn(height: int = 720, width: int = 1280, shallow: bool = False) -> Network:
    net = spandrel("FBCNN", nb=2)
    return Call(lambda parts, x: parts.net(x)[0], net=net), (picture(height, width),)


UNSEEN = [name for name in ZOO if name not in _SEEN]
