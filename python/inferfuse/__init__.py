"""Runs ONNX models as fused kernels, on NVIDIA GPUs and on the CPU."""

from inferfuse import _core
from inferfuse._errors import Error, InvalidError, UnsupportedError
from inferfuse._model import Context, Model, TensorInfo
from inferfuse._options import Options
from inferfuse._session import InferenceSession, NodeArg

__version__ = _core.version()

__all__ = [
    "Context",
    "Error",
    "InferenceSession",
    "InvalidError",
    "Model",
    "NodeArg",
    "Options",
    "TensorInfo",
    "UnsupportedError",
]
