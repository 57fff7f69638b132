#!/usr/bin/env python3
"""Writes ONNX's own backend tests as case folders for tests/runtime/models/case_folder_test.cpp.

    conformance.py DIR

DIR/node gets the tests that the installed package onnx generates, most of them at its newest opset. The other folders
get those that onnx 1.21, the last to ship its tests as files, has for older opsets. Pip fetches it into .cache/ once.

Left out: tests with inputs or outputs that are not tensors of bool, integers, float16, float32 or float64; other
domains; randomness and training; and those whose expected values are disputed (int8 QLinearMatMul wraps where the
specification saturates, two align_corners downsamples differ from its formula, and one dilated average pool counts
positions beyond its padding).
"""

import re
import shutil
import subprocess
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

OLD_RELEASE = "1.21.0"
OLD_SUITES = ("node", "pytorch-converted", "pytorch-operator", "simple")
TYPES = ("BOOL", "FLOAT16", "FLOAT", "DOUBLE", *(f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)))
LEFT_OUT = re.compile(
    "training|bernoulli|random|image_decoder|qlinearmatmul_.D_int8|resize_downsample_scales_.*_align_corners"
    "|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
)
# docs/operators.md lists these as not supported.
REFUSED = re.compile("tfidfvectorizer_.*|scan_sum|maxunpool_export_with_output_shape")


@dataclass
class Case:
    suite: str
    name: str
    model: onnx.ModelProto
    inputs: Sequence[Any]
    outputs: Sequence[Any]

    def identity(self) -> tuple[str, int]:
        """A later release's test of the same name and opset replaces an earlier one, whose values it may correct."""
        return self.name, max(entry.version for entry in self.model.opset_import)


def in_scope(name: str, model: onnx.ModelProto) -> bool:
    types = {value.type.tensor_type.elem_type for value in (*model.graph.input, *model.graph.output)}
    domains = {node.domain for node in model.graph.node}
    known_types = types <= {getattr(TensorProto, type_name) for type_name in TYPES}
    return known_types and domains <= {"", "ai.onnx"} and not LEFT_OUT.search(name)


def generated_cases() -> Iterator[Case]:
    # The generators divide by zero and overflow on purpose.
    with warnings.catch_warnings(action="ignore"):
        tests = collect_testcases(None)
    for test in tests:
        if test.model and test.data_sets and in_scope(test.name, test.model):
            yield Case("node", test.name, test.model, *test.data_sets[0])


def fetch_old_tests() -> Path:
    folder = Path(__file__).parents[2] / ".cache" / f"onnx-{OLD_RELEASE}"
    if not folder.exists():
        partial = folder.with_name(folder.name + ".partial")
        shutil.rmtree(partial, ignore_errors=True)
        options = ["--quiet", "--disable-pip-version-check", "--no-deps", "--no-compile", "--target", str(partial)]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, f"onnx=={OLD_RELEASE}"], check=True)
        partial.rename(folder)
    return folder / "onnx/backend/test/data"


def read_tensors(test: Path, role: str) -> list[TensorProto]:
    count = len(list(test.glob(f"test_data_set_0/{role}_*.pb")))
    return [onnx.load_tensor(test / f"test_data_set_0/{role}_{index}.pb") for index in range(count)]


def shipped_cases() -> Iterator[Case]:
    root = fetch_old_tests()
    for suite in OLD_SUITES:
        for test in sorted((root / suite).iterdir()):
            model = onnx.load(test / "model.onnx")
            if in_scope(test.name, model):
                tensors = read_tensors(test, "input"), read_tensors(test, "output")
                yield Case(f"{OLD_RELEASE}-{suite}", test.name, model, *tensors)


def write_tensors(names: Sequence[str], tensors: Sequence[Any], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, tensor in zip(names, tensors, strict=True):
        array = numpy_helper.to_array(tensor) if isinstance(tensor, TensorProto) else np.asarray(tensor)
        np.save(folder / (re.sub(r"[^A-Za-z0-9._-]", "_", name) + ".npy"), array)


def write_case(case: Case, root: Path) -> None:
    folder, graph = root / case.suite / case.name.removeprefix("test_"), case.model.graph
    weights = {tensor.name for tensor in graph.initializer}
    write_tensors([value.name for value in graph.input if value.name not in weights], case.inputs, folder / "in")
    write_tensors([value.name for value in graph.output], case.outputs, folder / "expected")
    onnx.save(case.model, folder / "model.onnx")
    if REFUSED.fullmatch(folder.name):
        (folder / "refused").touch()


def main(root: Path) -> None:
    current = list(generated_cases())
    replaced = {case.identity() for case in current}
    older = [case for case in shipped_cases() if case.identity() not in replaced]
    for case in current + older:
        write_case(case, root)
    print(f"{len(current)} cases from onnx {onnx.__version__}, and {len(older)} more from onnx {OLD_RELEASE}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
