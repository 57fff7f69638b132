"""What holds for every session of the process."""

import logging

from inferfuse._options import Options

defaults: Options = {}
"""Options for the sessions to come. A session's own keywords win over them, and they win over its providers."""


def get_version_string() -> str:
    """The release of ONNX Runtime whose interface this follows."""
    return "1.32.0"


def set_seed(seed: int) -> None:
    defaults["seed"] = seed % 2**64


def set_default_logger_severity(severity: int) -> None:
    """From 0, which logs everything, to 4."""
    logging.getLogger("inferfuse").setLevel(logging.DEBUG + 10 * severity)


def set_default_logger_verbosity(level: int) -> None:
    """The log has no levels below its debug messages."""


def disable_telemetry_events() -> None:
    """There is no telemetry."""


def enable_telemetry_events() -> None:
    """There is no telemetry."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """A session loads NVIDIA's libraries when it needs them."""
