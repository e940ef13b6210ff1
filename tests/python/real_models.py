"""Trained models from the Hugging Face hub, and real input for them."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

MINILM = "Xenova/all-MiniLM-L6-v2"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def download(repository, file):
    try:
        return hf_hub_download(repository, file)
    except OSError as error:
        if os.environ.get("CI"):
            raise
        return pytest.skip(f"{repository} cannot be downloaded: {error}")


def minilm(file="model.onnx"):
    return download(MINILM, f"onnx/{file}")


def minilm_inputs(*sentences):
    """Each word must be one token. Shorter sentences are padded."""
    vocabulary = json.loads(Path(download(MINILM, "tokenizer.json")).read_bytes())["model"]["vocab"]
    rows = [[vocabulary[word] for word in f"[CLS] {sentence} [SEP]".split()] for sentence in sentences]
    ids = np.array([row + [0] * (max(map(len, rows)) - len(row)) for row in rows], np.int64)
    return {
        "input_ids": ids,
        "attention_mask": (ids > 0).astype(np.int64),
        "token_type_ids": np.zeros_like(ids),
    }


def piper():
    return download("rhasspy/piper-voices", VOICE)


def piper_inputs():
    """Says "Hello, world.", with both of its noises at zero."""
    table = json.loads(Path(download("rhasspy/piper-voices", VOICE + ".json")).read_bytes())
    phonemes = "həlˈoʊ, wˈɜːld."  # noqa: RUF001
    ids = [table["phoneme_id_map"][symbol][0] for symbol in "_".join(f"^{phonemes}$")]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.float32([0, 1, 0]),
    }
