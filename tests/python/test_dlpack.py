import numpy as np
import pytest
from support import DIGITS, images

import inferfuse


def gpu_model() -> inferfuse.Model:
    try:
        return inferfuse.Model(DIGITS, device="cuda", tune=False)
    except inferfuse.Error as error:
        pytest.skip(str(error))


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
