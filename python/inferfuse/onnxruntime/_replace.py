import importlib.machinery
import importlib.util
import sys
from collections.abc import Mapping, Sequence
from typing import Unpack

from inferfuse import onnxruntime as interface
from inferfuse._errors import Error
from inferfuse._options import Options, to_core
from inferfuse.onnxruntime import _process, errors


def replace_onnxruntime(**options: Unpack[Options]) -> None:
    """Makes every later `import onnxruntime` in this process give inferfuse's version of that interface.

    `options` are a `Model`'s. They hold for all later sessions, and win over what a library asks for.
    """
    to_core(options)
    present = sys.modules.get("onnxruntime")
    if present is None:
        _install()
    elif getattr(present, "InferenceSession", None) is not interface.InferenceSession:
        raise Error("onnxruntime is imported already; call replace_onnxruntime() before the library that uses it")
    _process.defaults.update(options)


def _install() -> None:
    members = {name: getattr(interface, name) for name in [*interface.__all__, "__all__", "__version__"]}
    # ONNX Runtime's tools, such as onnxruntime.quantization, are plain Python. They still come from its own folder.
    installed = importlib.util.find_spec("onnxruntime")
    folders = (installed.submodule_search_locations if installed else None) or []
    _add_module("onnxruntime", members | {"__file__": interface.__file__}, folders)
    _add_module("onnxruntime.capi", {}, [])
    exceptions = {
        name: kind for name, kind in vars(errors).items() if getattr(kind, "__module__", "") == errors.__name__
    }
    for name in ("_pybind_state", "onnxruntime_pybind11_state", "onnxruntime_inference_collection"):
        _add_module(f"onnxruntime.capi.{name}", members | exceptions | {"__all__": [*interface.__all__, *exceptions]})


def _add_module(name: str, members: Mapping[str, object], folders: Sequence[str] | None = None) -> None:
    spec = importlib.machinery.ModuleSpec(name, None)
    spec.submodule_search_locations = None if folders is None else list(folders)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(module).update(members)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
