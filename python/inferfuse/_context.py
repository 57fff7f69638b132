import operator
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import TYPE_CHECKING, SupportsIndex, TypeVar, cast

from inferfuse import _core, _driver
from inferfuse._arrays import Array, Library, is_numpy, is_on_gpu, library_of
from inferfuse._errors import Error, InvalidError
from inferfuse._tensor_info import TensorInfo

if TYPE_CHECKING:
    from inferfuse._model import Model

_Item = TypeVar("_Item")
_Shape = Sequence[int]


class Context:
    """The memory in which one inference at a time runs."""

    def __init__(self, model: "Model", carry: Mapping[str, str] | None = None) -> None:
        """`carry` maps inputs to the outputs that are their values in the next run, such as a decoder's KV cache.

        Those tensors stay on the device, and runs neither take nor return them.
        """
        carry = carry or {}
        if not isinstance(carry, Mapping) or not all(isinstance(name, str) for pair in carry.items() for name in pair):
            raise InvalidError("carry must be a dict from input names to output names")
        self._core = _core.Context(model._core, dict(carry))
        self._carried = {info.name: (number, info) for number, info in enumerate(model.inputs) if info.name in carry}
        self._inputs = tuple(info for info in model.inputs if info.name not in carry)
        self._optional = {info.name: info for info in model.optional_inputs}
        self._gpu = model._gpu
        self._outputs = tuple(info for info in model.outputs if info.name not in carry.values())
        self._needed_names = dict.fromkeys(info.name for info in self._inputs).keys()
        self._output_names = [info.name for info in self._outputs]
        self._has_enqueued = False
        # The core goes first and waits as it does, so these arrays outlive the work on them.
        self._loans = _driver.Loans()

    def run(self, inputs: Mapping[str, Array], out: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """Runs one inference and waits for it.

        The outputs are arrays of the inputs' library and device: NumPy, PyTorch or CuPy. `out` may provide any of them.
        """
        return self._start(inputs, out or {}, wait=True)

    def enqueue(self, inputs: Mapping[str, Array], out: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """As `run`, but only adds the work to PyTorch's or CuPy's current stream, which may be capturing."""
        return self._start(inputs, out or {}, wait=False)

    def wait(self) -> None:
        """Waits for what was enqueued, and raises if any of it met an index out of range or overflowed fp16."""
        self._has_enqueued = False
        try:
            self._core.wait()
        finally:
            self._loans.all_done()

    def reset(self) -> None:
        """Starts a new sequence. Carried tensors will be zeros, with the next run's batch and other free sizes 0."""
        self._core.reset()

    def carried(self, name: str) -> Array:
        """A NumPy copy of a carried tensor, by the name of its input."""
        return self._core.carried(name)

    def set_carried(self, name: str, value: Array) -> None:
        """Copies a NumPy array into a carried tensor."""
        if name not in self._carried:
            raise InvalidError(f"the context carries no input '{name}'")
        library = library_of([value])
        if not is_numpy(library):
            raise InvalidError("set_carried takes a NumPy array")
        number, info = self._carried[name]
        self._core.set_carried(number, _input(library, info, value))

    def reorder(self, rows: Iterable[SupportsIndex]) -> None:
        """Row `i` of each carried tensor's batch becomes what row `rows[i]` was. Rows may repeat or be left out."""
        try:
            self._core.reorder([operator.index(row) for row in rows])
        except TypeError:
            raise InvalidError("the rows must be a list of integers") from None

    def warm_up(self, shapes: Mapping[str, Sequence[int | range]] | None = None) -> dict[str, tuple[int, ...]]:
        """Compiles and tunes for inputs of these shapes, or of the declared ones. Returns the outputs' shapes.

        With a `range` in place of some sizes, it does so for each bucket of those shapes.
        """
        needed, optional = self._sorted(shapes, may_lack_all=True) if shapes else ([], {})
        if not any(isinstance(size, range) for shape in (shapes or {}).values() for size in shape):
            return self._by_output(self._core.warm_up(cast(list[_Shape], needed), cast(dict[str, _Shape], optional)))
        if optional:
            raise InvalidError("ranges cannot be warmed up together with optional inputs")
        return self._by_output(self._core.warm_up_range([[_size_range(size) for size in shape] for shape in needed]))

    def warm_up_on(self, inputs: Mapping[str, Array]) -> dict[str, tuple[int, ...]]:
        """As `warm_up`, on real NumPy inputs: for a model whose branches or later shapes depend on values."""
        library = library_of(list(inputs.values()) if isinstance(inputs, Mapping) else [])
        if not is_numpy(library):
            raise InvalidError("warm_up_on takes NumPy arrays")
        return self._by_output(self._core.warm_up_on(self._views(library, *self._sorted(inputs))))

    def _by_output(self, shapes: Sequence[_Shape]) -> dict[str, tuple[int, ...]]:
        return {info.name: tuple(shape) for info, shape in zip(self._outputs, shapes, strict=True)}

    def _views(self, library: Library, values: list[Array], optional: dict[str, Array]) -> list[_core.Input | None]:
        views: list[_core.Input | None] = [_input(library, info, values[i]) for i, info in enumerate(self._inputs)]
        if optional:
            views += [
                _input(library, info, optional[info.name]) if info.name in optional else None
                for info in self._optional.values()
            ]
        return views

    def _sorted(self, given: Mapping[str, _Item], may_lack_all: bool = False) -> tuple[list[_Item], dict[str, _Item]]:
        """What is given for the needed inputs, in their order, and for optional ones, by name."""
        if isinstance(given, dict) and given.keys() == self._needed_names:
            return [given[name] for name in self._needed_names], {}
        if not isinstance(given, Mapping):
            raise InvalidError(f"expected a dict by input name ({_names(self._inputs)}), not {type(given).__name__}")
        optional = {name: item for name, item in given.items() if name in self._optional}
        if may_lack_all and len(optional) == len(given):
            return [], optional
        for name in given.keys() & self._carried.keys():
            raise InvalidError(f"input '{name}' is carried, so a run does not take it; use set_carried")
        _refuse_unknown("input", given.keys() - optional.keys(), self._inputs)
        for info in self._inputs:
            if info.name not in given:
                raise InvalidError(f"input '{info.name}' is missing")
        return [given[info.name] for info in self._inputs], optional

    def _start(
        self, inputs: Mapping[str, Array], out: Mapping[str, Array], wait: bool, library: Library | None = None
    ) -> dict[str, Array]:
        values, optional = self._sorted(inputs)
        if out:
            _refuse_unknown("output", out.keys(), self._outputs)
        library = library or library_of([*inputs.values(), *out.values()])
        views = self._views(library, values, optional)
        if is_numpy(library) and not out:
            return dict(zip(self._output_names, self._core.run(views), strict=True))

        results: dict[str, Array] = {}
        # A model may list an output twice, and the core fills a buffer for each.
        buffers: list[Array] = []

        def make_outputs(shapes: list[list[int]]) -> list[_core.Output]:
            for i, info in enumerate(() if buffers else self._outputs):
                is_given = info.name in out and info.name not in results
                buffers.append(out[info.name] if is_given else library.output(info, shapes[i]))
                results.setdefault(info.name, buffers[i])
            return [_output(library, name, buffers[i]) for i, name in enumerate(self._output_names)]

        self._core.enqueue(views, make_outputs, library.stream)
        # With carried tensors, the core has waited already.
        if self._carried:
            return results
        is_alone, self._has_enqueued = not self._has_enqueued, True
        arrays = [*inputs.values(), *buffers]
        # Nothing orders the host's use of its own memory, and a temporary copy there is about to be freed.
        if wait or not all(map(is_on_gpu, arrays)):
            try:
                self.wait()
            except Error:
                # A second run repairs an overflow, and repeats any other fault. Earlier work cannot be run again.
                if not is_alone:
                    raise
                self._core.enqueue(views, make_outputs, library.stream)
                self.wait()
        elif self._gpu is not None and not library.reserve(arrays):
            self._loans.add((views, arrays), self._gpu, library.stream)
        return results


def _size_range(size: int | range) -> _core.SizeRange:
    if not isinstance(size, range):
        return _core.SizeRange(size, size, 1)
    return _core.SizeRange(size.start, size.stop - 1, size.step)


def _names(infos: Sequence[TensorInfo]) -> str:
    return ", ".join(f"'{info.name}'" for info in infos)


def _refuse_unknown(role: str, given: Set[str], infos: Sequence[TensorInfo]) -> None:
    for name in given - {info.name for info in infos}:
        raise InvalidError(f"the model has no {role} '{name}'; it has {_names(infos)}")


def _input(library: Library, info: TensorInfo, value: Array) -> _core.Input:
    try:
        return _core.Input(library.input(info, value))
    except (TypeError, ValueError, OverflowError, BufferError) as error:
        reason = "it is no array of numbers" if isinstance(error, TypeError) else error
        raise InvalidError(f"input '{info.name}': {reason}") from None


def _output(library: Library, name: str, value: Array) -> _core.Output:
    try:
        return _core.Output(library.export(value))
    except (TypeError, ValueError, BufferError) as error:
        reason = "it is no writable array of numbers" if isinstance(error, TypeError) else error
        raise InvalidError(f"output '{name}': {reason}") from None
