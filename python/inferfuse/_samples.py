"""The typical inputs on which a model is quantised."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from inferfuse._arrays import Array, host_array
from inferfuse._errors import InvalidError
from inferfuse._model import Model
from inferfuse._tensor_info import TensorInfo


class Samples:
    """Reads each when it is asked for, as the model's inputs. A folder counts as it does on the command line."""

    def __init__(
        self, source: Sequence[Mapping[str, Array]] | str | os.PathLike[str], model_file: Path, output: Path
    ) -> None:
        self._sequence = None
        if isinstance(source, str | os.PathLike):
            self.names = _tensor_files(Path(source), output)
        elif isinstance(source, Mapping) or not hasattr(source, "__len__"):
            raise InvalidError("samples: expected a sequence of mappings from input names to arrays, or a folder")
        else:
            self._sequence = source
            self.names = [f"sample {index}" for index in range(len(source))]
        if self.names:
            model = Model(model_file, device="cpu")
            self._needed, self._inputs = model.inputs, model.inputs + model.optional_inputs

    def read(self, index: int) -> dict[str, Array]:
        name = self.names[index]
        sample = self._read_file(name) if self._sequence is None else self._sequence[index]
        if not isinstance(sample, Mapping):
            raise InvalidError(f"{name}: expected a mapping from input names to arrays")
        # A tokenizer may give more than the model takes.
        return {info.name: _converted(sample[info.name], info, name) for info in self._inputs if info.name in sample}

    def _read_file(self, file: str) -> dict[str, Array]:
        try:
            with Path(file).open("rb") as stream:
                stored = np.load(stream)
                arrays = {"": stored} if isinstance(stored, np.ndarray) else stored
                if len(arrays) == len(self._needed) == 1:
                    return {self._needed[0].name: next(iter(arrays.values()))}
                return {info.name: arrays[info.name] for info in self._inputs if info.name in arrays}
        except Exception as error:
            raise InvalidError(f"{file} cannot be read: {error}") from error


def _converted(value: Array, info: TensorInfo, sample: str) -> Array:
    """A float may round to a narrower float. No other value may change."""
    try:
        array = host_array(value, info.dtype)
        with np.errstate(all="ignore"):
            result = array.astype("float32" if info.dtype == "bfloat16" else info.dtype, casting="unsafe", copy=False)
        may_round = array.dtype.kind == result.dtype.kind == "f"
        changed = np.isfinite(array) != np.isfinite(result) if may_round else array != result
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidError(f"{sample}: input '{info.name}': {error}") from None
    if changed.any():
        raise InvalidError(f"{sample}: {array[changed][0]} does not fit input '{info.name}' of type {info.dtype}")
    return result


def _tensor_files(folder: Path, output: Path) -> list[str]:
    try:
        files = [file for file in _files_in(folder, set()) if file.suffix.lower() in (".npz", ".npy")]
    except OSError as error:
        raise InvalidError(f"{error.filename} cannot be read: {error.strerror}") from None
    if not files:
        raise InvalidError(f"{folder} has no .npz or .npy file; for pictures, use `infer-cli quantize`")
    if output.exists() and any(file.exists() and output.samefile(file) for file in files):
        raise InvalidError(f"writing {output} would replace a sample")
    return list(map(str, files))


def _files_in(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    for entry in sorted(folder.iterdir()):
        if not entry.name.startswith("."):
            yield from _files_in(entry, seen) if entry.is_dir() else [entry]
