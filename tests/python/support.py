import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
import pytest
from numpy.typing import NDArray

import inferfuse

DIGITS = Path(__file__).parents[2] / "models/digits.onnx"


def model_from(text: str) -> bytes:
    """A model in ONNX's textual syntax, without its header."""
    contents: bytes = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}').SerializeToString()
    return contents


def images(seed: int, count: int = 1) -> NDArray[Any]:
    return np.random.default_rng(seed).uniform(0, 255, (count, 1, 8, 8)).astype(np.float32)


def skip_without_gpu() -> None:
    try:
        inferfuse.Model(DIGITS, device="cuda")
    except inferfuse.Error as error:
        pytest.skip(str(error))


def run_python(program: str, *arguments: object) -> str:
    """What the program prints in a process of its own."""
    done = subprocess.run([sys.executable, "-c", program, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
