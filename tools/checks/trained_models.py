#!/usr/bin/env python3
"""Compares infer-cli with ONNX Runtime on trained models, each at several input shapes.

    trained_models.py DIR [MODEL...] [--seeded] [--cli build/infer-cli] [--device cuda] [--precision fp16 ...]

The models are downloaded or exported into DIR, unless they are there already. With --seeded nothing is downloaded: the
same architectures get random weights. An error is the largest difference over the largest expected magnitude.
A model that quantises its activations is too sensitive for that: one near a tie may go to either neighbour, and
ONNX Runtime differs from itself by a tenth between levels of optimisation. There the error is the root mean square of
the differences over that of the expected values, and must be below what quantising the model has cost.
Needs torch, transformers, timm, onnx and onnxruntime.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers
from torch import nn

Arrays = dict[str, np.ndarray]
TOLERANCE = {"fp32": 2e-4, "tf32": 2e-2, "fp16": 2e-2, "bf16": 1e-1}


def tokens(batch: int, length: int) -> Arrays:
    """Each sequence after the first ends in padding."""
    random = np.random.default_rng(length)
    lengths = np.array([length, *random.integers(1, length + 1, batch - 1)])
    return {
        "input_ids": random.integers(1000, 30000, (batch, length)),
        "attention_mask": (np.arange(length) < lengths[:, None]).astype(np.int64),
    }


def typed_tokens(batch: int, length: int) -> Arrays:
    return {**tokens(batch, length), "token_type_ids": np.zeros((batch, length), np.int64)}


def token_pairs(batch: int, length: int) -> Arrays:
    return {**tokens(batch, length), "decoder_input_ids": tokens(batch, length + 1)["input_ids"][:, 1:]}


def patches(name: str, *shape: int) -> Arrays:
    """Smooth patches under a little noise."""
    random = torch.Generator().manual_seed(shape[0])
    coarse = torch.randn(*shape[:2], *[6] * len(shape[2:]), generator=random)
    smooth = nn.functional.interpolate(coarse, size=shape[2:], mode="linear" if len(shape) == 3 else "bilinear")
    return {name: (0.7 * smooth + 0.1 * torch.randn(shape, generator=random)).numpy()}


def phonemes(batch: int, length: int) -> Arrays:
    """The scales are those of the voice's noise, of its durations, and of their noise."""
    return {
        "input": np.random.default_rng(length).integers(1, 100, (batch, length)),
        "input_lengths": np.full(batch, length),
        "scales": np.array([0, 1, 0], np.float32),
    }


@dataclass(frozen=True)
class Model:
    repository: str
    # The class in transformers, and how its configuration differs from the default. A seeded form needs one.
    architecture: str
    settings: Callable[[], dict[str, object]]
    outputs: list[str]
    make_inputs: Callable[..., Arrays]
    shapes: list[tuple[int, ...]]
    # The repository's own ONNX file, which is taken in place of an export.
    published: str | None = None
    # The name of the model that this is a quantised form of.
    original: str | None = None


def minilm(file: str, original: str | None = None) -> Model:
    return Model(
        "Xenova/all-MiniLM-L6-v2",
        "BertModel",
        lambda: {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6},
        ["last_hidden_state"],
        typed_tokens,
        [(1, 7), (3, 50), (8, 128), (1, 512)],
        file,
        original,
    )


MODELS = {
    "minilm": minilm("onnx/model.onnx"),
    "minilm_quantised": minilm("onnx/model_quantized.onnx", "minilm"),
    "vit": Model(
        "google/vit-base-patch16-224",
        "ViTForImageClassification",
        lambda: {"num_labels": 1000},
        ["logits"],
        partial(patches, "pixel_values"),
        [(2, 3, 224, 224), (1, 3, 224, 224)],
    ),
    "detr": Model(
        "facebook/detr-resnet-50",
        "DetrForObjectDetection",
        lambda: {"backbone_config": transformers.ResNetConfig(out_features=["stage4"]), "num_labels": 91},
        ["logits", "pred_boxes"],
        partial(patches, "pixel_values"),
        [(2, 3, 224, 288), (1, 3, 480, 640)],
    ),
    "distilgpt2": Model(
        "distilbert/distilgpt2", "GPT2LMHeadModel", lambda: {"n_layer": 6}, ["logits"], tokens, [(2, 33), (1, 200)]
    ),
    "piper": Model(
        "rhasspy/piper-voices",
        "",
        dict,
        ["output"],
        phonemes,
        [(1, 11), (1, 60)],
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    ),
    "t5": Model("google-t5/t5-small", "T5ForConditionalGeneration", dict, ["logits"], token_pairs, [(2, 9), (1, 24)]),
    "whisper_encoder": Model(
        "openai/whisper-tiny",
        "WhisperModel",
        dict,
        ["last_hidden_state"],
        partial(patches, "input_features"),
        [(2, 80, 3000), (1, 80, 3000)],
    ),
}


class Positional(nn.Module):
    """Takes and gives tensors in order, as the exporter wants."""

    def __init__(self, network: nn.Module, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.network, self.inputs, self.outputs = network, inputs, outputs

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results = self.network(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(results[name] for name in self.outputs)


def load(model: Model, seeded: bool) -> nn.Module:
    architecture = getattr(transformers, model.architecture)
    if seeded:
        torch.manual_seed(0)
        network = architecture(architecture.config_class(**model.settings()))
        # Untrained batch norms would let the activations grow with each residual block.
        for name, statistic in network.named_buffers():
            if name.endswith("running_var"):
                statistic.fill_(2)
    else:
        network = architecture.from_pretrained(model.repository)
    network.config.use_cache = False
    return network.encoder if model.architecture == "WhisperModel" else network


@torch.no_grad()
def export(model: Model, seeded: bool, file: Path) -> None:
    """Axes are free where the model's shapes differ."""
    first, second = (model.make_inputs(*shape) for shape in model.shapes[:2])
    free = {
        name: {axis: f"size_{axis}" for axis, size in enumerate(array.shape) if size != second[name].shape[axis]}
        for name, array in first.items()
    }
    torch.onnx.export(
        Positional(load(model, seeded), list(first), model.outputs).eval(),
        tuple(map(torch.from_numpy, first.values())),
        file,
        input_names=list(first),
        output_names=model.outputs,
        dynamic_axes=free,
        opset_version=17,
        dynamo=False,
    )


def obtain(model: Model, seeded: bool, file: Path) -> None:
    draft = file.with_suffix(f".{os.getpid()}.onnx")
    file.parent.mkdir(parents=True, exist_ok=True)
    if model.published and not seeded:
        shutil.copyfile(transformers.utils.cached_file(model.repository, model.published), draft)
    else:
        export(model, seeded, draft)
        if model.original:
            from onnxruntime.quantization import quantize_dynamic

            quantize_dynamic(draft, draft, per_channel=True, reduce_range=True)
    draft.rename(file)


def open_session(name: str, args: argparse.Namespace) -> tuple[Path, onnxruntime.InferenceSession]:
    file = args.folder / f"{name}{'-seeded' * args.seeded}.onnx"
    if not file.exists():
        obtain(MODELS[name], args.seeded, file)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 2, 3
    return file, onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])


def error_of(actual: list[np.ndarray], expected: list[np.ndarray], norm: float) -> float:
    """The worst output's, in the given vector norm."""
    pairs = list(zip(actual, expected, strict=True))
    if any((a.shape, a.dtype) != (e.shape, e.dtype) or not np.isfinite(a).all() for a, e in pairs):
        return np.inf
    return max(float(np.linalg.norm((a - e).ravel(), norm) / np.linalg.norm(e.ravel(), norm)) for a, e in pairs)


def run_cli(command: list[str], inputs: Arrays, outputs: list[str]) -> list[np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        for name, array in inputs.items():
            np.save(f"{folder}/{name}.npy", array)
        subprocess.run([*command, "--input-dir", folder, "--output-dir", folder], stdout=subprocess.DEVNULL, check=True)
        return [np.load(f"{folder}/{name}.npy") for name in outputs]


def check(args: argparse.Namespace, name: str) -> bool:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(2)
    model = MODELS[name]
    if args.seeded and not model.architecture:
        print(f"{name:17}skipped: it has no seeded form", flush=True)
        return True
    file, session = open_session(name, args)
    original = open_session(model.original, args)[1] if model.original else None
    where = "--target" if args.device.startswith("sm_") else "--device"
    command = [args.cli, str(file), where, args.device, "--no-tune", "--no-fallback"]
    passed = True
    for shape in model.shapes:
        inputs = model.make_inputs(*shape)
        expected = session.run(model.outputs, inputs)
        for precision in args.precision:
            actual = run_cli([*command, "--precision", precision], inputs, model.outputs)
            error = error_of(actual, expected, 2 if original else np.inf)
            limit = error_of(original.run(model.outputs, inputs), expected, 2) if original else TOLERANCE[precision]
            verdict = f"{'within' if error <= limit else 'OVER'} {limit:.1e}"
            print(f"{name:17}{'x'.join(map(str, shape)):14}{precision:6}{error:.1e}  {verdict}", flush=True)
            passed &= error <= limit
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("models", nargs="*", default=list(MODELS), metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--seeded", action="store_true")
    parser.add_argument("--cli", default="build/infer-cli")
    parser.add_argument("--device", default="cpu", help="also sm_80 or sm_90, to play that GPU's plan on the host")
    parser.add_argument("--precision", nargs="+", default=["fp32"], choices=TOLERANCE)
    parser.add_argument("--jobs", type=int, default=1, help="models at once")
    args = parser.parse_intermixed_args()
    if unknown := set(args.models) - set(MODELS):
        parser.error(f"there is no model {', '.join(unknown)}")
    with ProcessPoolExecutor(args.jobs, mp_context=get_context("fork")) as pool:
        return 0 if all(list(pool.map(partial(check, args), args.models))) else 1


if __name__ == "__main__":
    sys.exit(main())
