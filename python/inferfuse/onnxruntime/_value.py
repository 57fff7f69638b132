from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from inferfuse import _core, _driver
from inferfuse._arrays import Array, gpu_of, host_array, to_dlpack
from inferfuse.onnxruntime import errors

_DTYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
}
"""By ONNX's number."""


class OrtValue:
    """A dense tensor, on the host or on a GPU."""

    def __init__(self, array: Array) -> None:
        """Shares the memory of anything that speaks DLPack."""
        try:
            self._address, self._dtype, self._shape, self._bytes = _core.describe_array(to_dlpack(array))
        except TypeError:
            raise errors.InvalidArgument("an OrtValue holds a contiguous array of numbers") from None
        self._array = array
        self._gpu = gpu_of(array)

    @classmethod
    def from_dlpack(cls, data: Array, /) -> Self:
        return cls(data)

    @classmethod
    def ortvalue_from_numpy(cls, array: NDArray[Any], /, device_type: str = "cpu", device_id: int = 0) -> Self:
        """On the host it shares a contiguous array's memory."""
        array = host_array(array, "float32")
        if gpu_named(device_type, device_id) is None:
            return cls(array)
        value = cls.ortvalue_from_shape_and_type(array.shape, array.dtype, device_type, device_id)
        value.update_inplace(array)
        return value

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, array: NDArray[Any], /, onnx_element_type: int) -> Self:
        """Takes the elements' bits as that type."""
        dtype = dtype_named(onnx_element_type)
        if array.itemsize != np.dtype("uint16" if dtype == "bfloat16" else dtype).itemsize:
            raise errors.InvalidArgument(f"the elements of {array.dtype} and {dtype} differ in size")
        array = np.require(array, requirements=["C_CONTIGUOUS", "ALIGNED"])
        return cls(_core.array_at(array.ctypes.data, dtype, array.shape, None, array))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: DTypeLike | int, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        return cls(_driver.empty(sizes_in(shape), dtype_named(element_type), gpu_named(device_type, device_id)))

    def data_ptr(self) -> int:
        return self._address

    def device_name(self) -> str:
        return "cpu" if self._gpu is None else "cuda"

    def shape(self) -> list[int]:
        return list(self._shape)

    def data_type(self) -> str:
        return type_string(self._dtype)

    def element_type(self) -> int:
        return next(number for number, dtype in _DTYPES.items() if dtype == self._dtype)

    def tensor_size_in_bytes(self) -> int:
        return self._bytes

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def numpy(self) -> NDArray[Any]:
        """Shares memory on the host, and copies from a GPU. Float32 stands in for bfloat16."""
        if self._gpu is None and self._dtype != "bfloat16":
            return self._array if isinstance(self._array, np.ndarray) else np.from_dlpack(self._array)
        array = np.empty(self._shape, "uint16" if self._dtype == "bfloat16" else self._dtype)
        _driver.copy(array.ctypes.data, self._address, self._bytes, self._gpu)
        return np.asarray(array.astype(np.uint32) << 16).view(np.float32) if self._dtype == "bfloat16" else array

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        source = data if isinstance(data, OrtValue) else OrtValue(host_array(data, self._dtype))
        if (source._dtype, source._bytes) != (self._dtype, self._bytes):
            raise errors.InvalidArgument(f"{source._dtype}{source._shape} cannot replace {self._dtype}{self._shape}")
        try:
            _core.Output(to_dlpack(self._array))
        except (TypeError, BufferError):
            raise errors.InvalidArgument("this OrtValue's memory is read-only") from None
        _driver.copy(self._address, source._address, self._bytes, source._gpu if self._gpu is None else self._gpu)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        array = np.asarray(self.numpy(), dtype)
        return array.copy() if copy else array

    def __dlpack__(self, **options: object) -> object:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> object:
        return self._array.__dlpack_device__()


def type_string(dtype: str) -> str:
    element = {"float32": "float", "float64": "double"}.get(dtype, dtype)
    return f"tensor({element})"


def dtype_named(element_type: DTypeLike | int) -> str:
    """From a type of NumPy's, or from ONNX's number."""
    dtype = _DTYPES.get(element_type) if isinstance(element_type, int) else np.dtype(element_type).name
    if dtype is None or dtype not in _DTYPES.values():
        raise errors.InvalidArgument(f"no model takes elements of the type {element_type}")
    return dtype


def gpu_named(device_type: str, device_id: int | None) -> int | None:
    """None for the host."""
    if device_type not in ("cpu", "cuda", "gpu"):
        raise errors.InvalidArgument(f"the device is 'cpu' or 'cuda', not {device_type!r}")
    return None if device_type == "cpu" else device_id or 0


def sizes_in(shape: Sequence[int]) -> list[int]:
    if any(size < 0 for size in shape):
        raise errors.InvalidArgument(f"the shape {list(shape)} has a negative size")
    return [int(size) for size in shape]
