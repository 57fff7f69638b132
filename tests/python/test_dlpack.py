import weakref

import numpy as np
import pytest
from support import DIGITS, images, model_from, skip_without_gpu

import inferfuse
from inferfuse.onnxruntime import OrtValue

NEGATE = model_from("g (float[N] x) => (float[N] y) { y = Neg(x) }")


class Producer:
    """Speaks DLPack and nothing else."""

    def __init__(self, array: object) -> None:
        self.array = array
        self.requests: list[dict[str, object]] = []

    def __dlpack__(self, **request: object) -> object:
        self.requests.append(request)
        return self.array.__dlpack__(**request)

    def __dlpack_device__(self) -> object:
        return self.array.__dlpack_device__()


class OldProducer(Producer):
    def __dlpack__(self, stream: int | None = None) -> object:
        return self.array.__dlpack__(stream=stream)


def gpu_model() -> inferfuse.Model:
    skip_without_gpu()
    return inferfuse.Model(DIGITS, device="cuda", tune=False)


def test_takes_any_producer_on_the_host_and_respects_read_only_memory() -> None:
    model = inferfuse.Model(NEGATE, device="cpu")
    frozen = np.frombuffer(np.arange(4, dtype=np.float32).tobytes(), np.float32)
    assert model.run({"x": Producer(frozen[::2])})["y"].tolist() == [0, -2]
    out = np.zeros(4, np.float32)
    model.run({"x": Producer(frozen)}, out={"y": Producer(out)})
    assert out.tolist() == [0, -1, -2, -3]
    with pytest.raises(inferfuse.InvalidError, match="output 'y'"):
        model.run({"x": out}, out={"y": Producer(frozen)})


def test_an_output_that_the_model_lists_twice_is_returned_once() -> None:
    text = "g (float[N] x) => (float[N] y, float[N] z, float[N] y) { y = Neg(x)  z = Abs(x) }"
    model = inferfuse.Model(model_from(text), device="cpu")
    x = np.array([1, -2], np.float32)
    out = np.zeros(2, np.float32)
    for given in ({}, {"y": out}, {"z": np.zeros(2, np.float32)}):
        results = model.run({"x": x}, out=given)
        assert {name: value.tolist() for name, value in results.items()} == {"y": [-1, 2], "z": [1, 2]}
    assert out.tolist() == [-1, 2]


def test_takes_any_producer_on_the_gpu_and_keeps_it_for_enqueued_work() -> None:
    skip_without_gpu()
    context = inferfuse.Context(inferfuse.Model(NEGATE, device="cuda", tune=False))
    values = np.arange(4, dtype=np.float32)
    x = Producer(OrtValue.ortvalue_from_numpy(values, "cuda"))
    y = context.enqueue({"x": x})["y"]
    assert x.requests == [{"stream": 1, "max_version": (1, 0)}]
    x = weakref.ref(x)
    assert x() is not None
    context.wait()
    assert x() is None
    np.testing.assert_array_equal(OrtValue.from_dlpack(y).numpy(), -values)
    np.testing.assert_array_equal(OrtValue.from_dlpack(context.run({"x": OldProducer(y)})["y"]).numpy(), values)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_pytorch_tensors_stay_where_they_are(device: str) -> None:
    torch = pytest.importorskip("torch")
    model = gpu_model() if device == "cuda" else inferfuse.Model(DIGITS)
    expected = model.run({"image": images(0, 2)})["probabilities"]
    image = torch.from_numpy(images(0, 2)).to(device)
    for variant in (image, image.clone().requires_grad_(), image.mT.contiguous().mT):
        result = model.run({"image": variant})["probabilities"]
        assert result.device == image.device
        np.testing.assert_array_equal(result.cpu().numpy(), expected)
    out = torch.zeros(2, 10, device=device)
    model.run({"image": images(0, 2)}, out={"probabilities": out})
    np.testing.assert_array_equal(out.cpu().numpy(), expected)


def test_takes_a_tensor_that_pytorch_negates_lazily() -> None:
    torch = pytest.importorskip("torch")
    x = torch.tensor([1 + 2j]).conj().imag
    assert inferfuse.Model(NEGATE, device="cpu").run({"x": x})["y"].tolist() == [2]


def test_joins_pytorchs_stream_and_graph() -> None:
    torch = pytest.importorskip("torch")
    model = gpu_model()
    expected = [model.run({"image": images(seed)})["probabilities"] for seed in range(2)]
    context = inferfuse.Context(model)
    with torch.cuda.stream(torch.cuda.Stream()):
        image = torch.from_numpy(images(0)).cuda()
        np.testing.assert_array_equal(context.enqueue({"image": image * 1})["probabilities"].cpu().numpy(), expected[0])

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = context.enqueue({"image": image * 1})["probabilities"] * 2
    image.copy_(torch.from_numpy(images(1)))
    graph.replay()
    np.testing.assert_array_equal(doubled.cpu().numpy(), expected[1] * 2)


def test_cupy_arrays_stay_on_the_gpu() -> None:
    cupy = pytest.importorskip("cupy")
    model = gpu_model()
    with cupy.cuda.Stream():
        result = model.run({"image": cupy.asarray(images(0))})["probabilities"]
    assert isinstance(result, cupy.ndarray)
    np.testing.assert_array_equal(result.get(), model.run({"image": images(0)})["probabilities"])
