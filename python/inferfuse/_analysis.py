"""`inspect`, `profile` and `verify`, with the reports of the command line."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from inferfuse import _core
from inferfuse._arrays import Array, host_array
from inferfuse._errors import InvalidError
from inferfuse._model import Model
from inferfuse._tensor_info import TensorInfo


class Report(dict[str, Any]):
    """A dict of what the command line prints with `--json`. `str` gives what it prints without."""

    def __init__(self, formats: Mapping[str, str]) -> None:
        super().__init__(json.loads(formats["json"]))
        self._text = formats["text"]

    def __str__(self) -> str:
        return self._text


def inspect(model: Model, inputs: Mapping[str, Array]) -> Report:
    """What the file holds, and the kernels that these inputs get."""
    return Report(_core.inspect(*_subject(model, inputs)))


def profile(
    model: Model,
    inputs: Mapping[str, Array],
    *,
    iterations: int = 20,
    libraries: bool = False,
    html: str | os.PathLike[str] | None = None,
) -> Report:
    """Times the model fused and unfused, and with `libraries` on cuDNN and cuBLASLt too. `html` gets the page."""
    subject = _subject(model, inputs)
    if html is not None and Path(html).exists():
        for source in map(Path, model._core.files()):
            if source.exists() and source.samefile(html):
                raise InvalidError(f"writing {html} would replace the model's own file {source}")
    formats = _core.profile(*subject, iterations, libraries)
    if html is not None:
        _write_whole(Path(html), formats["html"])
    return Report(formats)


def verify(
    model: Model,
    inputs: Mapping[str, Array],
    expected: Mapping[str, Array] | None = None,
    *,
    tolerance: float | None = None,
) -> Report:
    """Compares the outputs with `expected`, or with the reference's. The verdict is the report's "passed"."""
    return Report(_core.verify(*_subject(model, inputs), _on_host(expected or {}, model.outputs), tolerance))


def _write_whole(file: Path, text: str) -> None:
    """Replaces a regular file whole or not at all. A link, a device or a pipe is written through."""
    if file.is_symlink() or (file.exists() and not file.is_file()):
        file.write_text(text, encoding="utf-8")
        return
    with tempfile.TemporaryDirectory(prefix=".inferfuse-", dir=file.parent) as folder:
        draft = Path(folder, file.name)
        draft.write_text(text, encoding="utf-8")
        draft.replace(file)


def _subject(model: Model, inputs: Mapping[str, Array]) -> tuple[_core.Model, str, dict[str, NDArray[Any]]]:
    if not isinstance(model, Model):
        raise InvalidError(f"expected an inferfuse.Model, not {type(model).__name__}")
    return model._core, model._name, _on_host(inputs, [*model.inputs, *model.optional_inputs])


def _on_host(arrays: Mapping[str, Array], declared: Sequence[TensorInfo]) -> dict[str, NDArray[Any]]:
    if not isinstance(arrays, Mapping):
        raise InvalidError(f"expected a dict of arrays by name, not {type(arrays).__name__}")
    dtypes = {info.name: info.dtype for info in declared}
    for name in arrays.keys() - dtypes.keys():
        raise InvalidError(f"'{name}' is none of {list(dtypes)}")
    return {name: host_array(value, dtypes[name]) for name, value in arrays.items()}
