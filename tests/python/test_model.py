import importlib.metadata
import logging
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from support import DIGITS, images, model_from

import inferfuse

NEGATE = model_from("g (float[N,2] x) => (float[N,2] y) { y = Neg(x) }")


def test_agrees_with_onnx_from_a_file_from_bytes_and_from_an_engine(tmp_path: Path) -> None:
    feed = {"image": images(0, 3)}
    (expected,) = ReferenceEvaluator(onnx.load(DIGITS)).run(None, feed)
    inferfuse.Model(DIGITS).save_engine(tmp_path / "digits.engine")
    for source in (str(DIGITS), DIGITS.read_bytes(), tmp_path / "digits.engine"):
        np.testing.assert_allclose(inferfuse.Model(source).run(feed)["probabilities"], expected, atol=1e-5)


def test_feeds_an_input_that_has_a_default() -> None:
    text = "g (float a = {2}, float[2] x, float b = {100}) => (float[2] y) { t = Mul(x, a) y = Add(t, b) }"
    model = inferfuse.Model(model_from(text))
    assert [[info.name for info in infos] for infos in (model.inputs, model.optional_inputs)] == [["x"], ["a", "b"]]
    assert model.warm_up({"b": ()}) == {"y": (2,)}
    x, three = np.array([1, 2], np.float32), np.array(3, np.float32)
    assert model.run({"x": x})["y"].tolist() == [102, 104]
    assert model.run({"x": x, "b": three})["y"].tolist() == [5, 7]
    assert model.run({"x": x, "b": three}, {"y": np.empty_like(x)})["y"].tolist() == [5, 7]


def test_draws_fresh_numbers_that_a_seed_repeats() -> None:
    noise = model_from("g () => (float[4] y) { y = RandomNormal<shape=[4]>() }")
    models = [inferfuse.Model(noise, seed=seed) for seed in (7, 7, 8)]
    first, again, other = ([model.run({})["y"].tolist() for _ in range(2)] for model in models)
    assert first == again != other
    assert first[0] != first[1]
    with pytest.raises(inferfuse.InvalidError, match="seed=-1"):
        inferfuse.Model(noise, seed=-1)


def test_describes_itself_and_logs(caplog: pytest.LogCaptureFixture) -> None:
    with caplog.at_level(logging.INFO, "inferfuse"):
        model = inferfuse.Model(NEGATE, device="cpu", precision="fp16")
    assert "computes in fp32" in caplog.text
    assert model.inputs == (inferfuse.TensorInfo("x", "float32", ("N", 2)),)
    assert model.precision == "fp32"
    assert model.warm_up({"x": (5, 2)}) == {"y": (5, 2)}


def test_warms_up_a_range(caplog: pytest.LogCaptureFixture) -> None:
    model = inferfuse.Model(NEGATE)
    assert model.warm_up({"x": (range(1, 100, 7), 2)}) == {"y": (99, 2)}
    with caplog.at_level(logging.DEBUG, "inferfuse"):
        assert model.run({"x": np.ones((50, 2), np.float32)})["y"].sum() == -100
    assert "a new plan" not in caplog.text
    with pytest.raises(inferfuse.InvalidError, match="no range"):
        model.warm_up({"x": (range(0), 2)})


def test_a_count_in_the_data_is_a_size(caplog: pytest.LogCaptureFixture) -> None:
    model = inferfuse.Model(model_from("g (float[N] x) => (int64[1, M] y, float[N] z) { y = NonZero(x) z = Neg(x) }"))
    assert model.warm_up_on({"x": np.array([1, 0, 2, 3], np.float32)}) == {"y": (1, 3), "z": (4,)}
    model.run({"x": np.array([1, 0, 2, 0, 0], np.float32)})
    x = np.array([1, 5, 0, 2, 0, 7], np.float32)
    with caplog.at_level(logging.DEBUG, "inferfuse"):
        assert model.run({"x": x}, {"z": np.empty_like(x)})["y"].tolist() == [[0, 1, 3, 5]]
    assert "a new plan" not in caplog.text


@pytest.mark.parametrize(
    "name",
    ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float", "double"],
)
def test_keeps_every_type_and_rank(name: str) -> None:
    model = inferfuse.Model(model_from(f"g ({name}[] x) => ({name}[] y) {{ y = Identity(x) }}"))
    for shape in ((), (0, 3), (2, 3)):
        x = np.ones(shape, model.inputs[0].dtype)
        np.testing.assert_array_equal(model.run({"x": x})["y"], x, strict=True)


def test_float32_stands_in_for_bfloat16() -> None:
    model = inferfuse.Model(model_from("g (bfloat16[1] x) => (bfloat16[1] y) { y = Neg(x) }"))
    np.testing.assert_array_equal(model.run({"x": np.array([1.501], "f4")})["y"], np.array([-1.5], "f4"), strict=True)


def test_takes_any_layout_and_outputs_outlive_the_model() -> None:
    x = np.arange(4, dtype=np.float32).reshape(2, 2)
    misaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(2, 2)
    for variant in (np.asfortranarray(x), x[::-1].copy()[::-1], x.astype(">f4"), misaligned, x.tolist()):
        y = inferfuse.Model(NEGATE).run({"x": variant})["y"]
        y *= -1
        np.testing.assert_array_equal(y, x)


def test_writes_into_the_callers_arrays() -> None:
    model = inferfuse.Model(model_from("g (float[2] x) => (float[2] y, float[2] z) { y = Neg(x) z = Abs(x) }"))
    y = np.zeros(2, np.float32)
    outputs = model.run({"x": [1, -2]}, out={"y": y})
    assert outputs["y"] is y
    assert (y.tolist(), outputs["z"].tolist()) == ([-1, 2], [1, 2])


@pytest.mark.parametrize(
    ("inputs", "out", "reason"),
    [
        ({}, None, "input 'x' is missing"),
        (np.zeros((1, 2)), None, "expected a dict"),
        ({"x": [[1, 2]], "w": 0}, None, "no input 'w'"),
        ({"x": np.zeros((1, 2))}, None, "is float64"),
        ({"x": np.array([["a", "b"]])}, None, "input 'x'"),
        ({"x": np.zeros((1, 2), np.complex64)}, None, "input 'x'"),
        ({"x": [[1, 2], [3]]}, None, "input 'x'"),
        ({"x": [[1, 2]]}, {"w": 0}, "no output 'w'"),
        ({"x": [[1, 2]]}, {"y": np.zeros((2, 2), np.float32)}, "its buffer is"),
        ({"x": [[1, 2]]}, {"y": np.zeros((1, 4), np.float32)[:, ::2]}, "not contiguous"),
        ({"x": [[1, 2]]}, {"y": np.frombuffer(bytes(8), np.float32).reshape(1, 2)}, "writable"),
    ],
)
def test_names_a_bad_tensor(inputs: dict[str, Any], out: dict[str, Any] | None, reason: str) -> None:
    with pytest.raises(inferfuse.InvalidError, match=reason):
        inferfuse.Model(NEGATE).run(inputs, out)


def test_names_a_bad_model_or_option() -> None:
    with pytest.raises(inferfuse.InvalidError, match="absent"):
        inferfuse.Model("absent.onnx")
    with pytest.raises(inferfuse.UnsupportedError, match="Unheard"):
        inferfuse.Model(model_from("g (float[1] x) => (float[1] y) { y = Unheard(x) }"))
    bad: dict[str, Any] = {"device": "tpu", "precision": "fp8", "threads": "two", "colour": 1, "keep_fp32": 1}
    bad |= {"kernels": "theirs", "workspace_limit": "much"}
    for name, value in bad.items():
        with pytest.raises(inferfuse.InvalidError, match=name):
            inferfuse.Model(NEGATE, **{name: value})


def test_threads_share_a_model_or_a_context() -> None:
    model = inferfuse.Model(DIGITS, threads=1)
    feeds = [{"image": images(seed)} for seed in range(64)]
    expected = [model.run(feed)["probabilities"] for feed in feeds]
    for run in (model.run, inferfuse.Context(model).run):
        with ThreadPoolExecutor(8) as pool:
            np.testing.assert_array_equal([outputs["probabilities"] for outputs in pool.map(run, feeds)], expected)


def test_a_run_releases_the_gil() -> None:
    context = inferfuse.Context(inferfuse.Model(DIGITS, device="cpu", threads=1))
    feed = {"image": images(0, 64)}
    context.run(feed)
    gate, passed = threading.Lock(), threading.Event()

    def pass_the_gate() -> None:
        with gate:
            passed.set()

    # The other thread can then move only when this one lets go by itself.
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        with gate:
            threading.Thread(target=pass_the_gate).start()
        assert any(context.run(feed) and passed.is_set() for _ in range(500))
    finally:
        sys.setswitchinterval(usual)


def test_the_version_is_the_packages() -> None:
    assert inferfuse.__version__ == importlib.metadata.version("inferfuse")
