import numpy as np
import onnx
import pytest
from support import DIGITS, images

import inferfuse


@pytest.fixture
def perceptron(tmp_path):
    """In an opset that has no scale for each column."""
    model = onnx.parser.parse_model("""<ir_version: 6, opset_import: ["": 11]>
        g (float[N,40] x) => (float[N,1,24] y) {
            h = MatMul(x, a) r = Clip(h) t = Gemm<transB=1>(r, b, c) y = Unsqueeze<axes=[1]>(t)
        }""")
    random = np.random.default_rng(0)
    for name, shape in {"a": (40, 64), "b": (24, 64), "c": (24,)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.standard_normal(shape, np.float32), name))
    onnx.save(model, tmp_path / "float.onnx")
    return tmp_path / "float.onnx"


SAMPLES = [{"x": np.random.default_rng(seed).standard_normal((16, 40), np.float32)} for seed in range(4)]


@pytest.mark.parametrize("format", ["int8", "fp8", "int4"])
def test_the_result_is_valid_onnx_with_the_reported_error(perceptron, tmp_path, format):
    result, tasks = tmp_path / "result.onnx", set()
    report = inferfuse.quantize(perceptron, result, SAMPLES, format=format, progress=lambda task, *_: tasks.add(task))
    assert (report.quantized_layers, report.float_layers) == (["MatMul#0", "Gemm#2"], {})
    assert report.bytes == result.stat().st_size < report.original_bytes / 2
    assert "calibrating" in tasks
    onnx.checker.check_model(result, full_check=True)
    expected, actual = (inferfuse.Model(file, device="cpu").run(SAMPLES[3])["y"] for file in (perceptron, result))
    assert report.error == pytest.approx(np.sqrt(np.mean((actual - expected) ** 2)) / expected.std(), rel=1e-3)


@pytest.mark.parametrize("format", ["int8", "fp8", "int4"])
def test_onnx_runtime_runs_the_result(perceptron, tmp_path, format):
    onnxruntime = pytest.importorskip("onnxruntime")
    report = inferfuse.quantize(perceptron, tmp_path / "result.onnx", SAMPLES, format=format)
    options = onnxruntime.SessionOptions()
    # Without VNNI its 8-bit products otherwise saturate.
    options.add_session_config_entry("session.x64quantprecision", "1")
    theirs = onnxruntime.InferenceSession(tmp_path / "result.onnx", options).run(None, SAMPLES[3])[0]
    ours = inferfuse.Model(tmp_path / "result.onnx", device="cpu").run(SAMPLES[3])["y"]
    assert np.std(theirs - ours) / ours.std() < report.error / 2


def test_samples_may_lie_in_a_folder(tmp_path):
    for seed in range(3):
        np.savez(tmp_path / f"{seed}.npz", image=images(seed), label=seed)
    report = inferfuse.quantize(DIGITS, tmp_path / "int8.onnx", tmp_path, max_error=1)
    assert (report.calibration_samples, report.held_out_samples) == (2, 1)
    with pytest.raises(inferfuse.InvalidError, match="would replace a sample"):
        inferfuse.quantize(DIGITS, tmp_path / "0.npz", tmp_path)
    (tmp_path / "1.npz").write_text("cut short")
    with pytest.raises(inferfuse.InvalidError, match=r"1\.npz cannot be read"):
        inferfuse.quantize(DIGITS, tmp_path / "int8.onnx", tmp_path)


def test_files_as_people_save_them_give_the_same_model(perceptron, tmp_path):
    folder, elsewhere = tmp_path / "samples", tmp_path / "elsewhere"
    (folder / "b").mkdir(parents=True)
    elsewhere.mkdir()
    (folder / "c").symlink_to(elsewhere)
    (folder / "b" / "back").symlink_to(folder)
    for name in ("._a.npz", ".DS_Store", "Thumbs.db"):
        (folder / name).write_text("no sample")
    np.savez_compressed(folder / "a.npz", x=SAMPLES[0]["x"].astype("float64"), path="cat.jpg", notes={})
    np.savez(folder / "b" / "a.npz", SAMPLES[1]["x"])
    (folder / "b" / "a.npz").rename(folder / "b" / "A.NPZ")
    np.save(elsewhere / "a.npy", np.asfortranarray(SAMPLES[2]["x"]))
    np.savez(folder / "d.npz", x=SAMPLES[3]["x"].astype(">f4"))
    inferfuse.quantize(perceptron, tmp_path / "clean.onnx", SAMPLES)
    inferfuse.quantize(perceptron, tmp_path / "result.onnx", folder)
    assert (tmp_path / "result.onnx").read_bytes() == (tmp_path / "clean.onnx").read_bytes()


def test_onnx_runtime_reads_a_packed_embedding_table(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (int64[1,N] ids) => (float[1,N,256] y) { y = Gather(table, ids) }""")
    table = np.random.default_rng(0).standard_normal((4096, 256), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    onnx.save(model, tmp_path / "float.onnx")
    report = inferfuse.quantize(tmp_path / "float.onnx", tmp_path / "result.onnx", format="int4")
    assert report.bytes < 0.3 * report.original_bytes
    ids = np.array([[0, 4095, 17]])
    for runtime in (onnxruntime, inferfuse):
        (rows,) = runtime.InferenceSession(tmp_path / "result.onnx").run(None, {"ids": ids})
        np.testing.assert_allclose(rows, table[ids], atol=np.abs(table).max() / 254)


def test_a_failure_names_its_cause_and_writes_nothing(perceptron, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    result = tmp_path / "result.onnx"
    with pytest.raises(KeyboardInterrupt):
        inferfuse.quantize(perceptron, result, SAMPLES, progress=interrupt)
    with pytest.raises(inferfuse.InvalidError, match=r"sample 1: .*'x'"):
        inferfuse.quantize(perceptron, result, [SAMPLES[0], {"z": 1}])
    with pytest.raises(inferfuse.InvalidError, match=r"sample 1: 1e\+300 does not fit input 'x' of type float32"):
        inferfuse.quantize(perceptron, result, [SAMPLES[0], {"x": np.full((1, 40), 1e300)}])
    with pytest.raises(inferfuse.InvalidError, match="expected a sequence"):
        inferfuse.quantize(perceptron, result, SAMPLES[0])
    with pytest.raises(inferfuse.InvalidError, match="expected int8, fp8 or int4"):
        inferfuse.quantize(perceptron, result, SAMPLES, format="int3")
    assert list(tmp_path.iterdir()) == [perceptron]
