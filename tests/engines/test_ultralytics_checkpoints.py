import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from deployval_engines import EngineError, EngineSettings, open_engine
from deployval_engines.conformance.checks import relative_error
from tests.engines.test_pytorch import Calls

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]

NOT_ABOUT_THE_MODEL = {"description", "date", "license", "docs", "args"}
SIDE = 64


@pytest.fixture
def ultralytics(torch):
    return pytest.importorskip("ultralytics")


def pixels(side=SIDE, batch=1):
    return {"images": np.random.default_rng(side).random((batch, 3, side, side), np.float32)}


def save_untrained(torch, ultralytics, architecture):
    """As training saves it: in FP16, with statistics that keep the activations alive."""
    torch.manual_seed(0)
    network = ultralytics.YOLO(architecture).model
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
            layer.reset_running_stats()
            torch.nn.init.constant_(layer.weight, 0.3)
    with torch.no_grad():
        network.train()(torch.rand(8, 3, SIDE, SIDE))
    network.args = ultralytics.utils.IterableSimpleNamespace(imgsz=SIDE)
    torch.save({"ema": network.half(), "model": None, "train_args": {"imgsz": SIDE}}, "best.pt")
    return "best.pt"


def assert_alike(checkpoint, export, feed):
    with closing(open_engine(checkpoint)) as ours, closing(open_engine(export)) as theirs:
        found, right = ours.infer(feed), theirs.infer(feed)
    assert {k: v for k, v in ours.info.metadata.items() if k != "args"} == {
        k: v for k, v in theirs.info.metadata.items() if k not in NOT_ABOUT_THE_MODEL
    }
    assert list(found) == list(right)
    for name, array in right.items():
        assert found[name].dtype == array.dtype
        if array.dtype.kind == "f":
            assert array.std() > 0 and relative_error(found[name], array) < 1e-4
        else:
            assert np.mean(found[name] != array) < 1e-3  # near ties in a class map


def test_a_real_checkpoint_matches_its_export(ultralytics, test_data):
    assert_alike(test_data / "models/yolo11n.pt", test_data / "models/yolo11n.onnx", pixels(640))


@pytest.mark.parametrize(
    "architecture",
    [
        "yolo26n",
        "yolov8n-seg",
        "yolov8n-pose",
        "yolov8n-obb",
        "yolov8n-cls",
        "yolo26n-sem",
        "yolo26n-depth",
    ],
)
def test_every_task_matches_its_default_export(architecture, torch, ultralytics):
    checkpoint = save_untrained(torch, ultralytics, f"{architecture}.yaml")
    export = ultralytics.YOLO(checkpoint).export(format="onnx", simplify=False)

    assert_alike(checkpoint, export, pixels())


def test_a_live_or_fused_model_runs_like_its_file_and_is_left_alone(torch, ultralytics):
    checkpoint = save_untrained(torch, ultralytics, "yolov8n.yaml")
    live, fused = ultralytics.YOLO(checkpoint), ultralytics.YOLO(checkpoint)
    torch.save({"model": fused.model.fuse()}, "fused.pt")

    outputs = []
    for model in (checkpoint, live, live.model, "fused.pt"):
        with closing(open_engine(model)) as engine:
            outputs.append(engine.infer(pixels())["output0"])

    assert all(relative_error(output, outputs[0]) < 1e-5 for output in outputs)
    assert not live.model.model[-1].export and not live.model.is_fused()


def test_streams_with_different_sizes_do_not_share_anchors(ultralytics, test_data):
    feeds = [pixels(side) for side in (32, 64, 96) * 4]
    settings = EngineSettings(streams=2, threads=1)
    with closing(open_engine(test_data / "models/yolo11n.pt", settings=settings)) as engine:
        serial = [engine.infer(feed)["output0"] for feed in feeds]
        with ThreadPoolExecutor(engine.info.streams) as pool:
            together = [outputs["output0"] for outputs in pool.map(engine.infer, feeds)]

    assert engine.info.streams == 2
    assert all(map(np.array_equal, serial, together))


def test_a_foreign_function_is_refused_and_not_run(torch, ultralytics, tmp_path):
    layer, marker = ultralytics.nn.modules.Conv(3, 3), tmp_path / "ran"
    torch.save({"model": layer, "extra": Calls(os.mkdir, str(marker))}, "a.pt")

    with pytest.raises(EngineError, match=r"names \w+\.mkdir.*trust=True"):
        open_engine("a.pt")
    assert not marker.exists()


def test_opening_is_silent_and_leaves_the_process_alone(ultralytics, test_data, tmp_path):
    code = f"""
import os, numpy, torch, PIL.Image, deployval_engines
state = lambda: (dict(os.environ), PIL.Image.open, str(numpy.ones(2) / 3))
before = state()
deployval_engines.open_engine({str(test_data / "models/yolo11n.pt")!r}).close()
assert state() == before
"""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("YOLO_")}
    environment["YOLO_CONFIG_DIR"] = str(tmp_path)

    child = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)

    assert (child.returncode, child.stdout, child.stderr) == (0, b"", b"")
