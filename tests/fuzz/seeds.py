"""Writes a folder of small valid files for each fuzzer to start from: seeds.py DIR

DIR/cases must hold what tools/checks/conformance.py writes.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
from onnx import numpy_helper

MAX_BYTES = 8192


def write_models(folder: Path) -> None:
    """ONNX's own backend tests, which cover every operator."""
    for model in (folder.parent / "cases").glob("*/*/model.onnx"):
        if model.stat().st_size <= MAX_BYTES:
            shutil.copyfile(model, folder / f"{model.parent.parent.name}-{model.parent.name}.onnx")


def write_tensors(folder: Path) -> None:
    for number, element in enumerate(["?", "i1", "<u2", ">i4", "<i8", "<f2", "<f4", ">f8"]):
        array = np.arange(6).reshape(2, 3).astype(element)
        np.save(folder / f"{number}.npy", array)
        np.save(folder / f"{number}-fortran.npy", np.asfortranarray(array))
        np.savez(folder / f"{number}.npz", x=array, y=array[0, 0])
        np.savez_compressed(folder / f"{number}-compressed.npz", x=array)
        native = array.astype(array.dtype.newbyteorder("="))
        (folder / f"{number}.pb").write_bytes(numpy_helper.from_array(native, "x").SerializeToString())


def write_engines(folder: Path) -> None:
    for engine in (Path(__file__).parent.parent / "runtime").glob("*.engine"):
        shutil.copyfile(engine, folder / engine.name)


if __name__ == "__main__":
    for name, write in [("onnx", write_models), ("tensor-file", write_tensors), ("engine", write_engines)]:
        target = Path(sys.argv[1]) / name
        target.mkdir(parents=True, exist_ok=True)
        write(target)
