import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from inferfuse._arrays import Array
from inferfuse._errors import InvalidError
from inferfuse._model import Model, TensorInfo
from inferfuse._options import Options

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_GPU_PROVIDERS = (_CUDA, "TensorrtExecutionProvider")


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, as ONNX Runtime describes one."""

    name: str
    type: str
    shape: list[int | str | None]


class InferenceSession:
    """A `Model` with the interface of ONNX Runtime's class of this name."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: object = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **options: Unpack[Options],
    ) -> None:
        """Of ONNX Runtime's settings it follows the providers, their `device_id`, and `intra_op_num_threads`."""
        options.setdefault("threads", getattr(sess_options, "intra_op_num_threads", 0))
        device = options.setdefault("device", _device_for(providers, provider_options or []) if providers else "auto")
        self._model = Model(path_or_bytes, **options)
        if providers and device == "auto" and self._model.device_name == "cpu":
            warnings.warn("no GPU is usable, so this session runs on the CPU", RuntimeWarning, stacklevel=2)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Array], run_options: object = None
    ) -> list[Array]:
        """Returns the named outputs, or all of them."""
        known = [info.name for info in self._model.outputs]
        for name in output_names or []:
            if name not in known:
                raise InvalidError(f"the model has no output '{name}'; it has {known}")
        outputs = self._model.run(input_feed)
        return [outputs[name] for name in output_names or known]

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self._model.inputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self._model.optional_inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self._model.outputs]

    def get_providers(self) -> list[str]:
        return [_CUDA, _CPU] if self._model.device_name.startswith("cuda") else [_CPU]


def _device_for(providers: Sequence[str | tuple[str, Mapping[str, Any]]], settings: Sequence[Mapping[str, Any]]) -> str:
    for position, entry in enumerate(providers):
        name, own = (entry, settings[position] if position < len(settings) else {}) if isinstance(entry, str) else entry
        if name == _CPU:
            break
        if name in _GPU_PROVIDERS:
            index = int(own.get("device_id", 0))
            return f"cuda:{index}" if index else "auto"
    return "cpu"


def _node_arg(info: TensorInfo) -> NodeArg:
    element = {"float32": "float", "float64": "double"}.get(info.dtype, info.dtype)
    return NodeArg(info.name, f"tensor({element})", list(info.shape or ()))
