import numbers
import re
from collections.abc import Sequence
from typing import Literal, TypedDict

from inferfuse import _core
from inferfuse._errors import InvalidError


class Options(TypedDict, total=False):
    """The keyword arguments of a `Model`. They mean what the members of C++'s `Options` do."""

    device: str
    """One of "auto" (the default), "cpu", "cuda" and "cuda:N"."""
    precision: Literal["fp32", "tf32", "fp16", "bf16"]
    kernels: Literal["auto", "own", "portable", "libraries"]
    fuse: bool
    tune: bool
    fallback: bool
    threads: int
    memory_limit: int
    workspace_limit: int
    disabled_rules: Sequence[str]
    keep_fp32: Sequence[str]
    seed: int


def to_core(options: Options) -> _core.Options:
    result = _core.Options()
    for name, value in options.items():
        if name not in Options.__annotations__:
            raise InvalidError(f"there is no option '{name}'; the options are {', '.join(Options.__annotations__)}")
        if name == "device":
            if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", str(value)):
                raise InvalidError(f"device={value!r}: expected auto, cpu, cuda or cuda:N")
            kind, _, index = str(value).partition(":")
            result.device, result.device_index = _core.Device[kind], int(index or 0)
        elif name == "precision":
            if value not in _core.Precision.__members__:
                raise InvalidError(f"precision={value!r}: expected fp32, tf32, fp16 or bf16")
            result.precision = _core.Precision[str(value)]
        elif name == "kernels":
            if value not in _core.KernelSet.__members__:
                raise InvalidError(f"kernels={value!r}: expected auto, own, portable or libraries")
            result.kernels = _core.KernelSet[str(value)]
        elif name == "seed" and not (isinstance(value, numbers.Integral) and 0 <= int(value) < 2**64):
            raise InvalidError(f"seed={value!r}: expected a whole number from 0 to 2**64 - 1")
        elif name in ("disabled_rules", "keep_fp32") and isinstance(value, str):
            setattr(result, name, [value])
        else:
            try:
                setattr(result, name, value)
            except TypeError:
                raise InvalidError(f"{name}={value!r}: expected something like {getattr(result, name)!r}") from None
    return result
