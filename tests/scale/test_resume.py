import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from deployval import DeployvalError, Model, Run
from deployval.datasets.dataset import Dataset
from deployval.pipeline import runner
from deployval.runs import folders
from deployval.runs.folders import locked
from tests.support.demo import MODEL, accuracy
from tests.support.graphs import edited, multiply_output

# A run that stores a chunk after every image, and hangs on the image that it is told to.
STALLING = """
import pathlib, signal, sys, time
from deployval.cli import main
from deployval.datasets.dataset import Dataset
from deployval.pipeline import runner

signal.signal(signal.SIGINT, signal.default_int_handler)
runner.CHUNK_SECONDS, load, stall_at = 0, Dataset.load, int(sys.argv.pop())

def stalling(self, index, cache=None):
    if index >= stall_at:
        pathlib.Path("stalled").touch()
        time.sleep(0.5)
    return load(self, index, cache)

Dataset.load = stalling
sys.exit(main())
"""


def val(data, model=MODEL, **options):
    return Model(model).val(data, verbose=False, **options)


@pytest.fixture(scope="module")
def whole(shapes, tmp_path_factory):
    return accuracy(val(shapes, save_dir=tmp_path_factory.mktemp("whole")))


def interrupt(data, monkeypatch, at=30, **options):
    load = Dataset.load

    def failing(self, index, cache=None):
        if index == at:
            raise KeyboardInterrupt
        return load(self, index, cache)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Dataset, "load", failing)
        val(data, workers=0, **options)


def test_a_run_killed_at_several_moments_ends_with_the_same_metrics(shapes, whole, tmp_path):
    for image, sent in ((0, signal.SIGKILL), (17, signal.SIGINT), (41, signal.SIGKILL)):
        call = ["val", MODEL, "--data", shapes, "--save-dir", "out", "--resume", image]
        process = subprocess.Popen([sys.executable, "-c", STALLING, *map(str, call)])
        while not (tmp_path / "stalled").exists():
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(sent)
        assert process.wait() == (130 if sent == signal.SIGINT else -sent)
        assert Run.open("out").record.status == "incomplete"
        (tmp_path / "stalled").unlink()

    resumed = val(shapes, save_dir="out", resume=True)

    assert accuracy(resumed) == whole
    assert resumed["speed/images_seen"] == 60


def test_resume_finds_the_run_and_redoes_nothing(shapes, whole, monkeypatch):
    interrupt(shapes, monkeypatch)
    loaded, load = [], Dataset.load
    monkeypatch.setattr(Dataset, "load", lambda s, i, c=None: loaded.append(i) or load(s, i, c))

    assert accuracy(val(shapes, resume=True)) == whole
    assert sorted(loaded) == list(range(30, 60))


@pytest.mark.parametrize("writes", [10, 62, 63])  # a chunk, the joined evidence, the record
def test_a_run_that_filled_the_disk_can_be_resumed(shapes, whole, monkeypatch, writes):
    allowed = iter(range(writes))

    def sync(descriptor):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(DeployvalError, match="No space left"):
        patch.setattr(runner, "CHUNK_SECONDS", 0)
        patch.setattr(os, "fsync", sync)
        val(shapes, save_dir="out")

    assert accuracy(val(shapes, save_dir="out", resume=True)) == whole


def test_resume_refuses_a_changed_model_setting_or_image(shapes, monkeypatch, tmp_path):
    data = shutil.copytree(shapes.parent, tmp_path / "shapes") / shapes.name
    interrupt(data, monkeypatch, save_dir="out")
    again = {"save_dir": "out", "resume": True}

    with pytest.raises(DeployvalError, match="weights"):
        val(data, edited(tmp_path / "other.onnx", multiply_output(1)), **again)
    with pytest.raises(DeployvalError, match="iou: 0.6 and 0.7"):
        val(data, iou=0.7, **again)
    images = sorted((data.parent / "images/val").iterdir())
    shutil.copy(images[1], images[2])
    with pytest.raises(DeployvalError, match=images[2].name):
        val(data, **again)


def test_two_runs_at_once_never_share_a_folder(shapes, tmp_path):
    (tmp_path / "out").mkdir()

    with locked(tmp_path / "out"), pytest.raises(DeployvalError, match="Another run"):
        val(shapes, save_dir="out", exist_ok=True)


def stored(folder):
    run = Run.open(folder)
    return run.metrics, len(run.evidence), Path(folder, "config.yaml").read_text()


def test_a_run_stays_until_its_replacement_is_complete(shapes, whole, monkeypatch, tmp_path):
    val(shapes, limit=4, save_dir="out", save_json=True)
    before = stored("out")
    overflowing = edited(tmp_path / "nan.onnx", multiply_output(float("nan")))

    with pytest.raises(DeployvalError, match="NaN"):
        val(shapes, overflowing, save_dir="out", exist_ok=True)
    interrupt(shapes, monkeypatch, save_dir="out", exist_ok=True)
    assert stored("out") == before and Path("out/predictions.json").exists()

    loaded, load = [], Dataset.load
    monkeypatch.setattr(Dataset, "load", lambda s, i, c=None: loaded.append(i) or load(s, i, c))
    assert accuracy(val(shapes, save_dir="out", exist_ok=True, resume=True)) == whole
    assert sorted(loaded) == list(range(30, 60)) and stored("out")[1] == 60
    assert {p.name for p in Path("out").iterdir()} == {"config.yaml", "evidence.npz", "run.json"}


@pytest.mark.parametrize("renames", range(8))  # five files are written, and three moved up
def test_a_replacement_that_stops_at_any_step_can_be_resumed(shapes, monkeypatch, renames):
    expected = accuracy(val(shapes, limit=5))
    val(shapes, limit=4, save_dir="out")
    before, allowed, rename = stored("out"), iter(range(renames)), Path.replace

    def failing(source, target):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        return rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", failing)
        patch.setattr(runner, "CHUNK_SECONDS", 60)
        val(shapes, limit=5, save_dir="out", exist_ok=True)

    assert renames > 5 or stored("out") == before
    val(shapes, limit=5, save_dir="out", exist_ok=True, resume=renames > 0)
    assert (accuracy(stored("out")[0]), stored("out")[1]) == (expected, 5)
    assert "limit: 5" in stored("out")[2]


def test_resume_finds_a_run_whose_name_got_a_number(shapes, whole, monkeypatch):
    val(shapes, limit=4, project="nightly")
    interrupt(shapes, monkeypatch, project="nightly")

    assert accuracy(val(shapes, project="nightly", resume=True)) == whole
    assert [stored(f"nightly/{name}")[1] for name in ("exp", "exp2")] == [4, 60]


def test_skip_bad_that_is_added_on_resuming_is_recorded(shapes, tmp_path):
    data = shutil.copytree(shapes.parent, tmp_path / "shapes") / shapes.name
    sorted((data.parent / "images/val").iterdir())[40].write_bytes(b"not a picture")
    with pytest.raises(DeployvalError, match="skip_bad"):
        val(data, save_dir="out")

    assert val(data, save_dir="out", resume=True, skip_bad=True)["speed/images_seen"] == 59
    assert Run.open("out").record.options["skip_bad"]


def test_a_loss_is_not_continued_with_another_function_or_batch(shapes, monkeypatch):
    first = dict(save_dir="out", val_loss=True, loss_fn=lambda _, targets: len(targets), batch=2)
    interrupt(shapes, monkeypatch, **first)

    for name, value in (("batch", 3), ("loss_fn", lambda *_: 0), ("val_loss", False)):
        with pytest.raises(DeployvalError, match=f"losses differ .{name}"):
            val(shapes, **{**first, name: value}, resume=True)
    assert val(shapes, **first, resume=True)["metrics/loss"] == 2


def test_a_lock_on_a_file_that_its_holder_has_removed_is_no_lock(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "_lock", lambda _: (tmp_path / ".lock").unlink())

    with pytest.raises(DeployvalError, match="Another run"), locked(tmp_path):
        pass
