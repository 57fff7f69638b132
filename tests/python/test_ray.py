"""Ray Serve and Ray Data on a cluster of two nodes on loopback, with the real tritonclient."""

import http.client
import importlib.util
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray
from support import DIGITS, images

import inferfuse

pytestmark = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["ray", "tritonclient"])), reason="needs ray and tritonclient"
)

MODEL = inferfuse.Model(DIGITS, device="cpu", threads=1)


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.fixture(scope="module")
def cluster() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        # Ray must stay on this machine. Without this file it asks the clouds' metadata services where it runs, and
        # with an address for reports it tells that address that reports are off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        patch.setenv("HOME", home)
        patch.setenv("RAY_TMPDIR", home)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_USAGE_STATS_REPORT_URL", "")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        # Ray's workers would give way to any other work on the machine, and then miss its checks of their health.
        patch.setenv("RAY_worker_niceness", "0")
        import ray
        from ray.cluster_utils import Cluster

        nodes = Cluster()
        try:
            for _ in range(2):
                nodes.add_node(num_cpus=2, node_ip_address="127.0.0.1", include_dashboard=False)
            patch.setenv("RAY_ADDRESS", nodes.address)
            ray.init()
            yield
        finally:
            ray.shutdown()
            nodes.shutdown()


@pytest.fixture(scope="module")
def port(cluster: None) -> Iterator[int]:
    import ray

    # Ray spreads replicas only if it happens to. With one CPU left on each node, it must.
    ray.get(ray.util.placement_group([{"CPU": 1}, {"CPU": 1}], strategy="STRICT_SPREAD").ready(), timeout=300)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        free: int = probe.getsockname()[1]
    flags = ["--port", str(free), "--replicas", "2", "--max-batch-size", "8"]
    with subprocess.Popen([sys.executable, "-m", "inferfuse.ray_serve", DIGITS, *flags]) as server:

        def is_ready() -> bool:
            assert server.poll() is None
            try:
                return bool(Client(free).triton.is_model_ready("digits")) and len(replicas()) == 2
            except OSError:
                return False

        try:
            wait_until(is_ready)
            yield free
        finally:
            server.kill()


def replicas() -> list[Any]:
    from ray.serve.context import _get_global_client

    deployment = _get_global_client().get_serve_details()["applications"]["inferfuse"]["deployments"]["model"]
    return [replica for replica in deployment["replicas"] if replica["state"] == "RUNNING"]


class Client:
    def __init__(self, port: int) -> None:
        import tritonclient.http

        self.http = tritonclient.http
        self.triton = self.http.InferenceServerClient(f"127.0.0.1:{port}", network_timeout=300)

    def infer(self, image: NDArray[Any], binary: bool = True, model: str = "digits") -> NDArray[Any]:
        tensor = self.http.InferInput("image", list(image.shape), "FP32").set_data_from_numpy(image, binary)
        wanted = None if binary else [self.http.InferRequestedOutput("probabilities", binary_data=False)]
        answer: NDArray[Any] = self.triton.infer(model, [tensor], outputs=wanted).as_numpy("probabilities")
        return answer


def check(image: NDArray[Any], answer: NDArray[Any]) -> None:
    np.testing.assert_allclose(answer, MODEL.run({"image": image})["probabilities"], atol=1e-5, strict=True)


def test_a_dataset_keeps_each_row_with_its_answer(cluster: None) -> None:
    import ray.data

    from inferfuse import ray_data

    rows = [{"seed": seed, "image": images(seed)[0]} for seed in range(50)]
    results = ray_data.infer(
        ray.data.from_items(rows, override_num_blocks=4), DIGITS, batch_size=8, workers=2
    ).take_all()
    assert sorted(row["seed"] for row in results) == list(range(50))
    for row in results:
        assert row.keys() == {"seed", "probabilities"}
        check(images(row["seed"]), row["probabilities"][None])


def test_speaks_the_protocol(port: int) -> None:
    client = Client(port)
    assert client.triton.is_server_live()
    assert client.triton.is_server_ready()
    assert not client.triton.is_model_ready("letters")
    assert client.triton.get_server_metadata()["name"] == "inferfuse"
    assert client.triton.get_model_metadata("digits", "1")["inputs"] == [
        {"name": "image", "datatype": "FP32", "shape": [-1, 1, 8, 8]}
    ]
    for count, binary in ((1, True), (3, False), (20, True)):
        check(images(0, count), client.infer(images(0, count), binary))
    with pytest.raises(client.http.InferenceServerException, match=r"400.*input 'image' is float32\[1,8,8\]"):
        client.infer(images(0)[0])
    with pytest.raises(client.http.InferenceServerException, match=r"404.*the only model here is 'digits'"):
        client.infer(images(0), model="letters")


def test_health_routes_and_nan_are_strict_json(port: int) -> None:
    def ask(path: str, body: str | None = None) -> dict[str, Any]:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)
        connection.request("POST" if body else "GET", path, body)
        return dict(json.load(connection.getresponse(), parse_constant=pytest.fail))

    assert ask("/v2/health/live") == {"live": True}
    assert ask("/v2/health/ready") == {"ready": True}
    assert ask("/v2/models/digits/ready") == {"name": "digits", "ready": True}
    image = {"name": "image", "datatype": "FP32", "shape": [1, 1, 8, 8], "data": ["NaN"] * 64}
    assert ask("/v2/models/digits/infer", json.dumps({"inputs": [image]}))["outputs"][0]["data"] == ["NaN"] * 10
    assert np.isnan(Client(port).infer(images(0) * np.float32("nan"), binary=False)).all()


def test_listens_on_loopback_alone(port: int) -> None:
    sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    listening = {fields[1] for fields in sockets if fields[3] == "0A" and fields[1].endswith(f":{port:04X}")}
    assert listening == {f"0100007F:{port:04X}"}


def kill(replica: dict[str, Any]) -> None:
    os.kill(replica["pid"], signal.SIGKILL)


def lose_the_gpu(replica: dict[str, Any]) -> None:
    """From now on each of its inferences fails, as after a sticky error of CUDA's."""
    import ray

    def spoil(_: object) -> None:
        def run(*_: object) -> None:
            raise inferfuse.DeviceLostError("an illegal memory access was encountered")

        inferfuse.Model.run = run

    ray.get(ray.get_actor(replica["actor_name"], namespace="serve").__ray_call__.remote(spoil))


@pytest.mark.parametrize("fault", [kill, lose_the_gpu])
def test_every_request_gets_its_own_answer_while_a_replica_is_replaced(port: int, fault: Callable[[Any], None]) -> None:
    before = replicas()
    assert len({replica["node_id"] for replica in before}) == 2
    answered: list[int] = []
    stop = threading.Event()

    def load(thread: int) -> None:
        client = Client(port)
        for seed in range(thread, 1 << 30, 8):
            image = images(seed, 1 + seed % 3)
            check(image, client.infer(image))
            answered.append(seed)
            if stop.is_set():
                return

    with ThreadPoolExecutor(8) as pool:
        loads = [pool.submit(load, thread) for thread in range(8)]

        def wait_for_answers() -> None:
            goal = len(answered) + 100
            wait_until(lambda: len(answered) >= goal or any(each.done() for each in loads))

        try:
            wait_for_answers()
            fault(before[0])
            wait_for_answers()
        finally:
            stop.set()
    for each in loads:
        each.result()
    wait_until(lambda: len({replica["pid"] for replica in replicas()} - {before[0]["pid"]}) == 2)
