import numpy as np
import pytest
from support import model_from

import inferfuse

HISTORY = model_from(
    """g (float[batch, new] x, float[batch, past] seen) => (float[batch, 1] total, float[] all) <int64[1] axis = {1}> {
        all = Concat<axis = 1>(seen, x)  total = ReduceSum(all, axis)
    }"""
)


def test_carries_reorders_sets_and_resets() -> None:
    context = inferfuse.Context(inferfuse.Model(HISTORY), carry={"seen": "all"})
    assert list(context.run({"x": [[1, 2], [10, 20]]})) == ["total"]
    context.reorder(np.array([1, 1, 0]))
    out = {"total": np.empty((3, 1), np.float32)}
    assert context.run({"x": [[1], [2], [3]]}, out)["total"].tolist() == [[31], [32], [6]]
    assert context.carried("seen").tolist() == [[10, 20, 1], [10, 20, 2], [1, 2, 3]]
    context.set_carried("seen", np.array([[100]], np.float32))
    assert context.run({"x": [[1]]})["total"].tolist() == [[101]]
    context.reset()
    assert context.run({"x": [[1], [2]]})["total"].tolist() == [[1], [2]]


def test_says_what_is_wrong() -> None:
    model = inferfuse.Model(HISTORY)
    with pytest.raises(inferfuse.InvalidError, match="cannot carry 'past'"):
        inferfuse.Context(model, carry={"past": "all"})
    context = inferfuse.Context(model, carry={"seen": "all"})
    with pytest.raises(inferfuse.InvalidError, match="'seen' is carried"):
        context.run({"x": [[1]], "seen": [[1]]})
    with pytest.raises(inferfuse.InvalidError, match="carries no input 'x'"):
        context.set_carried("x", [[1]])
    with pytest.raises(inferfuse.InvalidError, match="list of integers"):
        context.reorder(np.array([0.5]))
