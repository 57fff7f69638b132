import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from inferfuse import _core
from inferfuse._arrays import Array, host_array
from inferfuse._errors import InvalidError
from inferfuse._model import Model


@dataclass(frozen=True)
class QuantizeReport:
    """What `quantize` did."""

    original_bytes: int
    bytes: int
    quantized_layers: list[str]
    float_layers: dict[str, str]
    """The layers that stay in float, each with the reason."""
    calibration_samples: int
    held_out_samples: int
    error: float | None
    """That of `worst_output` on the held-out samples, relative to its spread. None without samples."""
    worst_output: str
    max_error: float


def quantize(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    samples: Sequence[Mapping[str, Array]] | str | os.PathLike[str] = (),
    *,
    format: Literal["int8", "fp8", "int4"] = "int8",
    max_error: float | None = None,
    keep_float: Sequence[str] = (),
    threads: int = 0,
    progress: Callable[[str, int, int], object] | None = None,
) -> QuantizeReport:
    """Writes an ONNX model with fewer bits, and leaves its most sensitive layers in float.

    `samples` are typical inputs on the host, or a folder with one .npz for each; int4 needs none. A sequence may load
    its items when they are asked for. `progress` is told a task, how much of it is done, and its total.
    """
    if format not in _core.QuantizedFormat.__members__:
        raise InvalidError(f"format={format!r}: expected int8, fp8 or int4")
    options = _core.QuantizeOptions()
    options.format, options.max_error, options.threads = _core.QuantizedFormat[format], max_error, threads
    options.keep_float = [keep_float] if isinstance(keep_float, str) else list(keep_float)

    if isinstance(samples, str | os.PathLike):
        names = _npz_files(Path(samples), Path(output))
    elif isinstance(samples, Mapping) or not hasattr(samples, "__len__"):
        raise InvalidError("samples: expected a sequence of mappings from input names to arrays, or a folder")
    else:
        names = [f"sample {index}" for index in range(len(samples))]
    types = _input_types(model) if names else {}

    def read(index: int) -> dict[str, Array]:
        sample = _read_npz(names[index]) if isinstance(samples, str | os.PathLike) else samples[index]
        if not isinstance(sample, Mapping):
            raise InvalidError(f"{names[index]}: expected a mapping from input names to arrays")
        # A tokenizer may give more than the model takes.
        return {name: host_array(sample[name], dtype) for name, dtype in types.items() if name in sample}

    return QuantizeReport(**_core.quantize(model, output, names, read, options, progress or (lambda *_: None)))


def _input_types(file: str | os.PathLike[str]) -> dict[str, str]:
    model = Model(file, device="cpu")
    return {info.name: info.dtype for info in model.inputs + model.optional_inputs}


def _npz_files(folder: Path, output: Path) -> list[str]:
    files = sorted(folder.glob("[!.]*.npz"))
    if not files:
        raise InvalidError(f"{folder} is no folder with .npz files")
    if output.exists() and any(map(output.samefile, files)):
        raise InvalidError(f"writing {output} would replace a sample")
    return list(map(str, files))


def _read_npz(file: str) -> dict[str, Array]:
    try:
        with Path(file).open("rb") as stream, np.load(stream) as arrays:
            return dict(arrays)
    except Exception as error:
        raise InvalidError(f"{file} cannot be read: {error}") from error
