"""What differs between the array libraries whose memory a run uses in place."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from inferfuse._errors import InvalidError

Array: TypeAlias = Any
"""A NumPy array, or anything that speaks DLPack."""

_DLPACK_CUDA = (2, 13)
_LEGACY_STREAM = 1
_NO_ORDERING = -1


def host_array(value: Array, dtype: str) -> NDArray[Any]:
    """`value` as NumPy lays it out natively. An array keeps its type; a list or a number gets `dtype`."""
    if not hasattr(value, "dtype"):
        value = np.asarray(value, "float32" if dtype == "bfloat16" else dtype)
    array = np.asarray(value)
    wanted = "float32" if array.dtype.name == "bfloat16" else array.dtype.newbyteorder("=")
    return np.require(array, wanted, ["C_CONTIGUOUS", "ALIGNED"])


def is_on_gpu(value: Array) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _DLPACK_CUDA


class Library:
    """Any producer of DLPack. Work goes to CUDA's default stream."""

    stream = 0

    def owns(self, value: Array) -> bool:
        """Whether work on `value` is ordered by `stream` already."""
        return False

    def dense(self, value: Array) -> Array:
        return value

    def empty(self, shape: Sequence[int], dtype: str) -> Array:
        raise InvalidError("only PyTorch and CuPy can allocate outputs on a GPU; pass them as `out`")

    def export(self, value: Array) -> object:
        if not is_on_gpu(value):
            return value
        return value.__dlpack__(stream=_NO_ORDERING if self.owns(value) else self.stream or _LEGACY_STREAM)


class _NumPy(Library):
    def empty(self, shape: Sequence[int], dtype: str) -> Array:
        return np.empty(shape, dtype)


class _Torch(Library):
    def __init__(self, example: Array) -> None:
        self._torch = sys.modules["torch"]
        self._device = example.device
        if example.is_cuda:
            self.stream = self._torch.cuda.current_stream(self._device).cuda_stream

    def owns(self, value: Array) -> bool:
        return isinstance(value, self._torch.Tensor)

    def dense(self, value: Array) -> Array:
        return value.detach().contiguous() if self.owns(value) else value

    def empty(self, shape: Sequence[int], dtype: str) -> Array:
        return self._torch.empty(shape, dtype=getattr(self._torch, dtype), device=self._device)

    def export(self, value: Array) -> object:
        # This way checks less, and so takes a few microseconds less.
        return self._torch.utils.dlpack.to_dlpack(value) if self.owns(value) else super().export(value)


class _CuPy(Library):
    def __init__(self, example: Array) -> None:
        self._cupy = sys.modules["cupy"]
        self._device = example.device
        with self._device:
            self.stream = self._cupy.cuda.get_current_stream().ptr

    def owns(self, value: Array) -> bool:
        return isinstance(value, self._cupy.ndarray)

    def dense(self, value: Array) -> Array:
        with self._device:
            return value.copy() if self.owns(value) and not value.flags.c_contiguous else value

    def empty(self, shape: Sequence[int], dtype: str) -> Array:
        with self._device:
            return self._cupy.empty(shape, dtype)


def library_of(values: Iterable[Array]) -> Library:
    """The library of the first value on a GPU, or else PyTorch if it has a part, or else NumPy."""
    foreign = [value for value in values if not isinstance(value, np.ndarray)]
    for value in sorted(foreign, key=is_on_gpu, reverse=True):
        if isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
            return _Torch(value)
        if isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ())):
            return _CuPy(value)
        if is_on_gpu(value):
            return Library()
    return _NumPy()


def is_numpy(library: Library) -> bool:
    return isinstance(library, _NumPy)
