"""ONNX Runtime's interface."""

import dataclasses
import os
import queue
import re
import subprocess
import sys
import warnings

import numpy as np
import onnx
import pytest
from support import DIGITS, images, model_from, run_python, skip_without_gpu

import inferfuse
import inferfuse.onnxruntime as ort
from inferfuse.onnxruntime import errors
from inferfuse.onnxruntime._providers import read_providers

CPU, CUDA, TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))
TWO_OUTPUTS = model_from("g (float[N,2] x) => (float[N,2] y, int64[2] s) { y = Neg(x) s = Shape(x) }")
X = np.arange(6, dtype=np.float32).reshape(3, 2)


def session_on(device):
    if device == "cuda":
        skip_without_gpu()
    return ort.InferenceSession(TWO_OUTPUTS, providers=[CUDA if device == "cuda" else CPU], tune=False)


def test_a_bad_index_is_an_invalid_argument_and_a_run_entry_is_named():
    session = ort.InferenceSession(model_from("g (float[3,2] x, int64[1] i) => (float[1,2] y) { y = Gather(x, i) }"))
    with pytest.raises(errors.InvalidArgument, match="index"):
        session.run(None, {"x": X, "i": np.array([3])})
    with pytest.warns(RuntimeWarning, match="ignores gpu_graph_id"):
        ort.RunOptions().add_run_config_entry("gpu_graph_id", "1")


def test_a_session_warns_if_it_lacks_the_gpu_that_it_asked_for() -> None:
    contents = model_from("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    program = """
import sys, inferfuse
inferfuse.InferenceSession(sys.stdin.buffer.read(), providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
"""
    without_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-c", program], input=contents, env=without_gpu, capture_output=True)
    assert done.returncode == 0
    assert re.search(rb"RuntimeWarning: .*runs on the CPU", done.stderr)


def test_a_session_has_onnx_runtimes_interface() -> None:
    contents = model_from("g (float[N,?,2] x) => (float[] y, int64[3] s) { y = Neg(x) s = Shape(x) }")
    session = inferfuse.InferenceSession(contents, providers=["CPUExecutionProvider"])
    assert session.get_inputs() == [inferfuse.NodeArg("x", "tensor(float)", ["N", None, 2])]
    assert [(output.name, output.type) for output in session.get_outputs()] == [
        ("y", "tensor(float)"),
        ("s", "tensor(int64)"),
    ]
    assert session.get_providers() == ["CPUExecutionProvider"]
    feed = {"x": np.ones((1, 1, 2), np.float32)}
    assert [array.tolist() for array in session.run(None, feed)] == [[[[-1, -1]]], [1, 1, 2]]
    assert [array.tolist() for array in session.run(["s"], feed)] == [[1, 1, 2]]
    with pytest.raises(inferfuse.InvalidError, match="no output 'z'"):
        session.run(["z"], feed)


def test_describes_a_model_as_onnx_runtime_does():
    real = pytest.importorskip("onnxruntime")
    model = onnx.load(DIGITS)
    model.doc_string, model.graph.doc_string, model.domain, model.model_version = "what", "how", "org.example", 7
    onnx.helper.set_model_props(model, {"character": "字\n!", "empty": ""})
    ours, theirs = (each.InferenceSession(model.SerializeToString(), providers=[CPU]) for each in (ort, real))
    for name, value in dataclasses.asdict(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), name)
    for getter in ("get_inputs", "get_outputs"):
        assert getattr(ours, getter)() == [ort.NodeArg(a.name, a.type, a.shape) for a in getattr(theirs, getter)()]
    assert ours.get_provider_options() == theirs.get_provider_options()
    for name in ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"):
        assert getattr(ort, name).__members__ == {k: int(v) for k, v in getattr(real, name).__members__.items()}
    assert set(real.get_all_providers()) <= set(ort.get_all_providers())


def test_raises_onnx_runtimes_errors(tmp_path):
    with pytest.raises(errors.NoSuchFile):
        ort.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(errors.InvalidProtobuf):
        ort.InferenceSession(TWO_OUTPUTS[:40])
    with pytest.raises(errors.InvalidGraph):
        ort.InferenceSession(model_from("g (float[2] x) => (float[2] y) { y = Neg(z) }"))
    with pytest.raises(errors.NotImplemented, match="Mystery"):
        ort.InferenceSession(model_from("g (float[2] x) => (float[2] y) { y = Mystery(x) }"))
    with pytest.raises(errors.InvalidArgument, match="did you mean 'CUDAExecutionProvider'"):
        ort.InferenceSession(TWO_OUTPUTS, providers=[CPU, "CudaExecutionProvider"])
    session = session_on("cpu")
    with pytest.raises(errors.InvalidArgument, match="float64"):
        session.run(None, {"x": X.astype(np.float64)})
    with pytest.raises(errors.Fail, match="terminate"):
        session.run(None, {"x": X}, ort.RunOptions(terminate=True))


def test_follows_the_providers_options():
    tensorrt = {"trt_fp16_enable": True, "trt_max_workspace_size": "4096", "trt_engine_cache_enable": "True"}
    cuda = {"device_id": "1", "use_tf32": 1, "gpu_mem_limit": 2**30, "user_compute_stream": "1234"}
    request = read_providers([TENSORRT, CUDA, CPU], [tensorrt, cuda, {}])
    assert request.options == {"device": "cuda:1", "precision": "fp16", "workspace_limit": 4096}
    assert (request.gpu_memory_limit, request.stream, request.ignored) == (2**30, 1234, [])
    assert read_providers([(CUDA, {"gpu_mem_limit": str(2**64 - 1), "device_id": None})], None).gpu_memory_limit == 0
    assert read_providers([CPU, (CUDA, cuda)], None).options == {"device": "cpu"}
    assert read_providers([(TENSORRT, {"trt_int8_enable": 1, "trt_dla_enable": False})], None).ignored == [
        "trt_int8_enable"
    ]
    with pytest.raises(errors.InvalidArgument, match="gpu_mem_limit"):
        read_providers([(CUDA, {"gpu_mem_limit": "2GB"})], None)


def test_a_limit_on_the_gpus_memory_is_none_on_the_hosts():
    with warnings.catch_warnings(action="ignore"):
        session = ort.InferenceSession(TWO_OUTPUTS, providers=[(CUDA, {"gpu_mem_limit": 1})], device="cpu")
    np.testing.assert_array_equal(session.run(["y"], {"x": X})[0], -X)


def test_names_what_it_ignores_and_keeps_quiet_about_tuning():
    settings = ort.SessionOptions()
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    settings.add_free_dimension_override_by_name("N", 3)
    with warnings.catch_warnings(action="error"):
        assert ort.InferenceSession(TWO_OUTPUTS, settings, [CPU]).get_inputs()[0].shape == [3, 2]
    settings.enable_profiling = True
    settings.add_session_config_entry("session.set_denormal_as_zero", "1")
    with pytest.warns(RuntimeWarning, match="enable_profiling, session.set_denormal_as_zero, CoreML") as caught:
        ort.InferenceSession(TWO_OUTPUTS, settings, ["CoreMLExecutionProvider", CPU])
    assert caught[0].filename == __file__
    with pytest.raises(AttributeError):
        settings.intra_op_threads = 2


def test_runs_on_another_thread():
    answers = queue.Queue()
    session = session_on("cpu")
    session.run_async(["y"], {"x": X}, lambda *answer: answers.put(answer), "mine")
    outputs, user_data, message = answers.get(timeout=600)
    assert (outputs[0].tolist(), user_data, message) == ((-X).tolist(), "mine", "")
    session.run_async(None, {}, lambda *answer: answers.put(answer), None)
    assert "missing" in answers.get(timeout=600)[2]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_values_hold_tensors(device):
    session = session_on(device)
    value = ort.OrtValue.ortvalue_from_numpy(X.copy(), device, 0)
    assert (value.device_name(), value.shape(), value.data_type()) == (device, [3, 2], "tensor(float)")
    assert (value.element_type(), value.tensor_size_in_bytes()) == (onnx.TensorProto.FLOAT, 24)
    value.update_inplace(X + 1)
    np.testing.assert_array_equal(session.run(["y"], {"x": value})[0], -X - 1)
    assert [each.numpy().tolist() for each in session.run_with_ort_values(["s"], {"x": value})] == [[3, 2]]
    with pytest.raises(errors.InvalidArgument, match="cannot replace"):
        value.update_inplace(X[:1])
    assert ort.OrtValue.ortvalue_from_numpy(X[:0], device, 0).numpy().shape == (0, 2)


def test_a_value_respects_read_only_memory_and_carries_bfloat16():
    with pytest.raises(errors.InvalidArgument, match="read-only"):
        ort.OrtValue.ortvalue_from_numpy(np.frombuffer(bytes(24), np.float32)).update_inplace(X)
    session = ort.InferenceSession(model_from("g (bfloat16[2] x) => (bfloat16[2] y) { y = Neg(x) }"), providers=[CPU])
    bits = np.array([0x3F80, 0xC000], np.uint16)
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    assert session.run(None, {"x": value})[0].tolist() == [-1, 2]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_binding_reads_and_writes_raw_addresses(device):
    session = session_on(device)
    x = ort.OrtValue.ortvalue_from_numpy(X.copy(), device, 0)
    y = ort.OrtValue.ortvalue_from_shape_and_type([3, 2], np.float32, device, 0)
    binding = session.io_binding()
    binding.bind_input("x", device, 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_output("s", device)
    binding.bind_output("y", device, 0, onnx.TensorProto.FLOAT, (3, 2), y.data_ptr())
    for offset in range(2):
        x.update_inplace(X + offset)
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(y.numpy(), -X - offset)
    assert [value.device_name() for value in binding.get_outputs()] == [device, device]
    assert [array.tolist() for array in binding.copy_outputs_to_cpu()] == [[3, 2], (-X - 1).tolist()]

    binding.bind_cpu_input("x", X[:2])
    with pytest.raises(errors.InvalidArgument, match=r"output 'y' is float32\[2,2\]"):
        session.run_with_iobinding(binding)
    binding.clear_binding_outputs()
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert [array.tolist() for array in binding.copy_outputs_to_cpu()] == [(-X[:2]).tolist()]
    with pytest.raises(errors.InvalidArgument, match="null"):
        binding.bind_input("x", device, 0, np.float32, [3, 2], 0)


def test_a_binding_takes_pytorchs_pointers_and_stream():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    stream = torch.cuda.Stream()
    session = ort.InferenceSession(DIGITS, providers=[(CUDA, {"user_compute_stream": str(stream.cuda_stream)})])
    binding = session.io_binding()
    with torch.cuda.stream(stream):
        image, scores = torch.from_numpy(images(0, 2)).cuda() * 1, torch.empty(2, 10, device="cuda")
    binding.bind_input("image", "cuda", 0, np.float32, tuple(image.shape), image.data_ptr())
    binding.bind_output("probabilities", "cuda", 0, np.float32, tuple(scores.shape), scores.data_ptr())
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(scores.cpu().numpy(), session.run(None, {"image": images(0, 2)})[0])


def test_takes_onnx_runtimes_place_in_a_process():
    program = """
import sys, inferfuse, importlib.util
inferfuse.replace_onnxruntime(seed=1)
inferfuse.replace_onnxruntime(device="cpu")
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert importlib.util.find_spec("onnxruntime") and issubclass(InvalidArgument, inferfuse.InvalidError)
assert onnxruntime.capi._pybind_state.Fail
session = onnxruntime.InferenceSession(sys.argv[1], providers=[("CUDAExecutionProvider", {"device_id": 99})])
assert isinstance(session, inferfuse.InferenceSession) and session.model.device_name == "cpu"
assert "onnxruntime_pybind11_state" not in open("/proc/self/maps").read()
"""
    run_python(program, DIGITS)


def test_refuses_to_replace_what_is_in_use(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", object())
    with pytest.raises(inferfuse.Error, match="imported already"):
        inferfuse.replace_onnxruntime()
