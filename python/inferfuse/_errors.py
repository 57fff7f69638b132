class Error(RuntimeError):
    """The base of inferfuse's errors. Raised itself when something goes wrong while running."""


class InvalidError(Error, ValueError):
    """A bad argument or a bad file."""


class UnsupportedError(Error):
    """A valid model uses something that inferfuse lacks."""


class DeviceLostError(Error):
    """This process cannot use the GPU any more, with any model. Only a new process can."""
