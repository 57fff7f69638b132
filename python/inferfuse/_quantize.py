import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from inferfuse import _core
from inferfuse._arrays import Array
from inferfuse._errors import InvalidError
from inferfuse._samples import Samples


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

    `samples` are typical inputs on the host, or a folder with an .npz or .npy file for each; int4 needs none. A
    sequence may load its items when they are asked for. `progress` is told a task, the work done and its total.
    """
    if format not in _core.QuantizedFormat.__members__:
        raise InvalidError(f"format={format!r}: expected int8, fp8 or int4")
    options = _core.QuantizeOptions()
    options.format, options.max_error, options.threads = _core.QuantizedFormat[format], max_error, threads
    options.keep_float = [keep_float] if isinstance(keep_float, str) else list(keep_float)

    source = Samples(samples, Path(model), Path(output))
    return QuantizeReport(**_core.quantize(model, output, source.names, source.read, options, progress or _ignore))


def _ignore(*_: object) -> None:
    pass
