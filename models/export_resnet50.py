#!/usr/bin/env python3
"""Turns a pretrained ResNet-50 from Hugging Face into resnet50.onnx and resnet50_labels.txt.

Prints the infer-cli command that classifies a picture with the preprocessing that the weights expect.
"""

import argparse
import shlex
from pathlib import Path
from typing import Any

import timm
import timm.data
import torch

MODEL = "hf-hub:timm/resnet50.a1_in1k"


def preprocessing_flags(config: dict[str, Any]) -> list[str]:
    """timm computes (pixel / 255 - mean) / std, and infer-cli (pixel - mean) * scale."""
    size = config["input_size"][-1]
    return [
        *("--resize", str(int(size / config["crop_pct"]))),
        *("--crop", str(size)),
        *("--mean", ",".join(f"{255 * mean:.6g}" for mean in config["mean"])),
        *("--scale", ",".join(f"{1 / (255 * std):.6g}" for std in config["std"])),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default_folder = Path(__file__).parent / "resnet50"
    parser.add_argument("folder", nargs="?", type=Path, default=default_folder, help="where to write")
    folder: Path = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    model_file, labels_file = folder / "resnet50.onnx", folder / "resnet50_labels.txt"
    torch.set_num_threads(1)

    network = timm.create_model(MODEL, pretrained=True)
    config = timm.data.resolve_model_data_config(network)
    torch.onnx.export(
        torch.nn.Sequential(network, torch.nn.Softmax(dim=1)).eval(),
        (torch.zeros(1, *config["input_size"]),),
        str(model_file),
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_axes={"image": {0: "batch"}, "probabilities": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    classes = timm.data.ImageNetInfo()
    labels = [classes.index_to_description(index) for index in range(classes.num_classes())]
    labels_file.write_text("".join(f"{label}\n" for label in labels), encoding="utf-8")

    command = ["build/infer-cli", str(model_file), "--labels", str(labels_file), *preprocessing_flags(config)]
    print(f"Classify a picture with:\n  {shlex.join(command)} --input PICTURE")


if __name__ == "__main__":
    main()
