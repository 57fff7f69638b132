"""What differs between the array libraries whose memory a run uses in place."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from inferfuse import _driver
from inferfuse._tensor_info import TensorInfo

Array: TypeAlias = Any
"""A NumPy array, or anything that speaks DLPack."""

_DLPACK_CUDA = (2, 13)
_DLPACK_VERSION = (1, 0)
_LEGACY_STREAM = 1
_NO_ORDERING = -1


def host_array(value: Array, dtype: str) -> NDArray[Any]:
    """`value` as NumPy lays it out natively. An array keeps its type; a list or a number gets `dtype`."""
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        value = np.from_dlpack(value)
    elif not hasattr(value, "dtype"):
        value = np.asarray(value, "float32" if dtype == "bfloat16" else dtype)
    array = np.asarray(value)
    wanted = "float32" if array.dtype.name == "bfloat16" else array.dtype.newbyteorder("=")
    return np.require(array, wanted, ["C_CONTIGUOUS", "ALIGNED"])


def gpu_of(value: Array) -> int | None:
    """None for what is not on one of NVIDIA's."""
    kind, index = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (None, None)
    return index if kind in _DLPACK_CUDA else None


def is_on_gpu(value: Array) -> bool:
    # PyTorch's own attribute is many times quicker than its DLPack method.
    return getattr(value, "is_cuda", None) is True or gpu_of(value) is not None


def to_dlpack(value: Array, stream: int = _NO_ORDERING) -> object:
    """What the bindings take. On a GPU, `stream` is made to wait for the producer's work on it."""
    if not is_on_gpu(value):
        return value
    try:
        # Only this version of the protocol can say that an array is read-only.
        return value.__dlpack__(stream=stream, max_version=_DLPACK_VERSION)
    except TypeError:
        return value.__dlpack__(stream=stream)


class Library:
    """Any producer of DLPack. Work goes to CUDA's default stream."""

    stream = 0

    def __init__(self, gpu: int | None = None) -> None:
        self._gpu = gpu

    def owns(self, value: Array) -> bool:
        """Whether work on `value` is ordered by `stream` already."""
        return False

    def input(self, info: TensorInfo, value: Array) -> object:
        """As `export`, but of a dense copy where one is needed and can be made."""
        return self.export(value) if self.owns(value) or is_on_gpu(value) else host_array(value, info.dtype)

    def output(self, info: TensorInfo, shape: Sequence[int]) -> Array:
        return _driver.empty(shape, info.dtype, self._gpu)

    def export(self, value: Array) -> object:
        return to_dlpack(value, _NO_ORDERING if self.owns(value) else self.stream or _LEGACY_STREAM)

    def reserve(self, values: Iterable[Array]) -> bool:
        """Asks the library not to reuse their memory before `stream` has done its present work. False if it cannot."""
        return False


class _NumPy(Library):
    def output(self, info: TensorInfo, shape: Sequence[int]) -> Array:
        return np.empty(shape, info.dtype)


class _Torch(Library):
    def __init__(self, example: Array) -> None:
        self._torch = sys.modules["torch"]
        # It checks less than a tensor's own method, and so takes a few microseconds less.
        self._to_dlpack = self._torch.utils.dlpack.to_dlpack
        self._device = example.device
        if example.is_cuda:
            # PyTorch's compiler and Triton ask this way too. The public call takes many times as long.
            self.stream = self._torch._C._cuda_getCurrentRawStream(self._device.index)

    def owns(self, value: Array) -> bool:
        return isinstance(value, self._torch.Tensor)

    def input(self, info: TensorInfo, value: Array) -> object:
        if isinstance(value, self._torch.Tensor):
            return self._to_dlpack((value.resolve_neg() if value.is_neg() else value).contiguous())
        return super().input(info, value)

    def output(self, info: TensorInfo, shape: Sequence[int]) -> Array:
        return self._torch.empty(size=shape, dtype=getattr(self._torch, info.dtype), device=self._device)

    def export(self, value: Array) -> object:
        return self._to_dlpack(value) if isinstance(value, self._torch.Tensor) else super().export(value)

    def reserve(self, values: Iterable[Array]) -> bool:
        stream = self._torch.cuda.current_stream(self._device.index)
        for value in values:
            if not self.owns(value):
                return False
            value.record_stream(stream)
        return True


class _CuPy(Library):
    def __init__(self, example: Array) -> None:
        self._cupy = sys.modules["cupy"]
        self._device = example.device
        with self._device:
            self.stream = self._cupy.cuda.get_current_stream().ptr

    def owns(self, value: Array) -> bool:
        return isinstance(value, self._cupy.ndarray)

    def input(self, info: TensorInfo, value: Array) -> object:
        with self._device:
            return super().input(info, value.copy() if self.owns(value) and not value.flags.c_contiguous else value)

    def output(self, info: TensorInfo, shape: Sequence[int]) -> Array:
        with self._device:
            return self._cupy.empty(shape, info.dtype)


def library_of(values: Iterable[Array]) -> Library:
    """The library of the first value on a GPU, or else PyTorch if it has a part, or else NumPy."""
    tensor = getattr(sys.modules.get("torch"), "Tensor", ())
    on_host: list[Array] = []
    for value in values:
        if isinstance(value, tensor):
            if value.is_cuda:
                return _Torch(value)
            on_host.append(value)
        elif isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ())):
            return _CuPy(value)
        elif not isinstance(value, np.ndarray) and is_on_gpu(value):
            return Library(gpu_of(value))
    return _Torch(on_host[0]) if on_host else _NumPy()


def is_numpy(library: Library) -> bool:
    return isinstance(library, _NumPy)
