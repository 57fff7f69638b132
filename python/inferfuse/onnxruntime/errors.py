"""ONNX Runtime's exceptions. Each is one of inferfuse's own too."""

# ruff: noqa: N818

from inferfuse._errors import Error, InvalidError, UnsupportedError


class Fail(Error):
    """Something went wrong while running."""


class InvalidArgument(InvalidError):
    """A bad input, output or option."""


class NoSuchFile(InvalidError):
    """The model's file does not exist."""


class InvalidProtobuf(InvalidError):
    """The file is no ONNX model."""


class InvalidGraph(InvalidError):
    """The model breaks ONNX's rules."""


class NotImplemented(UnsupportedError):
    """A valid model or call needs something that inferfuse lacks."""


class RuntimeException(Error):
    """Never raised. Like those below, it exists so that a program can name it."""


class EngineError(Error):
    """Never raised."""


class EPFail(Error):
    """Never raised."""


class NoModel(Error):
    """Never raised."""


class ModelLoaded(Error):
    """Never raised."""


class NotFound(Error):
    """Never raised."""
