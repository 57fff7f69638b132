"""Serves a model on Ray Serve, over the Open Inference (KServe v2) HTTP protocol.

python -m inferfuse.ray_serve MODEL --help
"""

import argparse
import asyncio
import importlib.metadata
import logging
import os
import re
from pathlib import Path
from typing import Unpack

import ray
from ray import serve
from ray.exceptions import RayActorError, RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from inferfuse import _protocol
from inferfuse._batching import Batcher, Tensors
from inferfuse._errors import DeviceLostError, InvalidError
from inferfuse._model import Model
from inferfuse._options import Options, to_core
from inferfuse._tensor_info import TensorInfo

__all__ = ["application"]

_MAX_BODY_BYTES = 1 << 30
_ATTEMPTS = 3
_PATIENCE_SECONDS = 120
_MODEL_ROUTE = re.compile(r"/v2/models/(?P<name>[^/]+)(/versions/(?P<version>[^/]+))?(?P<action>/ready|/infer)?")

_Interface = tuple[tuple[TensorInfo, ...], tuple[TensorInfo, ...]]


def application(
    model: str | os.PathLike[str],
    *,
    name: str | None = None,
    replicas: int = 1,
    gpus: float = 0,
    max_batch_size: int = 1,
    batch_wait_s: float = 0.002,
    **options: Unpack[Options],
) -> serve.Application:
    """An application for `ray.serve.run`.

    `model` is an ONNX file or an engine file that lies at the same path on every node. Clients call it `name`, by
    default the file's stem. Each of the `replicas` gets `gpus` GPUs, which may be a fraction. A `max_batch_size` above
    1 joins requests along the first axis, up to that many rows, and so promises that rows do not affect each other.
    """
    to_core(options)
    if replicas < 1 or max_batch_size < 1:
        raise InvalidError("`replicas` and `max_batch_size` must be at least 1")
    path = Path(model).absolute()
    options.setdefault("device", "cuda" if gpus else "cpu")
    threads = options.setdefault("threads", 1)
    in_flight = max(2 * max_batch_size, 4)
    back = serve.deployment(
        _Replica,
        name="model",
        num_replicas=replicas,
        max_ongoing_requests=in_flight,
        ray_actor_options={"num_cpus": threads or 1, "num_gpus": gpus},
    )
    front = serve.deployment(
        _FrontEnd,
        name="http",
        num_replicas=replicas,
        max_ongoing_requests=2 * in_flight,
        ray_actor_options={"num_cpus": 0},
    )
    return front.bind(name or path.stem, back.bind(path, options, max_batch_size, batch_wait_s))


class _Replica:
    def __init__(self, path: Path, options: Options, max_batch_size: int, batch_wait_s: float) -> None:
        self._model = Model(path, **options)
        self._batcher = Batcher(self._model, max_batch_size)
        self._batcher.warm_up()
        self.infer.set_max_batch_size(max_batch_size)
        self.infer.set_batch_wait_timeout_s(batch_wait_s)

    async def interface(self) -> _Interface:
        return self._model.inputs, self._model.outputs

    @serve.batch(max_batch_size=1)
    async def infer(self, requests: list[Tensors]) -> list[tuple[Tensors | Exception]]:
        try:
            # The next batch gathers meanwhile. An error is wrapped, so that Ray takes it for an answer.
            return [(answer,) for answer in await asyncio.to_thread(self._batcher.run, requests)]
        except DeviceLostError as error:
            # A failing health check would leave it taking requests until Ray had seen several.
            logging.getLogger("ray.serve").critical("this replica ends, so that a new one starts: %s", error)
            os._exit(1)


class _FrontEnd:
    """Speaks the protocol. It holds no model, so it outlives a replica that crashes, and tries another."""

    def __init__(self, name: str, replicas: DeploymentHandle) -> None:
        self._name = name
        self._replicas = replicas
        self._known_interface: _Interface | None = None

    async def __call__(self, request: Request) -> Response:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                return await self._route(request)
        except InvalidError as error:
            return _error(400, str(error))
        except TimeoutError:
            return _error(503, f"no replica answered within {_PATIENCE_SECONDS} seconds")
        except (RayError, RayServeException) as error:
            return _error(503, f"no replica could answer: {error}")

    async def _route(self, request: Request) -> Response:
        path = request.scope["path"].removeprefix(request.scope.get("root_path", "")).rstrip("/")
        match = _MODEL_ROUTE.fullmatch(path)
        if match and (match["name"] != self._name or match["version"] not in (None, "1")):
            return _error(404, f"the only model here is '{self._name}', version 1")
        action = (match["action"] or "/model") if match else path
        if not match and path not in ("/v2", "/v2/health/live", "/v2/health/ready"):
            return _error(404, f"there is no route {path}")
        if request.method != (method := "POST" if action == "/infer" else "GET"):
            return _error(405, f"{path} takes {method}")

        if action == "/infer":
            return await self._infer(request)
        if action == "/v2":
            version = importlib.metadata.version("inferfuse")
            return JSONResponse({"name": "inferfuse", "version": version, "extensions": ["binary_tensor_data"]})
        if action == "/model":
            inputs, outputs = ([_protocol.describe(info) for info in infos] for infos in await self._interface())
            return JSONResponse(
                {"name": self._name, "versions": ["1"], "platform": "onnx", "inputs": inputs, "outputs": outputs}
            )
        if action == "/v2/health/live":
            return JSONResponse({"live": True})
        await self._replicas.interface.remote()
        return JSONResponse({"name": self._name, "ready": True} if match else {"ready": True})

    async def _interface(self) -> _Interface:
        if self._known_interface is None:
            self._known_interface = await self._replicas.interface.remote()
        return self._known_interface

    async def _infer(self, http: Request) -> Response:
        if http.headers.get("content-encoding", "identity") != "identity":
            return _error(415, "compressed requests are not served")
        body = bytearray()
        async for chunk in http.stream():
            body += chunk
            if len(body) > _MAX_BODY_BYTES:
                return _error(413, f"a request may have up to {_MAX_BODY_BYTES} bytes")
        _, outputs = await self._interface()
        request = _protocol.decode_request(
            bytes(body), http.headers.get(_protocol.HEADER_LENGTH), [info.name for info in outputs]
        )

        answer = await self._ask(request.inputs)
        if isinstance(answer, Exception):
            return _error(400 if isinstance(answer, InvalidError) else 500, str(answer))
        content, header_length = _protocol.encode_response(self._name, request, answer)
        if header_length is None:
            return Response(content, media_type="application/json")
        return Response(
            content, media_type="application/octet-stream", headers={_protocol.HEADER_LENGTH: str(header_length)}
        )

    async def _ask(self, inputs: Tensors, attempts: int = _ATTEMPTS) -> Tensors | Exception:
        try:
            answer: Tensors | Exception = (await self._replicas.infer.remote(inputs))[0]
        except RayActorError:
            # An inference changes nothing, so it is safe to repeat.
            if attempts == 1:
                raise
            return await self._ask(inputs, attempts - 1)
        return answer


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": message.encode(errors="backslashreplace").decode()}, status)


def _main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m inferfuse.ray_serve", description="Serves a model on a running Ray cluster, until interrupted."
    )
    parser.add_argument("model", type=Path, help="an ONNX file or an engine file, at the same path on every node")
    parser.add_argument("--name", help="what clients call the model (default: the file's stem)")
    parser.add_argument("--host", default="127.0.0.1", help="where to listen (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8000, help="(default: %(default)s)")
    parser.add_argument("--replicas", type=int, default=1, help="(default: %(default)s)")
    parser.add_argument("--gpus", type=float, default=0, help="for each replica; may be a fraction (default: none)")
    parser.add_argument("--max-batch-size", type=int, default=1, help="rows in one inference (default: no batching)")
    parser.add_argument("--precision", choices=["fp32", "tf32", "fp16", "bf16"], help="(default: an engine's, or fp32)")
    parser.add_argument("--threads", type=int, default=1, help="for each replica (default: %(default)s)")
    flags = parser.parse_args()
    options = Options(threads=flags.threads)
    if flags.precision:
        options["precision"] = flags.precision
    if not flags.model.is_file():
        parser.error(f"there is no file {flags.model}")
    try:
        app = application(
            flags.model,
            name=flags.name,
            replicas=flags.replicas,
            gpus=flags.gpus,
            max_batch_size=flags.max_batch_size,
            **options,
        )
        ray.init(address="auto")
    except (InvalidError, ConnectionError) as error:
        parser.error(str(error))
    serve.start(http_options={"host": flags.host, "port": flags.port})
    try:
        serve.run(app, name="inferfuse", blocking=True)
    finally:
        serve.delete("inferfuse")


if __name__ == "__main__":
    # Replicas must find the classes in the module, under its own name.
    from inferfuse import ray_serve

    ray_serve._main()
