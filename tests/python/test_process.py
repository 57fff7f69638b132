"""What the process around a model may do: fork, get signals, log and exit."""

import subprocess
import sys
import textwrap
from pathlib import Path

import onnx
import pytest
from support import DIGITS, images

import inferfuse

PRELUDE = """
import logging, os, signal, threading, time
import numpy as np
from support import DIGITS, images, model_from
import inferfuse

def chain(length, **options):
    nodes = " ".join(f"h{i + 1} = MatMul(h{i}, h0)" for i in range(length))
    text = f"g (float[N,N] h0) => (float[N,N] h{length}) {{ {nodes} }}"
    return inferfuse.Model(model_from(text), device="cpu", **options)

def identity(size):
    return {"h0": np.eye(size, dtype=np.float32)}
"""


def output_of(program: str) -> str:
    command = [sys.executable, "-W", "ignore", "-c", PRELUDE + textwrap.dedent(program)]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


@pytest.mark.parametrize(
    "work",
    [
        "model.run(identity(64))",
        "model.run(identity(64), out={'h9': np.empty((64, 64), np.float32)})",
        "inferfuse.Model(DIGITS, device='cpu').run({'image': images(0)})",
    ],
)
def test_exits_beside_daemon_threads(work: str) -> None:
    program = f"""
        model, started = chain(9), threading.Semaphore(0)
        def serve():
            while True:
                {work}
                started.release()
        for _ in range(3):
            threading.Thread(target=serve, daemon=True).start()
        for _ in range(6):
            started.acquire()
        print("the end")
    """
    assert output_of(program) == "the end"


def test_a_signal_ends_a_run_and_the_model_lives() -> None:
    # The handler runs only between kernels or after the run. In the second case the context would be free.
    program = """
        context = inferfuse.Context(chain(300, threads=1))
        def handler(*_):
            try:
                context.wait()
            except inferfuse.InvalidError as error:
                print(error)
                raise KeyboardInterrupt
            signal.setitimer(signal.ITIMER_REAL, 0.01)
        inputs = identity(1024)
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        try:
            context.run(inputs)
        except KeyboardInterrupt:
            print(context.run(identity(2))["h300"].tolist())
    """
    assert output_of(program).splitlines() == [
        "a signal handler cannot use the context that it interrupts",
        "[[1.0, 0.0], [0.0, 1.0]]",
    ]


def test_forks_while_another_thread_plans() -> None:
    program = """
        model = inferfuse.Model(DIGITS, device="cpu")
        context, inputs = inferfuse.Context(model), {"image": images(0)}
        is_planning, has_forked = threading.Event(), threading.Event()
        def stop(record):
            if threading.current_thread() is planner:
                is_planning.set()
                has_forked.wait()
        logging.getLogger("inferfuse").setLevel(logging.DEBUG)
        logging.getLogger("inferfuse").addFilter(stop)
        planner = threading.Thread(target=context.run, args=(inputs,))
        planner.start()
        is_planning.wait()
        if os.fork() == 0:
            signal.alarm(120)
            print(model.run(inputs)["probabilities"].shape)
            try:
                context.run(inputs)
            except inferfuse.InvalidError as error:
                print(error)
        else:
            has_forked.set()
            print(os.wait()[1])
    """
    assert output_of(program).splitlines() == [
        "(1, 10)",
        "another thread was using this context when the process forked; make a new one",
        "0",
    ]


def test_a_name_starts_no_line_of_the_log(caplog: pytest.LogCaptureFixture) -> None:
    model = onnx.load(DIGITS)
    for node in model.graph.node:
        node.name += "\nerror: forged"
    with caplog.at_level("DEBUG", "inferfuse"):
        inferfuse.Model(model.SerializeToString(), device="cpu").run({"image": images(0)})
    assert r"\x0aerror: forged" in caplog.text
    assert "\nerror: forged" not in caplog.text
