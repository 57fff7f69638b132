"""Runs commands side by side, goes on after a failure, and reports each step's time with the failures' text last."""

import os
import re
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# GoogleTest's lines about all that went well.
ROUTINE = re.compile(r"^(\[ RUN +\] .*\n\[ +OK \].*|\[[-=]{10}\].*|Running main\(\).*|Note: .*|)\n", re.MULTILINE)
REPORT_CHARACTERS = 9000


@dataclass
class Job:
    step: str
    name: str
    command: list[str]
    # Patterns that the output must have and must lack, since a skip or an empty selection also exits with 0.
    required: list[str]
    forbidden: str = r"(?!)"
    environment: dict[str, str] = field(default_factory=dict)


@dataclass
class Outcome:
    job: Job
    start: float
    end: float
    output: str
    fault: str


def run(job: Job, timeout: float) -> Outcome:
    start = time.monotonic()
    if timeout <= 0:
        return Outcome(job, start, start, "", "no time was left")
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            job.command, cwd=ROOT, env=os.environ | job.environment, stdout=log, stderr=log, process_group=0
        )
        try:
            fault = f"exit status {status}" if (status := process.wait(timeout)) else ""
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            fault = f"stopped after {timeout:.0f} s"
        log.seek(0)
        output = log.read()
    if not fault and re.search(job.forbidden, output):
        fault = "a test was skipped"
    if not fault:
        fault = next((f"its output lacks /{text}/" for text in job.required if not re.search(text, output)), "")
    return Outcome(job, start, time.monotonic(), output, fault)


def run_all(jobs: list[Job], workers: int, timeout: float, deadline: float) -> list[Outcome]:
    def work(job: Job) -> Outcome:
        outcome = run(job, min(timeout, deadline - time.monotonic()))
        if outcome.fault:
            print(f"{job.step}, {job.name}: {outcome.fault}", flush=True)
        return outcome

    pool = ThreadPoolExecutor(workers)
    try:
        return list(pool.map(work, jobs))
    finally:
        pool.shutdown(cancel_futures=True)


def excerpt(output: str, length: int) -> str:
    text = ROUTINE.sub("", output).rstrip()
    return text if len(text) <= length else f"{text[: length * 3 // 4]}\n[...]\n{text[-length // 4 :]}"


def report(outcomes: list[Outcome], log: Path | None) -> bool:
    """Returns whether all went well."""
    print(f"\n{'step':12}{'jobs':>5}{'failed':>7}{'seconds':>8}{'summed':>7}  longest job")
    for step in dict.fromkeys(outcome.job.step for outcome in outcomes):
        own = [outcome for outcome in outcomes if outcome.job.step == step]
        span = max(outcome.end for outcome in own) - min(outcome.start for outcome in own)
        seconds = {outcome.job.name: outcome.end - outcome.start for outcome in own}
        longest = max(seconds, key=seconds.__getitem__)
        failed = sum(bool(outcome.fault) for outcome in own)
        print(f"{step:12}{len(own):5}{failed:7}{span:8.0f}{sum(seconds.values()):7.0f}", end="  ")
        print(f"{longest}: {seconds[longest]:.0f} s")

    def heading(outcome: Outcome) -> str:
        job = outcome.job
        return f"\n--- {job.step}, {job.name}: {outcome.fault or 'passed'} ({outcome.end - outcome.start:.0f} s)\n"

    if log:
        log.write_text("".join(heading(outcome) + outcome.output for outcome in outcomes))
    failures = [outcome for outcome in outcomes if outcome.fault]
    for outcome in failures:
        print(heading(outcome) + excerpt(outcome.output, max(REPORT_CHARACTERS // len(failures), 300)))
    return not failures
