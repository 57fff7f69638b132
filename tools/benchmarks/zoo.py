#!/usr/bin/env python3
"""Full-size benchmark models with seeded weights, built without any download.

    zoo.py DIR resnet50:1 bert_base:32 ...

writes DIR/NAME-bBATCH/ with model.onnx, in/INPUT.npy and expected/output.npy (PyTorch, strict float32).
A name is `bert_base`, any torchvision classifier, `timm.NAME`, or one of workloads.py.
A case such as resnet50:32:int8 is that model quantised by ONNX Runtime, which then gives the expected output.
One such as resnet50:1:dynamic leaves the batch, and the image's size or the sequence's length, open;
that is for BERT and the classifiers.
"""

import shutil
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from torch import nn
from workloads import WORKLOADS

SEQUENCE = 128
Inputs = dict[str, torch.Tensor]


class Bert(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        from transformers import BertConfig, BertModel

        self.bert = BertModel(BertConfig(attn_implementation="sdpa"), add_pooling_layer=False)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        hidden = self.bert.embeddings(input_ids=input_ids)
        mask = (1 - attention_mask[:, None, None, :].to(hidden.dtype)) * torch.finfo(hidden.dtype).min
        return self.bert.encoder(hidden, attention_mask=mask).last_hidden_state


def sample_inputs(name: str, batch: int) -> Inputs:
    random = torch.Generator().manual_seed(batch)
    if name == "bert_base":
        lengths = torch.randint(SEQUENCE // 2, SEQUENCE, (batch, 1), generator=random)
        return {
            "input_ids": torch.randint(1000, 30000, (batch, SEQUENCE), generator=random),
            "attention_mask": (torch.arange(SEQUENCE) < lengths).long(),
        }
    if name in WORKLOADS:
        return {"input": WORKLOADS[name].inputs(batch)}
    # Coarse colour patches under the noise make the images differ even after global pooling.
    patches = nn.functional.interpolate(torch.randn(batch, 3, 4, 4, generator=random), size=224)
    return {"image": patches + torch.randn(batch, 3, 224, 224, generator=random)}


@torch.no_grad()
def build(name: str) -> nn.Module:
    """The model in eval mode, with no zero parameter and with activations of a trained model's scale."""
    torch.manual_seed(0)
    if name == "bert_base":
        model: nn.Module = Bert()
    elif name in WORKLOADS:
        model = WORKLOADS[name].build()
    elif name.startswith("timm."):
        import timm

        model = timm.create_model(name.removeprefix("timm."))
    else:
        import torchvision

        model = torchvision.models.get_model(name)
    for parameter in model.parameters():
        if parameter.abs().max() < 1e-4:
            parameter.normal_(0, 0.05)
    model.eval()
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        norm.weight.uniform_(0.3, 0.7)
        norm.bias.normal_(0.4, 0.2)
        norm.reset_running_stats()
        norm.momentum = None
        norm.train()
    if norms:
        model(*sample_inputs(name, 4 if name in WORKLOADS else 8).values())
    return model.eval()


def case_folder(root: Path, case: str) -> Path:
    name, batch, *form = case.split(":")
    return root / f"{name}-b{batch}{f'-{form[0]}' if form in (['int8'], ['dynamic']) else ''}"


def quantise(source: Path, folder: Path) -> None:
    """Writes the case in QDQ form, with the quantiser's default types and a scale for each filter."""
    import onnxruntime
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    inputs = {file.stem: np.load(file) for file in (source / "in").iterdir()}
    batches = iter([inputs])

    class Reader(CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(batches, None)

    shutil.copytree(source / "in", folder / "in", dirs_exist_ok=True)
    quantize_static(source / "model.onnx", folder / "model.onnx", Reader(), per_channel=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    output = onnxruntime.InferenceSession(folder / "model.onnx", options).run(None, inputs)[0]
    (folder / "expected").mkdir(exist_ok=True)
    np.save(folder / "expected/output.npy", output)


@torch.no_grad()
def export(root: Path, case: str) -> None:
    name, batch, *form = case.split(":")
    folder = case_folder(root, case)
    if (folder / "expected/output.npy").exists():
        return
    if form == ["int8"]:
        quantise(case_folder(root, f"{name}:{batch}"), folder)
        return
    torch.set_num_threads(4 if name in WORKLOADS else 2)
    torch.backends.mha.set_fastpath_enabled(False)  # its fused operator has no ONNX form
    warnings.simplefilter("ignore")
    model, inputs = build(name), sample_inputs(name, int(batch))
    (folder / "in").mkdir(parents=True, exist_ok=True)
    for key, tensor in inputs.items():
        np.save(folder / "in" / f"{key}.npy", tensor.numpy())
    axes = {0: "batch", 1: "length"} if name == "bert_base" else {0: "batch", 2: "height", 3: "width"}
    torch.onnx.export(
        model,
        tuple(inputs.values()),
        folder / "model.onnx",
        input_names=list(inputs),
        output_names=["output"],
        dynamic_axes=dict.fromkeys(inputs, axes) if form == ["dynamic"] else None,
        opset_version=17,
        dynamo=False,
    )
    (folder / "expected").mkdir(exist_ok=True)
    np.save(folder / "expected/output.npy", model(*inputs.values()).numpy())


def export_all(root: Path, cases: list[str]) -> None:
    for case in cases:
        if case.endswith(":dynamic") and case.split(":")[0] in WORKLOADS:
            sys.exit(f"{case}: only BERT and the classifiers have that form; race_shapes.py exports others")
    plain = list(dict.fromkeys(case if case.endswith(":dynamic") else ":".join(case.split(":")[:2]) for case in cases))
    with ProcessPoolExecutor(min(len(plain), 8), mp_context=get_context("spawn")) as pool:
        for group in (plain, cases):
            list(pool.map(export, [root] * len(group), group))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    export_all(Path(sys.argv[1]), sys.argv[2:])
