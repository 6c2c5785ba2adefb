"""PyTorch's forms go through the same rows as an export."""

import pytest

import deployval
from tests.support.demo import run_cli

pytestmark = pytest.mark.full


def test_a_torchscript_file_and_a_live_module_are_timed(tmp_path, capsys):
    import torch

    module, path = torch.nn.Conv2d(3, 4, 3), tmp_path / "conv.torchscript"
    torch.jit.trace(module, torch.zeros(1, 3, 32, 32)).save(path)
    options = ("--imgsz", "32", "--batch", "2", "--threads", "1", "--samples", "5")

    done = run_cli(capsys, "bench", path, *options, "--json")
    live = deployval.bench(module, imgsz=32, batch=2, threads=1, samples=5, verbose=False)

    assert done.status == 0
    for row in (*done.json["rows"], *live.document["rows"]):
        assert (row["engine"], row["device"], row["precision"]) == ("pytorch", "cpu", "fp32")
        assert [list(shape) for shape in row["input_shapes"].values()] == [[2, 3, 32, 32]]
        assert row["metrics"]["speed/images_seen"] == 10
    assert len(done.json["rows"]) == len(live.document["rows"]) == 1
    assert module.training
