"""The workloads of free_sizes.py: trained models, driven as their applications do, on seeded inputs.

Tokens are drawn and not sampled from the results, so that both sides get the same inputs.
"""

import functools
import json
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

Arrays = dict[str, np.ndarray]
Load = Callable[[Path], Callable[[Arrays], Arrays]]
# It gives one result for each input.
Workload = Callable[[Load], Iterator[np.ndarray]]


def downloaded(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name))


def embed_sentences(model: Path, load: Load) -> Iterator[np.ndarray]:
    run, random = load(model), np.random.default_rng(0)
    for length in np.clip(random.lognormal(3.2, 0.7, 200), 4, 256).astype(int):
        ids = random.integers(1000, 20000, (1, length))
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        yield run(inputs)["last_hidden_state"]


def minilm() -> Workload:
    """200 sentences of 4 to 256 tokens."""
    return functools.partial(embed_sentences, downloaded("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def transcribe(encoder: Path, decoder: Path, load: Load) -> Iterator[np.ndarray]:
    encode, decode, random = load(encoder), load(decoder), np.random.default_rng(0)
    caches = [
        f"{i}.{side}.{part}" for i in range(4) for side in ("decoder", "encoder") for part in ("key", "value")
    ]
    for tokens in (20, 45, 30, 60, 25, 40, 50):
        features = random.standard_normal((1, 80, 3000), np.float32) / 3
        inputs = {f"past_key_values.{name}": np.zeros((1, 6, 0, 64), np.float32) for name in caches}
        inputs["encoder_hidden_states"] = encode({"input_features": features})["last_hidden_state"]
        inputs["input_ids"] = np.array([[50258, 50259, 50359, 50363]])
        for step in range(tokens):
            outputs = decode({**inputs, "use_cache_branch": np.array([step > 0])})
            for name in caches:
                if step == 0 or "decoder" in name:
                    inputs[f"past_key_values.{name}"] = outputs[f"present.{name}"]
            inputs["input_ids"] = random.integers(200, 5000, (1, 1))
        yield outputs["logits"]


def without_attention_maps(path: Path, folder: Path) -> Path:
    import onnx

    model = onnx.load(path)
    branches = [
        attribute.g for node in model.graph.node if node.op_type == "If" for attribute in node.attribute
    ]
    outputs = [model.graph.output, *(branch.output for branch in branches)]
    outputs += [node.output for node in model.graph.node if node.op_type == "If"]
    for i in reversed([i for i, output in enumerate(model.graph.output) if "attentions" in output.name]):
        for listed in outputs:
            del listed[i]
    onnx.save(model, folder / path.name)
    return folder / path.name


def whisper(folder_without_maps: Path | None = None) -> Workload:
    """Seven clips of 30 seconds, with 20 to 60 tokens each. This export also gives every attention's map,
    which nothing here reads. Given a folder, it writes a copy there without those outputs."""
    names = ("encoder_model", "decoder_model_merged")
    encoder, decoder = (downloaded("Xenova/whisper-tiny", f"onnx/{name}.onnx") for name in names)
    if folder_without_maps:
        encoder, decoder = (without_attention_maps(path, folder_without_maps) for path in (encoder, decoder))
    return functools.partial(transcribe, encoder, decoder)


def speak(model: Path, load: Load) -> Iterator[np.ndarray]:
    run, random = load(model), np.random.default_rng(0)
    for length in random.integers(15, 90, 23):
        # Piper puts a 0 between phonemes. Its noise is off, so that the results can be compared.
        ids = np.zeros((1, 2 * length + 1), np.int64)
        ids[0, 1::2] = random.integers(14, 39, length)
        yield run({"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, 1, 0])})[
            "output"
        ]


def piper() -> Workload:
    """23 sentences of 15 to 90 phonemes."""
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return functools.partial(speak, downloaded("rhasspy/piper-voices", voice))


def generate(folder: Path, past: int, load: Load) -> Iterator[np.ndarray]:
    decoder = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    run, random = load(folder / decoder["filename"]), np.random.default_rng(0)
    caches = [f"{i}.{part}" for i in range(decoder["num_hidden_layers"]) for part in ("key", "value")]
    empty = np.zeros((1, decoder["num_key_value_heads"], 0, decoder["head_size"]), np.float32)
    inputs, total = {f"past_key_values.{name}": empty for name in caches}, 0
    for count in [past - 12] + [1] * 26:
        total += count
        inputs["input_ids"] = random.integers(200, 5000, (1, count))
        outputs = run({**inputs, "attention_mask": np.ones((1, total), np.int64)})
        inputs = {f"past_key_values.{name}": outputs[f"present.{name}"] for name in caches}
        yield outputs["logits"][0, -1]


def chat(folder: Path, past: int) -> Workload:
    """A prompt, and then single tokens round the position `past`, each fed the caches of the one before."""
    return functools.partial(generate, folder, past)


def read_pages(models: list[Path], load: Load) -> Iterator[np.ndarray]:
    (detect, classify, recognise), random = map(load, models), np.random.default_rng(0)

    def result_for(run: Callable[[Arrays], Arrays], *shape: int) -> np.ndarray:
        return next(iter(run({"x": random.random(shape, np.float32) * 2 - 1}).values()))

    for _ in range(13):
        # The sizes that rapidocr makes: pages in steps of 32, and lines by sixes, padded to the widest.
        result_for(detect, 1, 3, *(32 * random.integers(23, 42, 2)))
        widths = np.sort(random.integers(320, 900, random.integers(3, 14)))
        for lines in np.split(widths, range(6, len(widths), 6)):
            result_for(classify, len(lines), 3, 48, 192)
            text = result_for(recognise, len(lines), 3, 48, lines.max())
        yield text.max(-1)


def ocr(folder: Path) -> Workload:
    """13 pages of 736 to 1,312 pixels a side, with 3 to 13 lines each. The pixels are noise."""
    return functools.partial(
        read_pages, [next(folder.glob(f"*{job}*.onnx")) for job in ("det", "cls", "rec")]
    )
