import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Unpack

from inferfuse import _core, _nvrtc
from inferfuse._arrays import Array
from inferfuse._context import Context
from inferfuse._options import Options, to_core
from inferfuse._tensor_info import TensorInfo


class Model:
    """A loaded model. It is immutable, and any number of threads may run it at once."""

    def __init__(self, source: str | os.PathLike[str] | bytes, **options: Unpack[Options]) -> None:
        """`source` is an ONNX file or an engine file, or the contents of one."""
        settings = to_core(options)
        if settings.device != _core.Device.cpu:
            _nvrtc.load_from_wheels()
        if isinstance(source, bytes):
            self._core = _core.Model.from_bytes(source, settings)
        else:
            self._core = _core.Model.from_file(os.fspath(source), settings)
        self._inputs = tuple(TensorInfo(*entry) for entry in self._core.inputs())
        self._optional_inputs = tuple(TensorInfo(*entry) for entry in self._core.optional_inputs())
        self._outputs = tuple(TensorInfo(*entry) for entry in self._core.outputs())
        self._name = (
            "the model in memory" if isinstance(source, bytes) else str(source).encode(errors="replace").decode()
        )
        gpu = re.match(r"cuda:([0-9]+)", self.device_name)
        self._gpu = int(gpu[1]) if gpu else None
        self._idle: list[Context] = []

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self._inputs

    @property
    def optional_inputs(self) -> tuple[TensorInfo, ...]:
        """The inputs that have a default in the model, which a run may replace."""
        return self._optional_inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self._outputs

    @property
    def device_name(self) -> str:
        return self._core.device_name()

    @property
    def precision(self) -> str:
        """The precision in force: the CPU always computes in fp32."""
        return self._core.precision().name

    def run(self, inputs: Mapping[str, Array], out: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """As `Context.run`, on a context that no other thread is using."""
        with self._context() as context:
            return context.run(inputs, out)

    def warm_up(self, shapes: Mapping[str, Sequence[int | range]] | None = None) -> dict[str, tuple[int, ...]]:
        """As `Context.warm_up`."""
        with self._context() as context:
            return context.warm_up(shapes)

    def warm_up_on(self, inputs: Mapping[str, Array]) -> dict[str, tuple[int, ...]]:
        """As `Context.warm_up_on`."""
        with self._context() as context:
            return context.warm_up_on(inputs)

    def save_engine(self, file: str | os.PathLike[str]) -> None:
        """Writes the model, with the kernels for the shapes that have run so far."""
        self._core.save_engine(os.fspath(file))

    @contextlib.contextmanager
    def _context(self) -> Iterator[Context]:
        try:
            context = self._idle.pop()
        except IndexError:
            context = Context(self)
        try:
            yield context
        finally:
            self._idle.append(context)
