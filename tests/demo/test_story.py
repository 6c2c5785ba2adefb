from pathlib import Path

from tests.support.demo import run_cli


def test_the_demo_passes_one_export_fails_the_other_and_says_why(capsys):
    finished = run_cli(capsys, "demo", "--json")

    story = finished.json
    assert finished.status == 0
    assert story["metrics"]["metrics/mAP50"] > 0.8
    assert [candidate["verdict"] for candidate in story["candidates"]] == ["pass", "fail"]
    assert story["findings"][0]["cause"] == "channel_order"
    assert Path(story["report"]).is_file() and story["report"] in finished.err


def test_the_demo_never_replaces_a_users_own_models(capsys, tmp_path):
    for name in ("broken.onnx", "model.onnx"):
        (tmp_path / name).write_text("mine")

    finished = run_cli(capsys, "demo", "--save-dir", ".", "--exist-ok")

    assert finished.status == 2
    assert (tmp_path / "model.onnx").read_text() == "mine"
