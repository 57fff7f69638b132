from dataclasses import dataclass


@dataclass(frozen=True)
class TensorInfo:
    """A declared input or output."""

    name: str
    dtype: str
    """As NumPy spells it."""
    shape: tuple[int | str | None, ...] | None
    """A free dimension is its name, or None. The whole is None if the model declares no rank."""
