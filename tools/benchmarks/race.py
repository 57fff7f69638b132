#!/usr/bin/env python3
"""Times infer-cli beside PyTorch on one GPU, checks everyone's answers, and prints a Markdown table.

    race.py --cli build/infer-cli resnet50:1 bert_base:32:tf32 ...

A case is MODEL:BATCH[:PRECISION]; zoo.py says which models there are. The precision is fp16 (the default), tf32, fp32,
or int8 for a quantised model, which has no peers.
Everyone gets the model's own inputs (float32 NCHW, int64 ids) already on the GPU, and returns float32.
A figure is the median device time of one inference. Every peer replays a CUDA graph:
  cudnn         TorchScript, frozen: batch norm folded, cuDNN's fused conv+bias+add+relu, tuned by cuDNN
  eager         PyTorch as it is, for the models of workloads.py, some of which TorchScript cannot trace
  inductor      torch.compile with frozen weights
  inductor-max  the same with max-autotune (minutes per case)
Peers compile side by side (13 cases take 4 minutes); each is timed with the GPU to itself.
"Host to host" includes the copies of inputs and outputs. "First run" is a whole process with an empty kernel cache.
An answer is wrong if its error is over its precision's limit and over 1.5 times the most accurate peer's.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, MutableMapping
from multiprocessing.synchronize import Barrier, Lock
from pathlib import Path
from typing import Any

import numpy as np
import torch
import zoo
from workloads import WORKLOADS

# In a quantised model, a last-bit difference flips a rounding, and each flip causes more in the next layer.
MAX_ERROR = {"fp32": 2e-5, "tf32": 3e-3, "fp16": 3e-3, "int8": 5e-2}
# What an H100 or H200 reaches in operations per second; float32 takes three tf32 products.
PEAK_OPERATIONS = {"fp32": 395e12 / 3, "tf32": 395e12, "fp16": 790e12, "int8": 1580e12}
COMPILE_SECONDS = {"inductor": 300, "inductor-max": 900}
Result = dict[str, float]
Results = MutableMapping[tuple[str, str], Result]


def precision_of(case: str) -> str:
    return [*case.split(":"), "fp16"][2]


class AtPrecision(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, precision: str) -> None:
        super().__init__()
        self.dtype = torch.half if precision == "fp16" else torch.float
        # Only cuDNN's tensor-core kernels prefer their channels last.
        self.layouts = {} if precision == "fp32" else {4: torch.channels_last, 5: torch.channels_last_3d}
        self.model = model
        for tensor in (*model.parameters(), *model.buffers()):
            tensor.data = self.convert(tensor.data)

    def convert(self, x: torch.Tensor) -> torch.Tensor:
        layout = self.layouts.get(x.dim(), torch.preserve_format)
        return x.to(self.dtype, memory_format=layout) if x.is_floating_point() else x

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(*[self.convert(x) for x in inputs]).float()


def relative_error(actual: np.ndarray, folder: Path) -> float:
    expected = np.load(folder / "expected/output.npy").astype(np.float64)
    return float(np.linalg.norm(actual.reshape(expected.shape) - expected) / np.linalg.norm(expected))


def time_graph(run: Callable[[], torch.Tensor]) -> tuple[float, np.ndarray]:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        for _ in range(3):
            run()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        output = run()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(251)]
    events[0].record()
    for event in events[1:]:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    times = [start.elapsed_time(end) for start, end in itertools.pairwise(events[50:])]
    return statistics.median(times), output.cpu().numpy()


@torch.no_grad()
def run_peer(root: Path, case: str, peer: str, gpu: Lock, phase: Barrier, results: Results) -> None:
    """Tunes cuDNN alone, compiles beside the others, then times alone. A failure still meets each barrier."""
    name, batch = case.split(":")[:2]
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision_of(case) != "fp32"
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.benchmark_limit = 10 if name in WORKLOADS else 0
    state: dict[str, Any] = {}

    def tune() -> None:
        inputs = [x.cuda() for x in zoo.sample_inputs(name, int(batch)).values()]
        model: Any = AtPrecision(zoo.build(name), precision_of(case)).cuda().eval()
        if peer == "cudnn":
            model = torch.jit.optimize_for_inference(torch.jit.trace(model, inputs, check_trace=False))
        with gpu:
            model(*inputs)
            torch.cuda.synchronize()
        state.update(model=model, inputs=inputs)

    def compile_model() -> None:
        # One slow compilation would hold up all the others.
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.alarm(COMPILE_SECONDS.get(peer, 0))
        if peer.startswith("inductor"):
            options = {"freezing": True, "max_autotune": peer == "inductor-max", "compile_threads": 4}
            state["model"] = torch.compile(state["model"], options=options)
        for _ in range(3):
            state["model"](*state["inputs"])
        torch.cuda.synchronize()

    def measure() -> None:
        with gpu:
            ms, output = time_graph(lambda: state["model"](*state["inputs"]))
        results[case, peer] = {"ms": ms, "error": relative_error(output, zoo.case_folder(root, case))}

    failed = False
    for step in (tune, compile_model, measure):
        try:
            if not failed:
                step()
        except (Exception, KeyboardInterrupt):
            failed = True
            print(f"{peer} failed on {case}: {traceback.format_exc(limit=-2)[-600:]}", file=sys.stderr)
        signal.alarm(0)
        phase.wait()


def run_peers(root: Path, cases: list[str], peers: list[str]) -> Results:
    context = multiprocessing.get_context("spawn")
    jobs = [(case, peer) for case in cases for peer in peers if precision_of(case) != "int8"]
    if not jobs:
        return {}
    with context.Manager() as manager:
        gpu, phase, results = context.Lock(), context.Barrier(len(jobs)), manager.dict()
        workers = [context.Process(target=run_peer, args=(root, *job, gpu, phase, results)) for job in jobs]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        return dict(results)


def run_product(cli: str, folder: Path, precision: str) -> Result:
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryDirectory() as cache:

        def infer(command: str, *flags: str) -> bytes:
            model = [str(folder / "model.onnx"), "--input-dir", str(folder / "in"), "--device", "cuda", "--no-fallback"]
            narrowing = ["--precision", precision] if precision != "int8" else []
            environment = os.environ | {"INFERFUSE_CACHE_DIR": cache}
            return subprocess.check_output([cli, command, *model, *narrowing, *flags], env=environment)

        start = time.monotonic()
        kernels = json.loads(infer("inspect", "--json", "--output-dir", out))["kernels"]
        first_run = time.monotonic() - start
        error = relative_error(np.load(Path(out) / "output.npy"), folder)
        bench = json.loads(infer("bench", "--json"))
    peak_bytes = 4.3e12 if "H200" in torch.cuda.get_device_name() else 3e12
    roofline = sum(max(k["operations"] / PEAK_OPERATIONS[precision], k["bytes"] / peak_bytes) for k in kernels)
    return {
        "ms": bench["latency_ms"]["median"],
        "error": error,
        "launches": len(kernels),
        "roofline_ms": roofline * 1000,
        "host_to_host_ms": bench["end_to_end_ms"]["median"],
        "first_run_s": first_run,
    }


def is_right(case: str, product: Result, peers: list[Result | None]) -> bool:
    best_peer = min((peer["error"] for peer in peers if peer), default=0)
    return product["error"] <= max(MAX_ERROR[precision_of(case)], 1.5 * best_peer)


def table_row(case: str, product: Result, peers: list[Result | None]) -> str:
    speed_up = f"{min(peer['ms'] for peer in peers if peer) / product['ms']:.2f}" if peers and all(peers) else ""
    cells = [case, *(f"{r['ms']:.3f} ({r['error']:.1e})" if r else "" for r in (product, *peers))]
    cells += [speed_up if is_right(case, product, peers) else "WRONG"]
    cells += [f"{product['launches']}", f"{product['roofline_ms'] / product['ms']:.0%}"]
    cells += [f"{product['host_to_host_ms']:.3f}", f"{product['first_run_s']:.0f} s"]
    return f"| {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", metavar="MODEL:BATCH[:PRECISION]")
    parser.add_argument("--cli", required=True, help="the infer-cli to race")
    parser.add_argument("--peers", default="cudnn,inductor", help="comma-separated; empty for none")
    parser.add_argument("--zoo", type=Path, default=Path(tempfile.gettempdir()) / "zoo", help="where models are kept")
    args = parser.parse_args()
    peers = [peer for peer in args.peers.split(",") if peer]

    zoo.export_all(args.zoo, args.cases)
    products: dict[str, Result] = {}
    for case in args.cases:
        try:
            products[case] = run_product(args.cli, zoo.case_folder(args.zoo, case), precision_of(case))
            print(f"{case}: {products[case]}", file=sys.stderr)
        except subprocess.CalledProcessError as failure:
            print(f"infer-cli failed on {case} with status {failure.returncode}", file=sys.stderr)
    results = run_peers(args.zoo, list(products), peers)

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}: ms (relative error)\n")
    headings = ["Case", "inferfuse", *peers, "Speed-up", "Launches", "Of roofline", "Host to host", "First run"]
    print(f"| {' | '.join(headings)} |\n|{' --- |' * len(headings)}")
    failed = len(products) < len(args.cases)
    for case, product in products.items():
        rivals = [results.get((case, peer)) for peer in peers]
        print(table_row(case, product, rivals))
        failed |= not is_right(case, product, rivals) or (precision_of(case) != "int8" and not all(rivals))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
