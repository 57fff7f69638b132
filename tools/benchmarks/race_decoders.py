#!/usr/bin/env python3
"""Generates greedily with inferfuse and with ONNX Runtime on the CPU, and compares the tokens and the time for each.

Each FOLDER is an export by Optimum or by ONNX Runtime GenAI's builder: `model.onnx`, or `encoder_model.onnx` and
`decoder_model_merged.onnx`. ONNX Runtime runs the encoder for both. It needs inferfuse and onnxruntime.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import inferfuse

Feed = dict[str, NDArray[Any]]
PROMPT = [504, 2365, 6354, 16438, 282, 253, 1157, 314]


def encode(folder: Path) -> tuple[list[int], Feed]:
    """The decoder's first tokens, and what it takes from the encoder if there is one."""
    if not (folder / "encoder_model.onnx").exists():
        return PROMPT, {}
    encoder = onnxruntime.InferenceSession(folder / "encoder_model.onnx")
    if encoder.get_inputs()[0].name == "input_features":
        sound = np.random.default_rng(0).uniform(-1, 1, (1, 80, 3000)).astype(np.float32)
        return [50258, 50259, 50359, 50363], {"encoder_hidden_states": encoder.run(None, {"input_features": sound})[0]}
    text = np.array([[13959, 1566, 12, 2968, 10, 37, 629, 19, 1627, 11, 8, 2004, 19, 508, 5, 1]])
    states = encoder.run(None, {"input_ids": text, "attention_mask": np.ones_like(text)})[0]
    return [0], {"encoder_hidden_states": states, "encoder_attention_mask": np.ones_like(text)}


def generate(step: Callable[[Feed], NDArray[Any]], first: list[int], count: int) -> tuple[list[int], list[float]]:
    """The tokens, and the milliseconds for each."""
    tokens, cached, times = list(first), 0, []
    for _ in range(count):
        feed: Feed = {
            "input_ids": np.array([tokens[cached:]]),
            "position_ids": np.arange(cached, len(tokens))[None],
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "use_cache_branch": np.array([cached > 0]),
        }
        start = time.perf_counter()
        token = int(step(feed)[0, -1].argmax())
        times.append((time.perf_counter() - start) * 1e3)
        cached = len(tokens)
        tokens.append(token)
    return tokens[len(first) :], times


def compare(folder: Path, count: int, threads: int) -> bool:
    first, encoded = encode(folder)
    file = folder / ("decoder_model_merged.onnx" if encoded else "model.onnx")
    model = inferfuse.Model(file, device="cpu", threads=threads)
    names = {info.name for info in model.inputs}
    carry = {name: name.replace("past_key_values", "present") for name in names if name.startswith("past_key_values")}
    context = inferfuse.Context(model, carry=carry)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    caches: Feed = {}

    def wanted(feed: Feed) -> Feed:
        return {name: value for name, value in (feed | encoded).items() if name in names}

    def ours(feed: Feed) -> NDArray[Any]:
        if not feed["use_cache_branch"]:
            context.reset()
        return np.asarray(context.run(wanted(feed))["logits"])

    def theirs(feed: Feed) -> NDArray[Any]:
        if not feed["use_cache_branch"]:
            # A model may leave the heads' width free. Our generation, which comes first, has found it.
            caches.update((name, np.asarray(context.carried(name))[:, :, :0]) for name in carry)
        logits, *presents = session.run(["logits", *carry.values()], wanted(feed) | caches)
        caches.update((name, value) for name, value in zip(carry, presents, strict=True) if len(value))
        return np.asarray(logits)

    # The second generation of each is timed.
    (our_tokens, our_times), (their_tokens, their_times) = [
        generate(step, first, count) for step in (ours, theirs) * 2
    ][2:]
    print(
        f"{folder.name}: {'the same' if our_tokens == their_tokens else 'DIFFERENT'} tokens; "
        f"{statistics.median(our_times[1:]):.2f} ms a token, and ONNX Runtime {statistics.median(their_times[1:]):.2f}"
    )
    return our_tokens == their_tokens


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    agreements = [compare(folder, arguments.tokens, arguments.threads) for folder in arguments.folders]
    sys.exit(0 if all(agreements) else 1)
