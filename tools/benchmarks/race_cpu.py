#!/usr/bin/env python3
"""Times infer-cli beside ONNX Runtime on the CPU, and compares their peak memory. Needs numpy and onnxruntime.

    race_cpu.py --cli build/infer-cli [--threads N] [--at-least RATIO] CASE...

A CASE is a folder with model.onnx, in/INPUT.npy and expected/OUTPUT.npy, as zoo.py writes. infer-cli's answers are
checked first. Then the two take turns with the same threads, each in a process of its own. A time is the best of the
rounds' medians. Memory is the peak resident size; ONNX Runtime's leaves out that of Python and NumPy.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple, TypeVar

WARM_UP = 3
TOLERANCE, FLOAT16_TOLERANCE = 2e-4, 2e-2
T = TypeVar("T")


class Figures(NamedTuple):
    milliseconds: float
    megabytes: float


def in_fresh_process(function: Callable[..., T], *arguments: object) -> T:
    """A child's peak memory starts at its parent's size, so this process imports nothing large."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def own_megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 / 1e6 for line in lines if line.startswith(field))


def command_for(cli: str, verb: str, case: Path, threads: int) -> list[str]:
    options = ["--input-dir", str(case / "in"), "--device", "cpu", "--threads", str(threads)]
    return [cli, verb, str(case / "model.onnx"), *options]


def wrong_outputs(cli: str, case: Path, threads: int) -> list[str]:
    """An error is relative to the output's largest value. A file `tolerance` in the case raises the limit."""
    import numpy as np

    files = sorted((case / "expected").glob("*.npy"))
    wrong = [] if files else ["no expected outputs"]
    own_limit = float((case / "tolerance").read_text()) if (case / "tolerance").exists() else 0
    with tempfile.TemporaryDirectory() as out:
        command = [*command_for(cli, "run", case, threads), "--output-dir", out]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        for file in files:
            actual, expected = np.load(Path(out) / file.name), np.load(file)
            limit = max(own_limit, FLOAT16_TOLERANCE if expected.dtype == np.float16 else TOLERANCE)
            expected = expected.astype(np.float64)
            if actual.shape != expected.shape or not np.abs(actual - expected).max() <= limit * np.abs(expected).max():
                wrong.append(file.stem)
    return wrong


def measure_peer(case: Path, threads: int, iterations: int) -> tuple[Figures, str]:
    import numpy as np

    python = own_megabytes("VmRSS")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(case / "model.onnx", options, providers=["CPUExecutionProvider"])
    names = [value.name for value in session.get_inputs()]
    inputs = {name: np.load(case / "in" / (re.sub(r"[^A-Za-z0-9._-]", "_", name) + ".npy")) for name in names}
    times = []
    for _ in range(WARM_UP + iterations):
        start = time.perf_counter()
        session.run(None, inputs)
        times.append(1e3 * (time.perf_counter() - start))
    return Figures(statistics.median(times[WARM_UP:]), own_megabytes("VmHWM") - python), onnxruntime.__version__


def measure_product(cli: str, case: Path, threads: int, iterations: int) -> Figures:
    command = [*command_for(cli, "bench", case, threads), "--iterations", str(iterations), "--json"]
    with tempfile.TemporaryFile() as report:
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=report).pid, 0)
        if status:
            sys.exit(f"{' '.join(command)} failed")
        report.seek(0)
        return Figures(json.load(report)["latency_ms"]["median"], usage.ru_maxrss * 1024 / 1e6)


def summarise(rounds: list[Figures]) -> Figures:
    return Figures(min(each.milliseconds for each in rounds), max(each.megabytes for each in rounds))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", type=Path, metavar="CASE")
    parser.add_argument("--cli", required=True)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N")
    parser.add_argument("--iterations", type=int, default=15, metavar="N")
    parser.add_argument("--at-least", type=float, default=0, metavar="RATIO", help="fail under this geometric mean")
    args = parser.parse_args()

    print(f"{'':24}{'infer-cli':>21}{'ONNX Runtime':>21}{'speed-up':>10}")
    ratios = []
    for case in args.cases:
        if wrong := in_fresh_process(wrong_outputs, args.cli, case, args.threads):
            sys.exit(f"{case} is wrong: {', '.join(wrong)}")
        peer_rounds, product_rounds = [], []
        for _ in range(args.rounds):
            figures, version = in_fresh_process(measure_peer, case, args.threads, args.iterations)
            peer_rounds.append(figures)
            product_rounds.append(measure_product(args.cli, case, args.threads, args.iterations))
        product, peer = summarise(product_rounds), summarise(peer_rounds)
        ratios.append(peer.milliseconds / product.milliseconds)
        columns = "".join(f"{each.milliseconds:10.2f} ms{each.megabytes:5.0f} MB" for each in (product, peer))
        print(f"{case.name:24}{columns}{ratios[-1]:9.2f}x", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"speed-up over ONNX Runtime {version}: geometric mean {mean:.2f}x, worst {min(ratios):.2f}x")
    return int(mean < args.at_least)


if __name__ == "__main__":
    sys.exit(main())
