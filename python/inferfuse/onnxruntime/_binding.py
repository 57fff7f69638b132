from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from inferfuse import _core, _driver
from inferfuse._arrays import Array, Library, is_on_gpu
from inferfuse._model import Model
from inferfuse._tensor_info import TensorInfo
from inferfuse.onnxruntime import errors
from inferfuse.onnxruntime._value import OrtValue, dtype_named, gpu_named, sizes_in

if TYPE_CHECKING:
    from inferfuse.onnxruntime._session import InferenceSession


class IOBinding:
    """The memory that a session's runs read and write."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue | int | None] = {}
        """In the order of their binding. In place of a value: the GPU on which each run makes one, or None."""
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self.bind_ortvalue_input(name, _value_at(buffer_ptr, element_type, shape, gpu_named(device_type, device_id)))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        model = self._session.model
        check_name("input", name, [*model.inputs, *model.optional_inputs])
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run makes the output on that device."""
        gpu = gpu_named(device_type, device_id)
        if buffer_ptr is None:
            self._bind_output(name, gpu)
        elif element_type is None or shape is None:
            raise errors.InvalidArgument(f"output '{name}': a `buffer_ptr` needs an `element_type` and a `shape`")
        else:
            self._bind_output(name, _value_at(buffer_ptr, element_type, shape, gpu))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, ortvalue)

    def synchronize_inputs(self) -> None:
        """Waits for all streams of the GPUs that hold inputs."""
        for gpu in {value._gpu for value in self._inputs.values()}:
            if gpu is not None:
                _driver.synchronize(gpu)

    def synchronize_outputs(self) -> None:
        """A run has waited for them already."""

    def get_outputs(self) -> list[OrtValue]:
        """In the order of their binding."""
        for name in self._outputs.keys() - self._results.keys():
            raise errors.Fail(f"output '{name}' has no value before a run")
        return [self._results[name] for name in self._outputs]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [np.array(value.numpy()) if value._gpu is None else value.numpy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def _bind_output(self, name: str, place: OrtValue | int | None) -> None:
        check_name("output", name, self._session.model.outputs)
        self._outputs[name] = place
        self._results.pop(name, None)
        if isinstance(place, OrtValue):
            self._results[name] = place

    def _run(self, model: Model, stream: int) -> None:
        inputs = {name: value._array for name, value in self._inputs.items()}
        given = {name: place._array for name, place in self._outputs.items() if isinstance(place, OrtValue)}
        gpus = {name: place for name, place in self._outputs.items() if not isinstance(place, OrtValue)}
        with model._context() as context:
            results = context._start(inputs, given, wait=True, library=_Bound(gpus, model._gpu, stream))
        self._results.update({name: OrtValue(results[name]) for name in gpus})


class _Bound(Library):
    """Makes each output where it is bound. One that nobody wants stays where it is computed."""

    def __init__(self, gpus: dict[str, int | None], gpu: int | None, stream: int) -> None:
        super().__init__(gpu)
        self._gpus = gpus
        self.stream = stream

    def owns(self, value: Array) -> bool:
        return not is_on_gpu(value)

    def output(self, info: TensorInfo, shape: Sequence[int]) -> Array:
        return _driver.empty(shape, info.dtype, self._gpus.get(info.name, self._gpu))


def check_name(role: str, name: str, declared: Sequence[TensorInfo]) -> None:
    if all(info.name != name for info in declared):
        raise errors.InvalidArgument(f"the model has no {role} '{name}'; it has {[info.name for info in declared]}")


def _value_at(address: int, element_type: DTypeLike | int, shape: Sequence[int], gpu: int | None) -> OrtValue:
    sizes = sizes_in(shape)
    if not address and all(sizes):
        raise errors.InvalidArgument("`buffer_ptr` is null")
    return OrtValue(_core.array_at(address, dtype_named(element_type), sizes, gpu, None))
