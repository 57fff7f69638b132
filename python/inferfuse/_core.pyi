import enum
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, final

from numpy.typing import NDArray

_Declared = tuple[str, str, tuple[int | str | None, ...] | None]

def version() -> str: ...

class Device(enum.Enum):
    auto = 0
    cpu = 1
    cuda = 2

class Precision(enum.Enum):
    fp32 = 0
    tf32 = 1
    fp16 = 2
    bf16 = 3

class KernelSet(enum.Enum):
    auto = 0
    own = 1
    portable = 2
    libraries = 3

@final
class Options:
    device: Device
    device_index: int
    precision: Precision | None
    kernels: KernelSet
    fuse: bool
    tune: bool
    fallback: bool
    threads: int
    memory_limit: int
    workspace_limit: int
    disabled_rules: list[str]
    keep_fp32: list[str]
    seed: int | None

@final
class Model:
    @staticmethod
    def from_file(file: str | os.PathLike[str], options: Options, /) -> Model: ...
    @staticmethod
    def from_bytes(contents: bytes, options: Options, /) -> Model: ...
    def inputs(self) -> list[_Declared]: ...
    def optional_inputs(self) -> list[_Declared]: ...
    def outputs(self) -> list[_Declared]: ...
    def files(self) -> list[os.PathLike[str]]: ...
    def device_name(self) -> str: ...
    def precision(self) -> Precision: ...
    def save_engine(self, file: str | os.PathLike[str], /) -> None: ...

@final
class Input:
    def __init__(self, array: object) -> None: ...

@final
class Output:
    def __init__(self, array: object) -> None: ...

@final
class SizeRange:
    def __init__(self, least: int, most: int, step: int, /) -> None: ...

@final
class Context:
    def __init__(self, model: Model, carry: Mapping[str, str], /) -> None: ...
    def reset(self) -> None: ...
    def carried(self, name: str, /) -> NDArray[Any]: ...
    def set_carried(self, number: int, array: Input, /) -> None: ...
    def reorder(self, rows: Sequence[int], /) -> None: ...
    def run(self, inputs: Sequence[Input | None], /) -> list[NDArray[Any]]: ...
    def enqueue(
        self, inputs: Sequence[Input | None], make_outputs: Callable[[list[list[int]]], list[Output]], stream: int, /
    ) -> None: ...
    def warm_up_on(self, inputs: Sequence[Input | None], /) -> list[list[int]]: ...
    def warm_up_range(self, ranges: Sequence[Sequence[SizeRange]], /) -> list[list[int]]: ...
    def warm_up(self, shapes: Sequence[Sequence[int]], optional: Mapping[str, Sequence[int]], /) -> list[list[int]]: ...
    def wait(self) -> None: ...

def array_at(address: int, dtype: str, shape: Sequence[int], gpu: int | None, owner: object) -> object: ...
def describe_array(array: object) -> tuple[int, str, list[int], int]: ...
def metadata(model: Model, /) -> tuple[str, str, str, str, str, int, dict[str, str]]: ...
def inspect(model: Model, name: str, inputs: Mapping[str, NDArray[Any]], /) -> dict[str, str]: ...
def profile(
    model: Model, name: str, inputs: Mapping[str, NDArray[Any]], iterations: int, with_libraries: bool, /
) -> dict[str, str]: ...
def verify(
    model: Model,
    name: str,
    inputs: Mapping[str, NDArray[Any]],
    expected: Mapping[str, NDArray[Any]],
    tolerance: float | None,
    /,
) -> dict[str, str]: ...

class QuantizedFormat(enum.Enum):
    int8 = 0
    fp8 = 1
    int4 = 2

@final
class QuantizeOptions:
    format: QuantizedFormat
    max_error: float | None
    keep_float: list[str]
    threads: int

def quantize(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    names: Sequence[str],
    read: Callable[[int], Mapping[str, NDArray[Any]]],
    options: QuantizeOptions,
    progress: Callable[[str, int, int], object],
    /,
) -> dict[str, Any]: ...
