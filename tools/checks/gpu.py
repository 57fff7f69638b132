"""Checks everything that needs a GPU. A missing GPU, a skipped test or a step that selects nothing is a failure.

steps:
  cases        the case folders through infer-cli, in fp32 and fp16
  others       every GPU test that no other step takes
  python       the Python package's tests, but for Ray's
  sizes        the kernels that take their sizes as arguments
  kernels      each kernel family's cases against the reference
  products     seeded layers for each main loop, precision and split
  graphs       seeded random graphs against the reference
  alone        the tests of time and memory, once the GPU is otherwise idle
  soak         eight threads with changing shapes and models, also alone
  conformance  the folder that INFERFUSE_CASES names; only on request

For a longer run, raise these in the environment: {sizes}.
"""

import argparse
import ctypes
import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from jobs import ROOT, Job, report, run_all

# Steps with long jobs come first, so that the cores finish together.
STEPS = ["cases", "others", "python", "sizes", "kernels", "products", "graphs", "alone", "soak"]
ALONE = ("alone", "soak")
SIZES = {
    "INFERFUSE_TEST_CANDIDATES": "2",
    "INFERFUSE_TEST_PROBLEMS": "3",
    "INFERFUSE_TEST_GRAPHS": "18",
    "INFERFUSE_TEST_BLOCKS": "3",
    "INFERFUSE_RANDOM_GRAPHS": "12",
    "INFERFUSE_SOAK_SECONDS": "20",
}
# The suites after the first two patterns take a GPU if there is one.
GPU_TEST = (
    r"OnGpu|OnTheGpu$|^(Overflow|Sites/|In16Bits/|HiddenKeys|OptionalInputs|RandomNumbers|Transformers"
    r"|IntegerModels|QuantisedPlans|NarrowModels|Loops\.GiveWhat)"
)
# An emulated GPU has no meaningful times, and runs none of NVIDIA's libraries, PyTorch or CuPy.
NOT_EMULATED_STEPS = ["python", "alone"]
NOT_EMULATED_TESTS = ["Libraries", "Cublas", "Compile", "SetOfKernels"]
COMPUTE_CAPABILITY_MAJOR = 75  # CUDA's number for that attribute
KERNELS_TEST = "OnGpu.KernelsMatchTheReference"
# A test belongs to the first row that matches it. Its step deals it out to that many processes: NVRTC compiles one
# kernel at a time within a process. A test that heeds INFERFUSE_SHARD runs in all of them, each on its share.
GROUPS = [
    # step, tests, processes, sharded
    ("alone", r"FlatMemory|Microseconds|ItsTimeAgrees|RunningOutOfMemory", 1, False),
    ("conformance", r"^CaseFolders\.", 16, True),
    ("kernels", f"^{KERNELS_TEST}$", 16, True),
    ("graphs", r"^OnGpu\.RandomGraphs|^RandomModels\.|^ReusedPlans\.", 4, True),
    ("products", r"/Differential\.", 15, False),
    ("sizes", r"/GivenSizesOnGpu\.", 6, False),
    ("others", r"^LayerOnGpu\.RandomLayers", 4, True),
    ("others", r"Libraries", 5, False),
    ("others", r"^(CarryOnGpu|Loops)\.", 2, False),
    ("others", r"", 16, False),
]


def gtest_job(step: str, name: str, program: str, tests: list[str], environment: dict[str, str]) -> Job:
    command = [program, f"--gtest_filter={':'.join(tests)}", "--gtest_color=no"]
    return Job(step, name, command, [rf"\[  PASSED  \] {len(tests)} test"], r"\[  SKIPPED \]", environment)


def gpu_tests(program: str) -> list[str]:
    names, suite = [], ""
    for line in subprocess.check_output([program, "--gtest_list_tests"], text=True, cwd=ROOT).splitlines():
        if line.startswith("  "):
            names.append(suite + line.split()[0])
        elif line:
            suite = line.split()[0]
    return [name for name in names if re.search(GPU_TEST, name)]


def gtest_jobs(program: str, left_out: list[str]) -> list[Job]:
    jobs = []
    rest = [test for test in gpu_tests(program) if not any(word in test for word in left_out)]
    for step, pattern, processes, sharded in GROUPS:
        tests = [test for test in rest if re.search(pattern, test)]
        rest = [test for test in rest if test not in tests]
        for index in range(processes):
            if share := tests if sharded else tests[index::processes]:
                shard = f"{index}/{processes}" if sharded else "0/1"
                name = share[0] + (f" {shard}" if sharded else f" and {len(share) - 1} more" if share[1:] else "")
                jobs.append(gtest_job(step, name, program, share, {"INFERFUSE_SHARD": shard}))
    return jobs


def case_jobs(folders: list[Path], left_out: list[str]) -> list[Job]:
    """A large model gets jobs of its own, and the small ones share a few."""
    if empty := [folder for folder in folders if not any(folder.rglob("model.onnx"))]:
        sys.exit(f"error: {empty[0]} holds no case")
    sizes = {model.parent: model.stat().st_size for folder in folders for model in folder.rglob("model.onnx")}
    cases = [case for case in sorted(sizes) if not any(word in case.name for word in left_out)]
    small = [case for case in cases if sizes[case] < 100_000]
    shares = [[case] for case in cases if case not in small] + [small[i::4] for i in range(min(4, len(small)))]
    check = [sys.executable, "tools/checks/cases.py", "--cli=infer-cli", "--device=cuda", "--no-tune", "--jobs=1"]
    return [
        Job(
            "cases",
            share[0].name + (f" and {len(share) - 1} more" if share[1:] else "") + f" in {precision}",
            [*check, f"--precision={precision}", *(str(case.resolve()) for case in share)],
            [r"cases: [1-9]\d* passed"],
        )
        for share in shares
        for precision in ("fp32", "fp16")
    ]


def python_jobs(left_out: list[str]) -> list[Job]:
    pytest = [sys.executable, "-m", "pytest", "--quiet", "-rs", "--tb=short", "--color=no", "-p", "no:cacheprovider"]
    # The reference models are not everywhere, and a skipped test would fail the step.
    pytest += ["-k", " and ".join(f"not {word}" for word in [*left_out, "reference_models"])]
    files = sorted((ROOT / "tests/python").glob("test_*.py"))
    # These never use a GPU.
    on_host = ("test_applications.py", "test_nvrtc.py", "test_process.py", "test_ray.py")
    files = [file for file in files if file.name not in on_host and not any(word in file.stem for word in left_out)]
    return [Job("python", file.name, [*pytest, str(file)], [r"\d+ passed"], r"\d+ skipped") for file in files]


def sanitizer_jobs(families: list[str]) -> list[Job]:
    """Each of a family's smallest cases in a process of its own, with one candidate."""
    cases = os.environ.get("INFERFUSE_TEST_CASES", "2")
    verdicts = {"racecheck": "RACECHECK SUMMARY: 0 hazards", "memcheck": "ERROR SUMMARY: 0 errors"}
    jobs = []
    for tool, verdict in verdicts.items():
        sanitizer = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", "--print-limit=5"]
        for family in families:
            for index in range(int(cases)):
                environment = {
                    "INFERFUSE_TEST_FAMILIES": family,
                    "INFERFUSE_TEST_CASES": cases,
                    "INFERFUSE_TEST_CANDIDATES": os.environ.get("INFERFUSE_TEST_CANDIDATES", "1"),
                    "INFERFUSE_SHARD": f"{index}/{cases}",
                }
                job = gtest_job(tool, f"{family} {index}/{cases}", "test-kernels", [KERNELS_TEST], environment)
                jobs.append(replace(job, command=sanitizer + job.command, required=[*job.required, verdict]))
    return jobs


def step_jobs(arguments: argparse.Namespace) -> list[Job]:
    steps = arguments.steps or (["kernels"] if arguments.families else STEPS)
    if arguments.emulate:
        steps = arguments.steps or [step for step in steps if step not in NOT_EMULATED_STEPS]
        arguments.leave_out += NOT_EMULATED_TESTS
    shared = [folder for name in ("models", "traps") if (folder := ROOT.parent / "shared" / name).is_dir()]
    folders = arguments.folders or shared
    if not folders and not arguments.steps and "cases" in steps:
        print("No case folders were given, and there is no ../shared: leaving out the step `cases`")
        steps = [step for step in steps if step != "cases"]
    for variable, size in SIZES.items():
        os.environ.setdefault(variable, size)
    if arguments.families:
        os.environ["INFERFUSE_TEST_FAMILIES"] = ",".join(arguments.families)

    jobs = case_jobs(folders, arguments.leave_out) + python_jobs(arguments.leave_out)
    for program in filter(shutil.which, ["test-runtime", "test-kernels"]):
        jobs += gtest_jobs(program, arguments.leave_out)
    if "Libraries" not in arguments.leave_out:
        tuning = "LibrariesOnGpu.AreTunedWhileAnotherThreadSynchronises"
        jobs.append(gtest_job("others", tuning, "test-threads", [tuning], {}))
    jobs.append(gtest_job("soak", "Soak.OnTheGpu", "test-threads", ["Soak.OnTheGpu"], {}))
    require("test-kernels")
    if {"soak", "others"} & set(steps):
        require("test-threads")
    if set(steps) & {"others", "graphs", "alone", "conformance"}:
        require("test-runtime")
    if "cases" in steps:
        require("infer-cli")
    if empty := [step for step in steps if all(job.step != step for job in jobs)]:
        sys.exit(f"error: nothing is selected by the step {empty[0]}")
    return [job for step in steps for job in jobs if job.step == step]


def require(program: str) -> None:
    if not shutil.which(program):
        sys.exit(f"error: {program} is not on PATH")


def require_gpu() -> int:
    """Returns the first GPU's major compute capability."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        sys.exit(f"error: no GPU: {error}")
    if status := driver.cuInit(0):
        sys.exit(f"error: no GPU: cuInit gave status {status}")
    major = ctypes.c_int()
    driver.cuDeviceGetAttribute(ctypes.byref(major), COMPUTE_CAPABILITY_MAJOR, 0)
    return major.value


def absent_kernels(major: int) -> list[str]:
    """Words in the names of tests whose kernels such a GPU lacks."""
    return ([] if major == 9 else ["tensor_core"]) + ([] if major > 7 else ["mma_fp32", "mma_tf32", "mma_bf16"])


def parse_arguments() -> argparse.Namespace:
    def words(text: str) -> list[str]:
        return text.split(",")

    description = __doc__.format(sizes=", ".join(f"\n  {variable}={size}" for variable, size in SIZES.items()))
    parser = argparse.ArgumentParser(
        "gpu.sh", description=description, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    add = parser.add_argument
    add("folders", nargs="*", type=Path, metavar="FOLDER", help="case folders; by default ../shared/{models,traps}")
    add("--steps", type=words, metavar="A,B", help="only these steps")
    add("--families", type=words, metavar="A,B", help="the step `kernels`, with only these families")
    add("--sanitize", type=words, metavar="A,B", help="in place of the steps, memcheck and racecheck on these families")
    add("--leave-out", type=words, default=[], metavar="A,B", help="the tests and cases with such a word in their name")
    add("--emulate", type=int, metavar="SM", help="on an emulated GPU of that architecture, 75, 80 or 90")
    add("--as-turing", action="store_true", help="on a later GPU, with the kernels and the instructions of a T4")
    add("--prebuilt", action="store_true", help="build and install nothing")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes at once; by default one a core")
    add("--timeout", type=float, metavar="SECONDS", default=150, help="for one process; by default 150")
    add("--limit", type=float, metavar="SECONDS", default=float("inf"), help="for the whole run")
    add("--log", type=Path, metavar="FILE", help="gets every process's whole output")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    start = time.monotonic()
    if arguments.sanitize:
        require("compute-sanitizer")
        require("test-kernels")
    major = require_gpu()
    if arguments.as_turing:
        # The driver compiles Turing's PTX for the GPU at hand.
        os.environ |= {"INFERFUSE_TEST_AS_TURING": "1", "INFERFUSE_PTX": "1"}
        major = 7
    arguments.leave_out += absent_kernels(major)
    jobs = sanitizer_jobs(arguments.sanitize) if arguments.sanitize else step_jobs(arguments)
    deadline = start + arguments.limit
    outcomes = run_all([job for job in jobs if job.step not in ALONE], arguments.jobs, arguments.timeout, deadline)
    outcomes += run_all([job for job in jobs if job.step == "alone"], 1, arguments.timeout, deadline)
    soak_timeout = arguments.timeout + float(os.environ.get("INFERFUSE_SOAK_SECONDS", "0"))
    outcomes += run_all([job for job in jobs if job.step == "soak"], 1, soak_timeout, deadline)
    passed = report(outcomes, arguments.log)
    print(f"\n{'PASSED' if passed else 'FAILED'} in {time.monotonic() - start:.0f} s")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
