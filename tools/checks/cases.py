"""Runs infer-cli on case folders and compares every output with the expected one. Needs only NumPy.

    cases.py --cli build/infer-cli [--device cuda] [--precision fp16] [--no-fuse] [--no-tune] FOLDER...

A case is a folder with model.onnx, in/INPUT.npy and expected/OUTPUT.npy; a FOLDER is a case or holds cases.
An output's error is its largest difference over its largest expected magnitude. Shapes, types, NaNs and
infinities must match, and so must integers. A file `tolerance` in a case raises that case's limit.
Verdicts: passed, refused (exit status 3 with a message), wrong, crashed (anything else, or no answer in time).
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

TOLERANCE = {"fp32": 2e-4, "tf32": 2e-2, "fp16": 2e-2, "bf16": 1e-1}
FLOAT16_TOLERANCE = 2e-2
STATUS_UNSUPPORTED = 3


def mismatch(actual: NDArray[Any], expected: NDArray[Any], tolerance: float, case_tolerance: float) -> str | None:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    if expected.dtype.kind != "f" and not case_tolerance:
        return None if np.array_equal(actual, expected) else f"differs in {np.sum(actual != expected)} elements"
    limit = max(tolerance, case_tolerance, FLOAT16_TOLERANCE if expected.dtype == np.float16 else 0)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return "lacks an expected NaN or infinity"
    scale = max(np.abs(expected[finite]).max(initial=0), 1e-6)
    error = np.abs(actual[finite] - expected[finite]).max(initial=0) / scale
    return None if error <= limit else f"has error {error:.1e}, over {limit:.0e}"


def run_case(case: Path, args: argparse.Namespace) -> tuple[str, str]:
    with tempfile.TemporaryDirectory() as out:
        command = [args.cli, str(case / "model.onnx"), "--input-dir", str(case / "in"), "--output-dir", out]
        command += ["--target" if args.device.startswith("sm_") else "--device", args.device]
        command += ["--precision", args.precision, *args.switches]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=args.timeout)
        except subprocess.TimeoutExpired:
            return "crashed", f"no answer in {args.timeout} s"
        if done.returncode:
            message = " ".join(done.stderr.split())[-200:]
            refused = done.returncode == STATUS_UNSUPPORTED and message
            return "refused" if refused else "crashed", f"status {done.returncode}: {message}"
        override = case / "tolerance"
        case_tolerance = float(override.read_text()) if override.exists() else 0
        for file in sorted((case / "expected").glob("*.npy")):
            written = Path(out) / file.name
            if not written.exists():
                return "wrong", f"{file.stem} was not written"
            if problem := mismatch(np.load(written), np.load(file), TOLERANCE[args.precision], case_tolerance):
                return "wrong", f"{file.stem} {problem}"
    return "passed", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--cli", required=True)
    parser.add_argument("--device", default="cpu", help="also sm_80 or sm_90, to play that GPU's plan on the host")
    parser.add_argument("--precision", default="fp32", choices=TOLERANCE)
    for switch in ("--no-fuse", "--no-tune", "--no-fallback"):
        parser.add_argument(switch, action="append_const", const=switch, dest="switches", default=[])
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="cases at once; tuning wants 1 per GPU")
    parser.add_argument("--timeout", type=int, default=120, help="seconds for one case")
    parser.add_argument("--may-refuse", type=int, default=0, metavar="N", help="succeed with up to N refusals")
    args = parser.parse_args()

    cases = sorted(model.parent for folder in args.folders for model in folder.rglob("model.onnx"))
    if not cases or not all(any((case / "expected").glob("*.npy")) for case in cases):
        sys.exit("no cases, or a case without expected outputs")
    counts: Counter[str] = Counter()
    with ThreadPoolExecutor(args.jobs) as pool:
        for case, (verdict, detail) in zip(cases, pool.map(lambda case: run_case(case, args), cases), strict=True):
            counts[verdict] += 1
            if verdict != "passed":
                print(f"{verdict:8}{case.name}: {detail}", flush=True)
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in ("passed", "refused", "wrong", "crashed"))
    print(f"{len(cases)} cases: {tally}")
    return int(bool(counts["wrong"] or counts["crashed"] or counts["refused"] > args.may_refuse))


if __name__ == "__main__":
    sys.exit(main())
