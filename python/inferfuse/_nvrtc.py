import contextlib
import ctypes
import functools
import importlib.util
from pathlib import Path


@functools.cache
def load_from_wheels() -> None:
    """Loads NVRTC from NVIDIA's wheel, if that is installed.

    The library then finds it by its name and, once it needs them, the wheels of cuDNN and cuBLAS beside it.
    """
    spec = importlib.util.find_spec("nvidia")
    for root in (spec.submodule_search_locations if spec else None) or []:
        for library in Path(root).glob("*/lib/libnvrtc.so.*"):
            with contextlib.suppress(OSError):
                ctypes.CDLL(str(library))
