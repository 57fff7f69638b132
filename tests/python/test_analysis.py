import pytest
from support import DIGITS, images

import inferfuse

MODEL = inferfuse.Model(DIGITS, device="cpu", threads=1)
FEED = {"image": images(0, 2)}


def test_inspect_reports_as_a_dict_and_as_text():
    report = inferfuse.inspect(MODEL, FEED)
    assert sum(report["operators"].values()) == 25
    assert f"25 nodes in, {len(report['kernels'])} kernels out" in str(report)
    with pytest.raises(inferfuse.InvalidError, match="'picture'"):
        inferfuse.inspect(MODEL, {"picture": images(0)})
    with pytest.raises(inferfuse.InvalidError, match="Model, not str"):
        inferfuse.inspect(str(DIGITS), FEED)
    with pytest.raises(inferfuse.InvalidError, match="dict of arrays by name, not ndarray"):
        inferfuse.inspect(MODEL, images(0))


def test_one_rule_needs_no_list():
    one, listed = (
        inferfuse.Model(DIGITS, device="cpu", disabled_rules=r) for r in ("fuse-epilogue", ["fuse-epilogue"])
    )
    assert inferfuse.inspect(one, FEED) == inferfuse.inspect(listed, FEED) != inferfuse.inspect(MODEL, FEED)


def test_profile_sets_the_fused_model_beside_the_unfused_one(tmp_path):
    report = inferfuse.profile(MODEL, FEED, iterations=1, html=tmp_path / "page.html")
    assert 0 < len(report["fused"]["kernels"]) < len(report["unfused"]["kernels"])
    assert "</html>" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert list(tmp_path.iterdir()) == [tmp_path / "page.html"]


def test_no_output_replaces_the_model(tmp_path):
    file = tmp_path / "model.onnx"
    file.write_bytes(DIGITS.read_bytes())
    (tmp_path / "link").symlink_to(file)
    model = inferfuse.Model(file, device="cpu")
    for name in ("model.onnx", "link"):
        with pytest.raises(inferfuse.InvalidError, match="would replace the model's own file"):
            inferfuse.profile(model, FEED, iterations=1, html=tmp_path / name)
        with pytest.raises(inferfuse.InvalidError, match="would replace the model's own file"):
            model.save_engine(tmp_path / name)
    assert file.read_bytes() == DIGITS.read_bytes()
    model.save_engine(tmp_path / "engine")
    inferfuse.Model(tmp_path / "engine", device="cpu").save_engine(tmp_path / "engine")
    assert inferfuse.verify(inferfuse.Model(tmp_path / "engine", device="cpu"), FEED)["passed"]


def test_verify_gives_a_verdict():
    assert inferfuse.verify(MODEL, FEED)["passed"]
    wrong = {"probabilities": MODEL.run(FEED)["probabilities"] + 0.01}
    assert not inferfuse.verify(MODEL, FEED, wrong)["passed"]
    assert inferfuse.verify(MODEL, FEED, wrong, tolerance=0.5)["passed"]
