"""The protocol and the batching, without Ray."""

import json
from typing import Any

import numpy as np
import pytest
from support import model_from

import inferfuse
from inferfuse._batching import Batcher
from inferfuse._protocol import decode_request, encode_response

GOOD = {"name": "x", "datatype": "INT8", "shape": [2], "data": [1, 2]}


def test_json_goes_in_nested_and_comes_back_flat() -> None:
    body = {"id": "7", "inputs": [GOOD | {"shape": [2, 1], "data": [[1], [2]]}]}
    request = decode_request(json.dumps(body).encode(), None, ["x"])
    content, header_length = encode_response("m", request, request.inputs)
    assert header_length is None
    assert json.loads(content) == {
        "model_name": "m",
        "model_version": "1",
        "id": "7",
        "outputs": [GOOD | {"shape": [2, 1]}],
    }


@pytest.mark.parametrize("datatype", ["FP16", "FP32", "FP64"])
def test_numbers_that_json_lacks_travel_as_strings(datatype: str) -> None:
    tensor = {"name": "x", "datatype": datatype, "shape": [4], "data": ["NaN", "Infinity", 0.5, "-Infinity"]}
    request = decode_request(json.dumps({"inputs": [tensor]}).encode(), None, ["x"])
    np.testing.assert_array_equal(request.inputs["x"], [np.nan, np.inf, 0.5, -np.inf])
    content, _ = encode_response("m", request, request.inputs)
    assert json.loads(content, parse_constant=pytest.fail)["outputs"] == [tensor]


@pytest.mark.parametrize(
    "body",
    [
        [],
        {},
        {"inputs": 3},
        {"inputs": [GOOD, GOOD]},
        {"inputs": [GOOD], "outputs": [{"name": "z"}]},
        {"inputs": [GOOD], "outputs": [{"name": "y", "parameters": {"classification": 1}}]},
        *({"inputs": [GOOD | {"data": data}]} for data in ([1], [1, 1.5], [1, 300], [1, "2"], [1, None], [[1], 2])),
        *({"inputs": [GOOD | {"shape": shape}]} for shape in ([-1], [-1, -2], [2.0], 2)),
        *({"inputs": [GOOD | {"parameters": {"binary_data_size": size}}]} for size in (-1, 2, "2")),
        {"inputs": [GOOD | {"datatype": "BYTES"}]},
        {"inputs": [GOOD | {"data": [1, "NaN"]}]},
        {"inputs": [GOOD | {"datatype": "FP32", "data": ["NaN", "1"]}]},
        {"inputs": [GOOD], "id": float("nan")},
    ],
)
def test_refuses_a_malformed_request(body: object) -> None:
    with pytest.raises(inferfuse.InvalidError):
        decode_request(json.dumps(body).encode(), None, ["y"])


def test_joins_what_fits_and_a_bad_request_fails_alone(monkeypatch: pytest.MonkeyPatch) -> None:
    model = inferfuse.Model(
        model_from("g (int64[N,M] i) => (float[N,M] y) <float[3] w = {5, 6, 7}> { y = Gather(w, i) }")
    )
    shapes, run = [], model.run

    def watched(inputs: dict[str, Any]) -> dict[str, Any]:
        shapes.append(inputs["i"].shape)
        return run(inputs)

    monkeypatch.setattr(model, "run", watched)

    def answers(*indices: list[list[int]]) -> list[object]:
        results = Batcher(model, 4).run([{"i": np.array(each)} for each in indices])
        return ["error" if isinstance(result, Exception) else result["y"].tolist() for result in results]

    assert answers([[0]], [[1, 2]], [[1], [2]], [[2], [0]]) == [[[5]], [[6, 7]], [[6], [7]], [[7], [5]]]
    assert sorted(shapes) == [(1, 2), (2, 1), (4, 1)]
    assert answers([[0]], [[9]], [[2]] * 5) == [[[5]], "error", [[7]] * 5]


def test_batching_needs_a_free_first_dimension() -> None:
    with pytest.raises(inferfuse.InvalidError, match="'x'"):
        Batcher(inferfuse.Model(model_from("g (float[1] x) => (float[1] y) { y = Neg(x) }")), 2)
