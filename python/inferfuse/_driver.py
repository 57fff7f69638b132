"""The little of NVIDIA's driver that the package needs for itself: memory, copies and events."""

import contextlib
import ctypes
import functools
import math
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p

import numpy as np

from inferfuse import _core
from inferfuse._errors import Error

_OUT_OF_MEMORY = 2
_NOT_READY = 600
_EVENT_WITHOUT_TIMING = 2


@functools.cache
def _library() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def major_version() -> int:
    """The newest CUDA that the driver supports; 0 without a driver. This starts no GPU, so it is safe before a fork."""
    version = c_int()
    if library := _library():
        library.cuDriverGetVersion(byref(version))
    return version.value // 1000


def _call(name: str, *arguments: object) -> bool:
    """False if the answer is "not yet"."""
    library = _library()
    if library is None:
        raise Error("there is no memory on a GPU, because the NVIDIA driver (libcuda.so.1) is not installed")
    status: int = getattr(library, name)(*arguments)
    if status in (0, _NOT_READY):
        return status == 0
    reason = c_char_p()
    library.cuGetErrorString(status, byref(reason))
    raise (MemoryError if status == _OUT_OF_MEMORY else Error)(f"{name}: {(reason.value or b'failed').decode()}")


@functools.cache
def _primary_context(gpu: int) -> c_void_p:
    device, context = c_int(), c_void_p()
    _call("cuInit", 0)
    _call("cuDeviceGet", byref(device), gpu)
    _call("cuDevicePrimaryCtxRetain", byref(context), device)
    return context


@contextlib.contextmanager
def _using(gpu: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", _primary_context(gpu))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", byref(c_void_p()))


def _release(gpu: int, function: str, handle: c_void_p) -> None:
    # A GPU that has failed holds nothing any more.
    with contextlib.suppress(Error), _using(gpu):
        _call(function, handle)


class _Owned:
    """A handle that `release` is called on when the last reference goes."""

    def __init__(self, gpu: int, release: str, create: str, argument: object) -> None:
        self.gpu, self.handle = gpu, c_void_p()
        with _using(gpu):
            _call(create, byref(self.handle), argument)
        weakref.finalize(self, _release, gpu, release, self.handle).atexit = False


def empty(shape: Sequence[int], dtype: str, gpu: int | None) -> object:
    """A new array that speaks DLPack, on that GPU or else on the host."""
    if gpu is None and dtype != "bfloat16":
        return np.empty(shape, dtype)
    element = np.dtype("uint16" if dtype == "bfloat16" else dtype)
    if gpu is None:
        bits = np.empty(shape, element)
        return _core.array_at(bits.ctypes.data, dtype, shape, None, bits)
    memory = _Owned(gpu, "cuMemFree_v2", "cuMemAlloc_v2", c_size_t(math.prod(shape) * element.itemsize or 1))
    return _core.array_at(memory.handle.value or 0, dtype, shape, gpu, memory)


def copy(to: int, source: int, count: int, gpu: int | None) -> None:
    """Copies bytes between any two addresses. With a GPU, it does so on the default stream, and waits."""
    if gpu is None:
        ctypes.memmove(to, source, count)
    elif count:
        with _using(gpu):
            _call("cuMemcpyAsync", c_void_p(to), c_void_p(source), c_size_t(count), None)
            _call("cuStreamSynchronize", None)


def synchronize(gpu: int) -> None:
    with _using(gpu):
        _call("cuCtxSynchronize")


class Loans:
    """Keeps arrays alive while enqueued work may use them."""

    def __init__(self) -> None:
        self._pending: deque[tuple[_Owned, object]] = deque()
        self._captured: list[object] = []

    def add(self, arrays: object, gpu: int, stream: int) -> None:
        """Holds `arrays` until `stream` has done its present work, and lets go of what is done."""
        is_capturing = c_int()
        with _using(gpu):
            _call("cuStreamIsCapturing", c_void_p(stream), byref(is_capturing))
            if is_capturing:
                self._captured.append(arrays)
                return
            while self._pending and _call("cuEventQuery", self._pending[0][0].handle):
                self._pending.popleft()
            event = _Owned(gpu, "cuEventDestroy_v2", "cuEventCreate", _EVENT_WITHOUT_TIMING)
            self._pending.append((event, arrays))
            _call("cuEventRecord", event.handle, c_void_p(stream))

    def all_done(self) -> None:
        """What a graph has captured stays, since the graph may be replayed."""
        self._pending.clear()
