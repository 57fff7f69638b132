"""The options of a session and of a run."""

import enum
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field

from inferfuse._options import Options
from inferfuse.onnxruntime import errors

_NO_FALLBACK = "session.disable_cpu_ep_fallback"
_TUNING_KEYS = (
    "memory.",
    "optimization.",
    "session.disable_prepacking",
    "session.dynamic_block_base",
    "session.force_spinning_stop",
    "session.inter_op.",
    "session.intra_op.",
    "session.use_device_allocator_for_initializers",
    "session.use_env_allocators",
)
"""Entries that only steer ONNX Runtime's own optimiser, allocators and threads."""


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, eq=False)
class SessionOptions:
    intra_op_num_threads: int = 0
    use_deterministic_compute: bool = False
    # A session warns of these two.
    enable_profiling: bool = False
    optimized_model_filepath: str = ""
    # The rest steer parts of ONNX Runtime that have no counterpart, and change no result.
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_per_session_threads: bool = True

    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _sizes: dict[str, int] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        warn_of_ignored([f"the size of dimensions denoted {denotation}"], stacklevel=2)

    def register_custom_ops_library(self, library: str) -> None:
        """A model that needs one of its operators is refused."""
        warn_of_ignored([f"the custom operators in {library}"], stacklevel=2)

    def add_initializer(self, name: str, value: object) -> None:
        raise errors.NotImplemented(f"inferfuse cannot replace the initializer '{name}'; save it in the model")

    def add_external_initializers(self, names: list[str], values: list[object]) -> None:
        raise errors.NotImplemented("inferfuse reads external data only from files beside the model")


@dataclass(slots=True, eq=False)
class RunOptions:
    terminate: bool = False
    """Refuses the runs that start from now on."""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        warn_of_ignored([key], stacklevel=2)
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


def read_session_options(settings: SessionOptions) -> tuple[Options, list[str]]:
    """What they mean for a model, and the names of those that matter and cannot be followed."""
    options: Options = {"threads": settings.intra_op_num_threads}
    if settings.use_deterministic_compute:
        # Which kernel is fastest, and so the order of a sum, may differ from one process to the next.
        options["tune"] = False
    # ONNX Runtime's own class, which may be passed too, keeps its entries to itself.
    entries = dict(getattr(settings, "_entries", {}))
    if entries.pop(_NO_FALLBACK, "0") == "1":
        options["fallback"] = False
    ignored = [name for name in ("enable_profiling", "optimized_model_filepath") if getattr(settings, name)]
    return options, ignored + [key for key in entries if not key.startswith(_TUNING_KEYS)]


def warn_of_ignored(names: Iterable[str], stacklevel: int) -> None:
    if listed := ", ".join(names):
        warnings.warn(f"inferfuse ignores {listed}", RuntimeWarning, stacklevel=stacklevel + 1)


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise errors.Fail(f"there is no entry '{key}'")
    return entries[key]
