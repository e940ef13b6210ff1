"""Chats with SmolLM2 in a terminal. It needs the packages nnpass and tokenizers.

python3 -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -p int4 -e cpu -o smol
python3 chat.py smol [DEVICE]
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import nnpass

PLACES, LONGEST_ANSWER = 2048, 256
folder = Path(sys.argv[1])
config = json.loads((folder / "genai_config.json").read_text())["model"]
tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
program = nnpass.compile(folder / "model.onnx", *sys.argv[2:])
bindings = nnpass.Bindings(program)
shape = (1, config["decoder"]["num_key_value_heads"], PLACES, config["decoder"]["head_size"])
for port in program.inputs:
    if port.name.startswith("past_key_values"):
        # One array is both the past and the present, so each token is written in place.
        cache = program.device.array(np.zeros(shape, port.dtype))
        bindings.set(port.name, cache)
        bindings.set(port.name.replace("past_key_values", "present"), cache)
seen: list[int] = []


def answer(tokens: list[int]) -> Iterator[int]:
    if len(seen) + len(tokens) + LONGEST_ANSWER > PLACES:
        seen.clear()  # The cache is full, so the chat starts again.
    for _ in range(LONGEST_ANSWER):
        seen.extend(tokens)
        bindings.set("input_ids", [tokens])
        bindings.set("attention_mask", np.ones((1, len(seen)), np.int64))
        bindings.run()
        tokens = [int(bindings.output("logits").numpy()[0, -1].argmax())]
        if tokens[0] == config["eos_token_id"]:
            return
        yield tokens[0]


print("> ", end="", flush=True)
for line in sys.stdin:
    turn = f"<|im_start|>user\n{line.strip()}<|im_end|>\n<|im_start|>assistant\n"
    prompt = tokenizer.encode("<|im_end|>\n" * bool(seen) + turn).ids[LONGEST_ANSWER - PLACES :]
    text = DecodeStream(skip_special_tokens=True)
    for token in answer(prompt):
        print(text.step(tokenizer, token) or "", end="", flush=True)
    print("\n> ", end="", flush=True)
