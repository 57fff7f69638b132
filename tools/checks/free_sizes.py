"""Opens every input dimension of some cases, and checks that a reused plan gives what a fresh one gives.

    free_sizes.py FOLDER...

The folders are those of cases.py. Each case runs on the CPU: as it is, with some dimensions longer, and with other
integers in its small inputs. Each result must be that of the same model with those very dimensions declared, and if one
of the two refuses the inputs, so must the other. It needs the packages inferfuse and onnx.
"""

import logging
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

import inferfuse

Arrays = dict[str, NDArray[Any]]
MOST_ELEMENTS = 20_000


class PlanCounter(logging.Handler):
    plans = 0

    def emit(self, record: logging.LogRecord) -> None:
        self.plans += record.getMessage().startswith("a new plan")


def load(model: onnx.ModelProto, inputs: Arrays, is_open: bool) -> inferfuse.Model:
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    for info in model.graph.input:
        if info.name in inputs:
            dimensions = [{} if is_open else {"dim_value": size} for size in inputs[info.name].shape]
            info.type.tensor_type.shape.CopyFrom(onnx.TensorShapeProto(dim=dimensions))
    return inferfuse.Model(model.SerializeToString(), device="cpu", threads=1, seed=0, memory_limit=1 << 28)


def variants(inputs: Arrays) -> Iterator[Arrays]:
    yield inputs
    sizes = sorted({size for x in inputs.values() for size in x.shape if size > 1})
    for size in sizes[:4]:
        for longer in (size + 1, 2 * size + 3):
            yield {name: np.resize(x, [longer if n == size else n for n in x.shape]) for name, x in inputs.items()}
    for axis in (0, -1):
        yield {name: np.concatenate([x, x], axis) if x.ndim > 1 else x for name, x in inputs.items()}
    for name, x in inputs.items():
        if x.dtype in (np.int32, np.int64) and x.size <= 8:
            for step in (1, -1, 2):
                yield inputs | {name: np.asarray(x + step)}
                yield inputs | {name: np.asarray(x + step * (x == x.max(initial=0))).astype(x.dtype)}


def outcome(model: inferfuse.Model, inputs: Arrays) -> Arrays | str:
    try:
        return model.run(inputs)
    except inferfuse.Error as error:
        return str(error)


def agree(a: Arrays | str, b: Arrays | str) -> bool:
    if isinstance(a, str) or isinstance(b, str):
        return isinstance(a, str) and isinstance(b, str)
    for name, x in a.items():
        if (x.shape, x.dtype) != (b[name].shape, b[name].dtype):
            return False
        share = {"f": 1e-2 if x.dtype == np.float16 else 1e-4}.get(x.dtype.kind, 0)
        limit = share * np.abs(x[np.isfinite(x)]).max(initial=0) if share else 0
        if not (np.allclose(x, b[name], 0, limit, equal_nan=True) if share else np.array_equal(x, b[name])):
            return False
    return True


def check(case: Path, counter: PlanCounter) -> Iterator[str]:
    """Gives a verdict for each run."""
    model = onnx.load(case / "model.onnx")
    files = {info.name: case / "in" / f"{info.name}.npy" for info in model.graph.input}
    inputs = {name: np.load(file) for name, file in files.items() if file.exists()}
    is_random = any(node.op_type.startswith(("Random", "Bern", "Multinom", "Dropout")) for node in model.graph.node)
    # A function's expansion repeats what the other cases check, slowly.
    if is_random or "_expanded" in case.name or sum(x.size for x in inputs.values()) > MOST_ELEMENTS:
        return
    try:
        reused = load(model, inputs, True)
    except inferfuse.Error:
        return
    for variant in variants(inputs):
        expected = outcome(load(model, variant, False), variant)
        plans = counter.plans
        actual = outcome(reused, variant)
        if agree(expected, actual):
            yield "refused" if isinstance(actual, str) else "reused" if counter.plans == plans else "planned"
        else:
            reasons = [each for each in (expected, actual) if isinstance(each, str)]
            print(case, [x.shape for x in variant.values()], *reasons, flush=True)
            yield "wrong"


def main() -> int:
    counter = PlanCounter()
    logger = logging.getLogger("inferfuse")
    logger.addHandler(counter)
    logger.setLevel(logging.DEBUG)
    cases = sorted(file.parent for folder in sys.argv[1:] for file in Path(folder).rglob("model.onnx"))
    verdicts = Counter(verdict for case in cases for verdict in check(case, counter))
    print(f"{len(cases)} cases:", ", ".join(f"{count} runs {verdict}" for verdict, count in verdicts.most_common()))
    return 1 if verdicts["wrong"] or not verdicts["reused"] else 0


if __name__ == "__main__":
    sys.exit(main())
