"""The plugin for ONNX Runtime."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from support import DIGITS, images

import inferfuse

ort = pytest.importorskip("onnxruntime")

SHARED_MODELS = sorted(Path(__file__).parents[3].glob("shared/models/*/model.onnx"))
X = np.linspace(-2, 3, 8, dtype=np.float32).reshape(4, 2)


@pytest.fixture(scope="module")
def devices():
    try:
        ort.register_execution_provider_library("inferfuse", inferfuse.provider_library())
    except inferfuse.Error as error:
        pytest.skip(str(error))
    return [device for device in ort.get_ep_devices() if device.ep_name == "inferfuse"]


@pytest.fixture
def load(devices, tmp_path):
    def load(source, **options):
        settings = ort.SessionOptions()
        settings.add_provider_for_devices(devices, {"tune": "false", **options})
        settings.enable_profiling, settings.profile_file_prefix = True, str(tmp_path / "profile")
        settings.log_severity_level = 3
        return ort.InferenceSession(source, settings, enable_fallback=False)

    return load


def steps_of(session):
    """What the session has run, sorted: "ours" for a group of nodes, and otherwise an operator."""
    events = json.loads(Path(session.end_profiling()).read_text())
    nodes = {event["name"]: event["args"] for event in events if event["name"].endswith("_kernel_time")}
    return sorted("ours" if node["provider"] == "inferfuse" else node["op_name"] for node in nodes.values())


def parse(text):
    header = '<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 1]>'
    return onnx.parser.parse_model(header + text).SerializeToString()


def check(session, source, feed):
    expected = ort.InferenceSession(source, providers=["CPUExecutionProvider"]).run(None, feed)
    for actual, wanted in zip(session.run(None, feed), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5, strict=True)


def test_takes_a_whole_model_at_any_size_from_any_thread(load):
    session = load(DIGITS, warm_up="true")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda count: check(session, DIGITS, {"image": images(count, count)}), [1, 2, 3, 5, 2, 1]))
    assert steps_of(session) == ["ours"]


def test_leaves_what_it_lacks_to_onnx_runtime(load):
    # The declared shape of `b` is stale, as after an input was made dynamic by hand.
    model = parse("""g (float[N,2] x) => (float[N,2] y, float[N,2] a) <float[2] w = {2, 3}, float[1,2] b> {
        a = Mul(x, w)
        side = Tanh(a)
        b = ai.onnx.ml.Scaler<offset=[1.0, 2.0], scale=[0.5, 4.0]>(a)
        c = Add(b, side)
        y = Mul(c, w)
    }""")
    session = load(model)
    for rows in (4, 1, 0):
        np.testing.assert_allclose(
            session.run(["y"], {"x": X[:rows]})[0],
            ((X[:rows] * [2, 3] - [1, 2]) * [0.5, 4] + np.tanh(X[:rows] * [2, 3])) * [2, 3],
            atol=1e-4,
        )
    assert steps_of(session) == ["Scaler", "ours", "ours"]


@pytest.mark.parametrize("seed", range(12))
def test_any_mixture_is_right(load, seed):
    draw = random.Random(seed)
    lines = ["v0 = Neg(x)"]
    for number in range(1, 14):
        a, b = (f"v{draw.randrange(number)}" for _ in range(2))
        theirs = f"ai.onnx.ml.Scaler<offset=[{number}.0], scale=[0.5]>({a})"
        lines.append(f"v{number} = " + draw.choice([f"Sub({a}, {b})", f"Max({a}, {b}, w)", f"Sin({a})", theirs]))
    model = parse("g (float[N,2] x) => (float[N,2] v13, float[N,2] v7) <float w = {1}> {" + "\n".join(lines) + "}")
    check(load(model), model, {"x": X})


@pytest.mark.parametrize(
    ("inner", "steps"),
    [("Sin(p)", ["ours"]), ("ai.onnx.ml.Binarizer(p)", ["Binarizer", "If", "ours", "ours"])],
)
def test_takes_a_branch_whole_or_in_parts(load, inner, steps):
    model = parse(f"""g (float[N,2] x, bool c) => (float[N,2] y) <float[2] w = {{2, 3}}> {{
        a = Neg(x)
        y = If(c) <then_branch = t () => (float[N,2] q) <float k = {{1}}> {{ m = Mul(a, w) p = Add(m, k) q = {inner} }},
                   else_branch = e () => (float[N,2] r) {{ p = Abs(a) r = {inner} }}>
    }}""")
    session = load(model)
    check(session, model, {"x": X, "c": np.array(True)})
    assert steps_of(session) == steps
    check(session, model, {"x": X, "c": np.array(False)})


def test_takes_a_loop_of_any_number_of_trips(load):
    model = parse("""g (float[4,2] x, int64 n) => (float[?,2] y) {
        y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, float[2] row) { d = Identity(c) row = Gather(x, i) }>
    }""")
    session = load(model)
    for trips in (3, 0):
        np.testing.assert_array_equal(session.run(None, {"x": X, "n": np.array(trips)})[0], X[:trips], strict=True)
    assert steps_of(session) == ["ours"]


def test_reports_bad_options_and_bad_inputs(load):
    with pytest.raises(Exception, match="precison=fp16: there is no such option"):
        load(DIGITS, precison="fp16")
    session = load(parse("g (float[4,2] x, int64[1] i) => (float[1,2] y) { y = Gather(x, i) }"))
    with pytest.raises(Exception, match="index"):
        session.run(None, {"x": X, "i": np.array([9])})
    np.testing.assert_array_equal(session.run(None, {"x": X, "i": np.array([1])})[0], X[1:2])


@pytest.mark.parametrize("file", SHARED_MODELS, ids=lambda file: file.parent.name)
def test_the_reference_models_are_right(load, file):
    def stored(folder, value):
        return np.load(file.parent / folder / (re.sub(r"[^A-Za-z0-9._-]", "_", value.name) + ".npy"))

    session = load(file)
    outputs = session.run(None, {value.name: stored("in", value) for value in session.get_inputs()})
    tolerance = file.parent / "tolerance"
    for value, actual in zip(session.get_outputs(), outputs, strict=True):
        expected = stored("expected", value)
        limit = float(tolerance.read_text()) if tolerance.exists() else 2e-2 if expected.dtype == np.float16 else 2e-4
        np.testing.assert_allclose(actual, expected, rtol=0, atol=limit * np.abs(expected).max(), strict=True)
    assert steps_of(session) == ["ours"]
