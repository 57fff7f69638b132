from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
from numpy.typing import NDArray

DIGITS = Path(__file__).parents[2] / "models/digits.onnx"


def model_from(text: str) -> bytes:
    """A model in ONNX's textual syntax, without its header."""
    contents: bytes = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}').SerializeToString()
    return contents


def images(seed: int, count: int = 1) -> NDArray[Any]:
    return np.random.default_rng(seed).uniform(0, 255, (count, 1, 8, 8)).astype(np.float32)
