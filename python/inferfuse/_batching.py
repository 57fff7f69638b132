"""Runs several requests as one inference, joined along the first axis."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from inferfuse._errors import DeviceLostError, Error, InvalidError
from inferfuse._model import Model

Tensors: TypeAlias = Mapping[str, NDArray[Any]]


class Batcher:
    def __init__(self, model: Model, max_rows: int) -> None:
        self._model = model
        self._max_rows = max_rows
        for info in (*model.inputs, *model.outputs) if max_rows > 1 else ():
            if not info.shape or isinstance(info.shape[0], int):
                raise InvalidError(
                    f"batching needs a free first dimension, and '{info.name}' has the shape {info.shape}"
                )

    def warm_up(self, only_full: bool = False) -> None:
        """Compiles each size of batch, if the model fixes all other dimensions."""
        shapes = {info.name: info.shape for info in self._model.inputs if info.shape is not None}
        if len(shapes) < len(self._model.inputs) or not all(
            isinstance(size, int) for shape in shapes.values() for size in shape[1:]
        ):
            return
        counts = range(self._max_rows if only_full else 1, self._max_rows + 1)
        for rows in sorted({self._padded(count) for count in counts}, reverse=True):
            try:
                self._model.warm_up(
                    {
                        name: [size if isinstance(size, int) else rows for size in shape]
                        for name, shape in shapes.items()
                    }
                )
            except InvalidError:
                # Made-up values do not suit every model. Its requests will get untuned kernels.
                return

    def run(self, requests: Sequence[Tensors]) -> list[Tensors | Exception]:
        """An answer or an error for each request. A bad request fails alone. Raises if the GPU is lost."""
        answers: dict[int, Tensors | Exception] = {}
        for group in self._groups(requests):
            answers.update(zip(group, self._run_joined([requests[index] for index in group]), strict=False))
        return [
            answers[index] if index in answers else self._run_alone(request) for index, request in enumerate(requests)
        ]

    def _padded(self, rows: int) -> int:
        """Each size of batch is tuned, so only powers of two and the largest size are used."""
        return min(1 << (rows - 1).bit_length(), self._max_rows)

    def _groups(self, requests: Sequence[Tensors]) -> Iterator[list[int]]:
        """The positions of requests that differ only in their rows, and fit one batch."""
        open_groups: dict[Hashable, list[int]] = {}
        for index, request in enumerate(requests):
            if self._max_rows == 1 or not 0 < _rows(request) <= self._max_rows:
                continue
            kind = frozenset((name, array.dtype, array.shape[1:]) for name, array in request.items())
            if sum(_rows(requests[member]) for member in [*open_groups.get(kind, []), index]) > self._max_rows:
                yield open_groups.pop(kind)
            open_groups.setdefault(kind, []).append(index)
        yield from open_groups.values()

    def _run_joined(self, requests: Sequence[Tensors]) -> list[Tensors]:
        """Gives no answers if the requests have to run one by one."""
        ends = np.cumsum([_rows(request) for request in requests]).tolist()
        rows = self._padded(ends[-1])
        joined = {
            name: np.concatenate([request[name] for request in requests] + [first[:1]] * (rows - ends[-1]))
            for name, first in requests[0].items()
        }
        try:
            outputs = self._model.run(joined)
        except DeviceLostError:
            raise
        except (Error, MemoryError):
            return []
        if _rows(outputs) != rows:
            return []
        return [
            {name: array[start:end] for name, array in outputs.items()}
            for start, end in zip([0, *ends], ends, strict=False)
        ]

    def _run_alone(self, request: Tensors) -> Tensors | Exception:
        try:
            return self._model.run(request)
        except DeviceLostError:
            raise
        except (Error, MemoryError) as error:
            return error


def _rows(tensors: Tensors) -> int:
    """The size of the first axis; 0 unless all agree."""
    sizes = {len(array) if array.ndim else 0 for array in tensors.values()}
    return sizes.pop() if len(sizes) == 1 else 0
