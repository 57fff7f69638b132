#!/usr/bin/env python3
"""Trains the sample model, a small residual network that reads handwritten digits.

Writes digits.onnx, digits_labels.txt and digit_sample.png, and prints the ONNX file's held-out accuracy.
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx.reference import ReferenceEvaluator
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
SEED = 0
EPOCHS = 20
BATCH_SIZE = 64
HELD_OUT_SHARE = 0.2
SAMPLE_DIGIT = 7
SAMPLE_SIZE = 128


def conv_and_norm(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = conv_and_norm(inputs, outputs, 3)
        self.second = conv_and_norm(outputs, outputs, 3)
        self.shortcut = nn.Identity() if inputs == outputs else conv_and_norm(inputs, outputs, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.second(torch.relu(self.first(x))) + self.shortcut(x))


class DigitNetwork(nn.Module):
    """Takes pixels from 0 to 255, light on dark; the stem's batch norm learns their scale."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = conv_and_norm(1, 16, 3)
        self.block1 = ResidualBlock(16, 16)
        self.pool = nn.MaxPool2d(2)
        self.block2 = ResidualBlock(16, 32)
        self.average = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Linear(32, len(LABELS))

    def logits(self, image: torch.Tensor) -> torch.Tensor:
        features = self.block2(self.pool(self.block1(torch.relu(self.stem(image)))))
        logits: torch.Tensor = self.classifier(self.average(features).flatten(1))
        return logits

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return torch.softmax(self.logits(image), dim=1)


def train(images: torch.Tensor, digits: torch.Tensor) -> DigitNetwork:
    network = DigitNetwork()
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    batches = len(images) // BATCH_SIZE
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.01, total_steps=EPOCHS * batches)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images))[: batches * BATCH_SIZE].split(BATCH_SIZE):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network.logits(images[batch]), digits[batch]).backward()
            optimizer.step()
            schedule.step()
    network.eval()
    return network


def export(network: DigitNetwork, file: Path) -> None:
    torch.onnx.export(
        network,
        (torch.zeros(1, 1, 8, 8),),
        str(file),
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_axes={"image": {0: "batch"}, "probabilities": {0: "batch"}},
        opset_version=17,
        dynamo=False,
        # The batch norms stay in the file, so that the sample shows inferfuse folding them.
        do_constant_folding=False,
    )
    onnx.checker.check_model(file, full_check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent, help="where to write")
    folder: Path = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    torch.manual_seed(SEED)

    data = load_digits()
    # The data set counts ink from 0 to 16.
    images = np.round(data.images[:, np.newaxis] * (255 / 16)).astype(np.float32)
    train_images, held_out_images, train_digits, held_out_digits = train_test_split(
        images, data.target, test_size=HELD_OUT_SHARE, stratify=data.target, random_state=SEED
    )
    export(train(torch.from_numpy(train_images), torch.from_numpy(train_digits)), folder / "digits.onnx")
    (folder / "digits_labels.txt").write_text("".join(f"{label}\n" for label in LABELS))
    sample = Image.fromarray(held_out_images[held_out_digits == SAMPLE_DIGIT][0, 0].astype(np.uint8))
    sample.resize((SAMPLE_SIZE, SAMPLE_SIZE), Image.Resampling.NEAREST).save(folder / "digit_sample.png")

    (probabilities,) = ReferenceEvaluator(str(folder / "digits.onnx")).run(None, {"image": held_out_images})
    correct = int(np.sum(np.argmax(probabilities, axis=1) == held_out_digits))
    print(f"trained on {len(train_digits)} digits")
    print(f"held-out accuracy: {correct} of {len(held_out_digits)} ({correct / len(held_out_digits):.1%})")


if __name__ == "__main__":
    main()
