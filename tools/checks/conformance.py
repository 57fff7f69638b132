#!/usr/bin/env python3
"""Writes ONNX's own backend tests as case folders for tests/runtime/models/case_folder_test.cpp.

    conformance.py DIR

Needs the Python package onnx 1.21; 1.23 no longer ships the tests. Left out: tests with inputs or outputs that are
not tensors of bool, integers, float16, float32 or float64; other domains; randomness and training; and
six whose expected values are disputed (int8 QLinearMatMul wraps where the specification saturates, and two
align_corners downsamples differ from its formula).
"""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

SUITES = ("node", "pytorch-converted", "pytorch-operator", "simple")
TYPES = ("BOOL", "FLOAT16", "FLOAT", "DOUBLE", *(f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)))
LEFT_OUT = re.compile(
    "training|bernoulli|random|image_decoder|qlinearmatmul_.D_int8|resize_downsample_scales_.*_align_corners"
)
# docs/operators.md lists these as not supported.
REFUSED = re.compile("tfidfvectorizer_.*|scan_sum|maxunpool_export_with_output_shape")


def in_scope(model: onnx.ModelProto) -> bool:
    types = {value.type.tensor_type.elem_type for value in (*model.graph.input, *model.graph.output)}
    domains = {node.domain for node in model.graph.node}
    return types <= {getattr(TensorProto, name) for name in TYPES} and domains <= {"", "ai.onnx"}


def write_tensors(data: Path, prefix: str, names: list[str], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for index, name in enumerate(names):
        tensor = numpy_helper.to_array(onnx.load_tensor(data / f"{prefix}_{index}.pb"))
        np.save(folder / (re.sub(r"[^A-Za-z0-9._-]", "_", name) + ".npy"), tensor)


def main(root: Path) -> None:
    count = 0
    for suite in SUITES:
        for test in sorted((Path(onnx.__file__).parent / "backend/test/data" / suite).iterdir()):
            model = onnx.load(test / "model.onnx")
            if LEFT_OUT.search(test.name) or not in_scope(model):
                continue
            case, data = root / suite / test.name.removeprefix("test_"), test / "test_data_set_0"
            weights = {tensor.name for tensor in model.graph.initializer}
            write_tensors(data, "input", [v.name for v in model.graph.input if v.name not in weights], case / "in")
            write_tensors(data, "output", [v.name for v in model.graph.output], case / "expected")
            shutil.copyfile(test / "model.onnx", case / "model.onnx")
            if REFUSED.fullmatch(case.name):
                (case / "refused").touch()
            count += 1
    print(f"{count} cases from onnx {onnx.__version__}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
