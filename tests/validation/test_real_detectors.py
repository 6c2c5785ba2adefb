"""Real models on real photos, against what their makers' pipelines and pycocotools score."""

import json

import pytest

from deployval import Model
from tests.support.demo import MAP, accuracy


def expected(test_data, model, data):
    entries = json.loads((test_data / "expected.json").read_text())
    return next(e["metrics"] for e in entries if (e["model"], e["data"]) == (model, data))


def test_yolo11n_scores_as_its_maker_does_on_yolo_labels(test_data):
    metrics = Model(test_data / "models/yolo11n.onnx").val(test_data / "coco8/data.yaml")

    wanted = expected(test_data, "models/yolo11n.onnx", "coco8/data.yaml")
    assert {key: metrics[key] for key in wanted} == pytest.approx(wanted, abs=0.002)


@pytest.mark.full
@pytest.mark.parametrize(
    ("model", "tolerance"), [("yolo11n.onnx", 0.001), ("yolox_nano.onnx", 0.002)]
)
def test_exports_score_as_their_makers_do_on_coco(test_data, real_run, model, tolerance):
    metrics = real_run(model).metrics

    wanted = expected(test_data, f"models/{model}", "coco")
    assert {key: metrics[key] for key in wanted} == pytest.approx(wanted, abs=tolerance)


@pytest.mark.full
def test_a_checkpoint_scores_as_its_export_does(real_run):
    checkpoint, export = real_run("yolo11n.pt").metrics, real_run("yolo11n.onnx").metrics

    assert list(checkpoint) == list(export)
    assert accuracy(checkpoint) == pytest.approx(accuracy(export), abs=1e-4)


@pytest.mark.full
def test_openvino_scores_as_onnx_runtime_does(test_data):
    model = Model(test_data / "models/yolo11n.onnx", data=test_data / "coco", limit=40)

    assert model.val(engine="openvino")[MAP] == pytest.approx(model.val()[MAP], abs=0.001)


@pytest.mark.full
def test_the_three_scorers_agree_on_real_detections(real_run):
    run = real_run("yolo11n.onnx")

    for backend in ("faster-coco-eval", "pycocotools"):
        scores = type(run.task)(run.record.scoring, backend).reduce(run.evidence)
        assert scores.metrics == pytest.approx(accuracy(run.metrics), abs=1e-9)
