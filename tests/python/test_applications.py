"""Unmodified applications give ONNX Runtime's results after `replace_onnxruntime`."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

MINILM = ("Xenova/all-MiniLM-L6-v2", ["*.json", "onnx/model.onnx"])
MODELS = {
    "rapidocr": None,
    "fastembed": MINILM,
    "piper": ("rhasspy/piper-voices", ["en/en_US/ljspeech/medium/*.onnx*"]),
    "sentence_transformers": MINILM,
    "ultralytics": None,
}


def download(repository, patterns):
    try:
        return pytest.importorskip("huggingface_hub").snapshot_download(repository, allow_patterns=patterns)
    except Exception as error:
        pytest.skip(f"cannot download {repository}: {error}")


@pytest.mark.parametrize("name", MODELS)
def test_gives_onnx_runtimes_results(name, tmp_path):
    if not importlib.util.find_spec(name) or not importlib.util.find_spec("onnxruntime"):
        pytest.skip(f"needs {name} and onnxruntime")
    folder = download(*MODELS[name]) if MODELS[name] else tmp_path
    results = {}
    for runtime in ("onnxruntime", "inferfuse"):
        file = tmp_path / f"{runtime}.npz"
        subprocess.run(
            [sys.executable, Path(__file__).with_name("applications.py"), name, runtime, folder, file], check=True
        )
        results[runtime] = np.load(file)
    for key, expected in results["onnxruntime"].items():
        actual = results["inferfuse"][key]
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-4 * np.abs(expected).max(), strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)
