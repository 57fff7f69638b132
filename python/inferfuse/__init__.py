"""Runs ONNX models as fused kernels, on NVIDIA GPUs and on the CPU."""

from inferfuse import _core
from inferfuse._analysis import Report, inspect, profile, verify
from inferfuse._context import Context
from inferfuse._errors import DeviceLostError, Error, InvalidError, UnsupportedError
from inferfuse._model import Model
from inferfuse._options import Options
from inferfuse._programs import provider_library
from inferfuse._quantize import QuantizeReport, quantize
from inferfuse._tensor_info import TensorInfo
from inferfuse.onnxruntime import InferenceSession, NodeArg
from inferfuse.onnxruntime._replace import replace_onnxruntime

__version__ = _core.version()

__all__ = [
    "Context",
    "DeviceLostError",
    "Error",
    "InferenceSession",
    "InvalidError",
    "Model",
    "NodeArg",
    "Options",
    "QuantizeReport",
    "Report",
    "TensorInfo",
    "UnsupportedError",
    "inspect",
    "profile",
    "provider_library",
    "quantize",
    "replace_onnxruntime",
    "verify",
]
