"""ONNX Runtime's Python interface, on inferfuse. docs/onnxruntime.md says what each setting does here."""

from inferfuse.onnxruntime._binding import IOBinding
from inferfuse.onnxruntime._process import (
    disable_telemetry_events,
    enable_telemetry_events,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from inferfuse.onnxruntime._providers import get_all_providers, get_available_providers, get_device
from inferfuse.onnxruntime._session import InferenceSession, ModelMetadata, NodeArg
from inferfuse.onnxruntime._settings import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from inferfuse.onnxruntime._value import OrtValue

__version__ = get_version_string()

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]
