"""Times one token of a language model on the CPU, beside ONNX Runtime.

FOLDER is what onnxruntime-genai's builder wrote, as in examples/chat/chat.py. Each figure is the best of
several runs. "apart" is a plain call, which returns new caches, and "in place" binds each to its past.
"""

import argparse
import json
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

import nnpass

PLACES = 2048
Arrays = dict[str, np.ndarray]
Calls = tuple[Callable[[], object], Callable[[], object]]


def inputs_for(folder: Path, past: int, places: int) -> Arrays:
    config = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    shape = (1, config["num_key_value_heads"], places, config["head_size"])
    cache = np.random.default_rng(0).standard_normal(shape, np.float32) * 0.3
    layers = range(config["num_hidden_layers"])
    caches = {f"past_key_values.{i}.{side}": cache.copy() for i in layers for side in ("key", "value")}
    mask = np.ones((1, past + 1), np.int64)
    return {"input_ids": np.array([[504]], np.int64), "attention_mask": mask, **caches}


def apart(program: nnpass.Program, session: onnxruntime.InferenceSession, inputs: Arrays) -> Calls:
    return lambda: program.run(inputs), lambda: session.run(None, inputs)


def in_place(program: nnpass.Program, session: onnxruntime.InferenceSession, inputs: Arrays) -> Calls:
    ours, theirs = nnpass.Bindings(program), session.io_binding()
    theirs.bind_output("logits")
    for name, x in inputs.items():
        array, value = program.device.array(x), onnxruntime.OrtValue.ortvalue_from_numpy(x)
        ours.set(name, array)
        theirs.bind_ortvalue_input(name, value)
        if name.startswith("past"):
            ours.set(name.replace("past_key_values", "present"), array)
            theirs.bind_ortvalue_output(name.replace("past_key_values", "present"), value)
    return ours.run, lambda: session.run_with_iobinding(theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    model = arguments.folder / "model.onnx"
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = arguments.threads
    session = onnxruntime.InferenceSession(model, settings)
    program = nnpass.compile(model, nnpass.Device("cpu", threads=arguments.threads))
    clock = time.process_time if arguments.threads == 1 else time.perf_counter
    for past in 100, 2000:
        for name, calls_for, places in ("apart", apart, past), ("in place", in_place, PLACES):
            inputs = inputs_for(arguments.folder, past, places)
            calls = calls_for(program, session, inputs)
            rounds = [
                [min(timeit.repeat(call, timer=clock, repeat=4, number=1)) for call in calls]
                for _ in range(4)
            ]
            ours, theirs = np.min(rounds, 0) * 1e3
            print(f"{past:5} tokens, {name:9} {ours:6.1f} ms {theirs:6.1f} ms {ours / theirs:5.2f}")


if __name__ == "__main__":
    main()
