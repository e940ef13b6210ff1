"""Exports trained models for test_real_models.py, each as NAME.onnx with real input in NAME.npz.

    python export_models.py FOLDER [NAME]...

It needs torch, torchvision, transformers, timm and onnxscript.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from torch.export import Dim

import real_models
from command_line import ROOT
from graphs import peer_outputs


class Function(torch.nn.Module):
    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs):
        return self.function(self.model, *inputs)


def photograph(width, height):
    picture = Image.open(ROOT / "demo/photo.png").convert("RGB").resize((width, height))
    return torch.from_numpy(np.array(picture)).permute(2, 0, 1)[None].contiguous() / 127.5 - 1


def vit():
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return Function(model, lambda m, x: m(x).logits), {"pixels": photograph(224, 224)}, None


def detr():
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return Function(model, lambda m, x: m(x).to_tuple()[:2]), {"pixels": photograph(320, 256)}, None


def whisper():
    """It hears what the Piper voice says."""
    [speech] = peer_outputs(real_models.piper(), real_models.piper_inputs()).values()
    speech = torch.nn.functional.interpolate(
        torch.from_numpy(speech)[0], scale_factor=16000 / 22050, mode="linear"
    )
    name = "openai/whisper-tiny"
    features = transformers.WhisperFeatureExtractor.from_pretrained(name)(
        speech.ravel(), sampling_rate=16000, return_tensors="pt"
    )
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    transcribe_english = torch.tensor([[50258, 50259, 50359, 50363]])
    function = Function(model, lambda m, x, ids: m(x, decoder_input_ids=ids, use_cache=False).logits)
    return function, {"features": features.input_features, "ids": transcribe_english}, None


def gpt2():
    """Two more tokens, after those in its cache."""

    def step(model, ids, *past):
        cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        result = model(ids, past_key_values=cache, use_cache=True)
        return result.logits, *tensors_of(result.past_key_values)

    def tensors_of(cache):
        return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]

    name = "openai-community/gpt2"
    model = transformers.GPT2LMHeadModel.from_pretrained(name)
    ids = transformers.AutoTokenizer.from_pretrained(name)(
        "One, two, three, four,", return_tensors="pt"
    ).input_ids
    past = tensors_of(model(ids[:, :-2], use_cache=True).past_key_values)
    inputs = {"ids": ids[:, -2:].clone()} | {f"past{i}": tensor.contiguous() for i, tensor in enumerate(past)}
    return Function(model, step), inputs, [{1: Dim.DYNAMIC}] + [{2: Dim.DYNAMIC}] * len(past)


@torch.no_grad()
def export(folder, make):
    module, inputs, free = make()
    path = folder / f"{make.__name__}.onnx"
    shapes = free and (tuple(free),)
    torch.onnx.export(
        module.eval(), tuple(inputs.values()), path, input_names=list(inputs), dynamic_shapes=shapes
    )
    np.savez(path.with_suffix(".npz"), **inputs)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    for each in (vit, detr, whisper, gpt2):
        if each.__name__ in sys.argv[2:] or not sys.argv[2:]:
            export(Path(sys.argv[1]), each)
