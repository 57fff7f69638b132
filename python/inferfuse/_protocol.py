"""The bodies of the Open Inference (KServe v2) HTTP protocol, with its extension for binary tensor data."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferfuse._errors import InvalidError
from inferfuse._tensor_info import TensorInfo

HEADER_LENGTH = "Inference-Header-Content-Length"

_DTYPES = {
    "BOOL": "bool",
    **{f"{kind}{bits}": f"{kind.lower()}{bits}" for kind in ("INT", "UINT") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
}
# The server takes and gives bfloat16 as float32, like NumPy.
_DATATYPES = {dtype: datatype for datatype, dtype in _DTYPES.items()} | {"bfloat16": "FP32"}
# JSON has no numbers for these, so they are strings, spelt as in Protobuf's JSON. NumPy reads them as they are.
_NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


@dataclass(frozen=True)
class Request:
    id: str | None
    inputs: dict[str, NDArray[Any]]
    outputs: dict[str, bool]
    """The wanted outputs, and whether each goes back in binary."""


def describe(info: TensorInfo) -> dict[str, object]:
    shape = [-1] if info.shape is None else [size if isinstance(size, int) else -1 for size in info.shape]
    return {"name": info.name, "datatype": _DATATYPES[info.dtype], "shape": shape}


def decode_request(body: bytes, header_length: str | None, output_names: Sequence[str]) -> Request:
    try:
        split = len(body) if header_length is None else int(header_length)
        if not 0 <= split <= len(body):
            raise InvalidError(f"{HEADER_LENGTH} is {split}, and the body has {len(body)} bytes")
        header = json.loads(body[:split])
        inputs = _decode_inputs(header["inputs"], memoryview(body)[split:])
        # The id goes back as it came, so it must be valid JSON too.
        json.dumps(header.get("id"), allow_nan=False)
        return Request(header.get("id"), inputs, _decode_outputs(header, output_names))
    except InvalidError:
        raise
    except KeyError as error:
        raise InvalidError(f"the request lacks the field {error}") from None
    except (TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise InvalidError(f"the request is malformed: {error}") from None


def encode_response(model: str, request: Request, outputs: Mapping[str, NDArray[Any]]) -> tuple[bytes, int | None]:
    """The body, and the length of its JSON if binary data follows."""
    entries, blobs = [], []
    for name, is_binary in request.outputs.items():
        array = outputs[name]
        entry: dict[str, object] = {"name": name, "datatype": _DATATYPES[array.dtype.name], "shape": array.shape}
        if is_binary:
            blobs.append(array.tobytes())
            entry["parameters"] = {"binary_data_size": array.nbytes}
        else:
            entry["data"] = _to_json(array.ravel())
        entries.append(entry)
    identity = {} if request.id is None else {"id": request.id}
    header = json.dumps({"model_name": model, "model_version": "1", **identity, "outputs": entries}).encode()
    return b"".join([header, *blobs]), len(header) if blobs else None


def _decode_inputs(entries: Sequence[Mapping[str, Any]], binary: memoryview) -> dict[str, NDArray[Any]]:
    inputs: dict[str, NDArray[Any]] = {}
    for entry in entries:
        name, shape = entry["name"], entry["shape"]
        if name in inputs:
            raise InvalidError(f"input '{name}' is given twice")
        if entry["datatype"] not in _DTYPES:
            raise InvalidError(f"input '{name}' has the datatype {entry['datatype']}, which is not served")
        if not all(type(size) is int and size >= 0 for size in shape):
            raise InvalidError(f"input '{name}' has the shape {shape}")
        dtype = np.dtype(_DTYPES[entry["datatype"]])
        size = entry.get("parameters", {}).get("binary_data_size")
        if size is None:
            array = _from_json(name, entry["data"], dtype)
        elif 0 <= size <= len(binary):
            array, binary = np.frombuffer(binary[:size], dtype), binary[size:]
            array = array.view(np.uint8) != 0 if dtype.kind == "b" else array
        else:
            raise InvalidError(f"input '{name}' needs {size} bytes of binary data, and {len(binary)} are left")
        if array.size != math.prod(shape):
            raise InvalidError(f"input '{name}' has {array.size} elements, and the shape {shape}")
        inputs[name] = array.reshape(shape)
    if binary:
        raise InvalidError(f"{len(binary)} bytes of binary data belong to no input")
    return inputs


def _to_json(values: NDArray[Any]) -> list[object]:
    data: list[object] = values.tolist()
    for index in np.flatnonzero(~np.isfinite(values)):
        data[index] = json.dumps(data[index])
    return data


def _from_json(name: str, data: object, dtype: np.dtype[Any]) -> NDArray[Any]:
    # NumPy alone would turn 1.5 into 1, "1" into 1 and null into NaN.
    values = np.array(data, object).ravel()
    allowed: set[type] = {bool} if dtype.kind == "b" else {int, float} if dtype.kind == "f" else {int}
    types = set(map(type, values))
    if dtype.kind == "f" and str in types:
        values = np.array(
            [_NOT_FINITE.get(value, value) if isinstance(value, str) else value for value in values], object
        )
        types = set(map(type, values))
    if not types <= allowed:
        raise InvalidError(f"input '{name}' holds something that is no {dtype.name}")
    return np.array(values.tolist(), dtype)


def _decode_outputs(header: Mapping[str, Any], names: Sequence[str]) -> dict[str, bool]:
    binary_by_default = header.get("parameters", {}).get("binary_data_output", False)
    wanted = {}
    for entry in header.get("outputs") or [{"name": name} for name in names]:
        parameters = entry.get("parameters", {})
        if entry["name"] not in names:
            raise InvalidError(f"the model has no output '{entry['name']}'")
        for extension in parameters.keys() & {"classification", "shared_memory_region"}:
            raise InvalidError(f"the parameter '{extension}' is not served")
        wanted[entry["name"]] = bool(parameters.get("binary_data", binary_by_default))
    return wanted
