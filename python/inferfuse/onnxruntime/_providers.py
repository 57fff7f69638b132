"""What a list of execution providers, with their options, asks of a model."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from inferfuse import _driver
from inferfuse._options import Options
from inferfuse.onnxruntime import errors

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions: TypeAlias = Sequence[Mapping[str, Any]]

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
_GPU = ("TensorrtExecutionProvider", CUDA)
_OTHERS = tuple(
    f"{name}ExecutionProvider"
    for name in (
        *("ACL", "ArmNN", "Azure", "CANN", "CoreML", "Dml", "Dnnl", "Js", "MIGraphX", "Nnapi", "NvTensorRTRTX"),
        *("OpenVINO", "QNN", "ROCM", "Rknpu", "SNPE", "VSINPU", "VitisAI", "WebGpu", "WebNN", "Xnnpack"),
    )
)
_TUNING_OPTIONS = (
    "arena_extend_strategy",
    "cudnn_",
    "do_copy_in_default_stream",
    "enable_cuda_graph",
    "has_user_compute_stream",
    "prefer_nhwc",
    "trt_builder_optimization_level",
    "trt_cuda_graph_enable",
    "trt_engine_cache_",
    "trt_timing_cache_",
    "tunable_op_",
)
"""These steer how ONNX Runtime allocates, tunes, caches and launches. inferfuse sees to all that itself."""


def get_all_providers() -> list[str]:
    return [*_GPU, *_OTHERS, CPU]


def get_available_providers() -> list[str]:
    """The GPU's are listed wherever NVIDIA's driver is installed."""
    return [*_GPU, CPU] if _driver.major_version() else [CPU]


def get_device() -> str:
    return "GPU" if _driver.major_version() else "CPU"


@dataclass
class Request:
    options: Options = field(default_factory=Options)
    gpu_memory_limit: int = 0
    stream: int = 0
    followed: dict[str, str] = field(default_factory=dict)
    """The GPU providers' options that are in force, spelt as ONNX Runtime reports them."""
    ignored: list[str] = field(default_factory=list)


def read_providers(providers: Providers | None, provider_options: ProviderOptions | None) -> Request:
    if not providers:
        return Request()
    request = Request({"device": "cpu"})
    listed = _with_options(providers, provider_options)
    names = [name for name, _ in listed]
    settings: dict[str, Any] = {}
    for name, own in listed[: names.index(CPU) if CPU in names else None]:
        if name in _GPU:
            request.options["device"] = "auto"
            settings = {**own, **settings}
        else:
            request.ignored.append(name)
    for key, value in settings.items():
        if value is None or key.startswith(_TUNING_OPTIONS):
            continue
        try:
            number = int({"true": 1, "false": 0}.get(str(value).lower(), value))
        except (TypeError, ValueError):
            number = None
        if _follow(request, key, number):
            request.followed[key] = str(number)
        elif number != 0:
            request.ignored.append(key)
    return request


def _with_options(providers: Providers, options: ProviderOptions | None) -> list[tuple[str, Mapping[str, Any]]]:
    if isinstance(providers, str):
        raise errors.InvalidArgument(f"`providers` is a list, such as [{providers!r}]")
    listed = []
    for position, entry in enumerate(providers):
        parallel = options[position] if options and position < len(options) else {}
        name, own = (entry, parallel) if isinstance(entry, str) else entry
        if name not in get_all_providers():
            known = {each.lower(): each for each in get_all_providers()}
            (nearest,) = difflib.get_close_matches(str(name).lower(), known, n=1, cutoff=0)
            raise errors.InvalidArgument(f"there is no provider '{name}'; did you mean '{known[nearest]}'?")
        listed.append((name, own or {}))
    return listed


def _follow(request: Request, key: str, given: int | None) -> bool:
    """Whether the option has a meaning here."""

    def number() -> int:
        if given is None or given < 0:
            raise errors.InvalidArgument(f"the provider option '{key}' takes a whole number, 0 or more")
        return given

    match key:
        case "device_id":
            request.options["device"] = f"cuda:{given}" if number() else "auto"
        case "gpu_mem_limit":
            # The largest size_t is ONNX Runtime's way to say "no limit".
            request.gpu_memory_limit = number() if number() < 2**63 else 0
        case "user_compute_stream":
            request.stream = number()
        case "trt_max_workspace_size":
            if number():
                request.options["workspace_limit"] = min(number(), 2**63 - 1)
        case "trt_fp16_enable" | "trt_bf16_enable":
            if number():
                request.options["precision"] = "fp16" if key == "trt_fp16_enable" else "bf16"
        case "use_tf32":
            if number():
                request.options.setdefault("precision", "tf32")
        case _:
            return False
    return True
