"""The command line and the plugin for ONNX Runtime, which lie in the package."""

import os
import signal
import sys
from pathlib import Path

from inferfuse import _core, _nvrtc
from inferfuse._errors import Error

_FOLDER = Path(_core.__file__).parent


def provider_library() -> str:
    """The path to give to ONNX Runtime's `register_execution_provider_library`."""
    library = _FOLDER / "libinferfuse_provider.so"
    if not library.exists():
        raise Error("this build has no execution provider; the wheel that tools/wheel.sh builds holds it")
    _nvrtc.load_from_wheels()
    return str(library)


def run_command_line() -> None:
    """Becomes infer-cli, and shows it where NVIDIA's wheels are."""
    if nvrtc := _nvrtc.find_in_wheels():
        folders = [nvrtc.parent, nvrtc.parents[2] / "cudnn/lib", nvrtc.parents[2] / "cublas/lib"]
        paths = [os.environ.get("LD_LIBRARY_PATH"), *map(str, folders)]
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, paths))
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(_FOLDER / "infer-cli", ["infer-cli", *sys.argv[1:]])
