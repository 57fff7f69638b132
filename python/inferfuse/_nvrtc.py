"""Finds NVRTC among NVIDIA's wheels, which PyTorch or one of our extras may have installed."""

import contextlib
import ctypes
import functools
import importlib.util
from pathlib import Path

from inferfuse import _driver


def find_in_wheels() -> Path | None:
    """The newest one whose code the driver can run."""
    spec = importlib.util.find_spec("nvidia")
    roots = (spec.submodule_search_locations if spec else None) or []
    for major in (13, 12):
        if major <= _driver.major_version():
            for root in roots:
                for library in Path(root).glob(f"*/lib/libnvrtc.so.{major}"):
                    return library
    return None


@functools.cache
def load_from_wheels() -> None:
    """The library then finds NVRTC by its name and, once it needs them, the wheels of cuDNN and cuBLAS beside it."""
    if library := find_in_wheels():
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(library))
