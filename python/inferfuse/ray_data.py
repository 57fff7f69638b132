"""Bulk inference as a stage of Ray Data."""

import os
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray
from ray.data import ActorPoolStrategy, Dataset

from inferfuse._batching import Batcher
from inferfuse._errors import InvalidError
from inferfuse._model import Model
from inferfuse._options import Options, to_core

__all__ = ["infer"]


def infer(
    dataset: Dataset,
    model: str | os.PathLike[str],
    *,
    batch_size: int = 64,
    workers: int = 1,
    gpus: float = 0,
    **options: Unpack[Options],
) -> Dataset:
    """Replaces the columns that are named after the model's inputs with its outputs, and keeps the others.

    `model` is an ONNX file or an engine file that lies at the same path on every node. Its first axis is the row. Each
    of the `workers` loads it once and gets `gpus` GPUs, which may be a fraction.
    """
    to_core(options)
    options.setdefault("device", "cuda" if gpus else "cpu")
    threads = options.setdefault("threads", 1)
    return dataset.map_batches(
        _Worker,
        fn_constructor_args=(Path(model).absolute(), options, batch_size),
        batch_size=batch_size,
        batch_format="numpy",
        compute=ActorPoolStrategy(size=workers),
        num_cpus=threads or 1,
        num_gpus=gpus,
    )


class _Worker:
    def __init__(self, path: Path, options: Options, batch_size: int) -> None:
        model = Model(path, **options)
        self._names = [info.name for info in model.inputs]
        self._batcher = Batcher(model, batch_size)
        self._batcher.warm_up(only_full=True)

    def __call__(self, batch: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        for name in self._names:
            if name not in batch:
                raise InvalidError(f"the model needs a column '{name}', and the dataset has {list(batch)}")
        # A column of lists arrives as an array of arrays.
        inputs = {
            name: np.stack(list(batch[name])) if batch[name].dtype == object else batch[name] for name in self._names
        }
        (outputs,) = self._batcher.run([inputs])
        if isinstance(outputs, Exception):
            raise outputs
        return {name: column for name, column in batch.items() if name not in inputs} | dict(outputs)
