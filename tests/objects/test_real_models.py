"""Real models on real photos, against what their makers' pipelines and pycocotools score."""

import shutil

import numpy as np
import pytest

from deployval import Model
from deployval.tasks.coco.backends import BACKENDS
from tests.support.demo import accuracy
from tests.validation.test_real_detectors import expected

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]


@pytest.mark.parametrize(
    ("model", "tolerance"), [("yolov8n-seg.onnx", 0.003), ("yolov8n-pose.onnx", 0.002)]
)
def test_exports_score_as_their_maker_does_on_coco(test_data, real_run, model, tolerance):
    metrics = real_run(model).metrics

    wanted = expected(test_data, f"models/{model}", "coco")
    assert {key: metrics[key] for key in wanted} == pytest.approx(wanted, abs=tolerance)


@pytest.mark.parametrize("model", ["yolov8n-seg.onnx", "yolov8n-pose.onnx"])
def test_the_three_scorers_and_the_resampler_agree_on_real_predictions(real_run, model):
    run = real_run(model)
    resampled = run.task.resampler(run.evidence)(np.ones(len(run.evidence), int))

    assert resampled == pytest.approx(run.metrics[run.task.main_key], abs=1e-9)
    for backend in BACKENDS[1:]:
        metrics = type(run.task)(run.task.scoring, backend).reduce(run.evidence).metrics
        assert metrics == pytest.approx(accuracy(run.metrics), abs=1e-9), backend


def test_resnet_18_scores_as_in_timm_from_the_hub_and_as_an_export(test_data, torch):
    timm = pytest.importorskip("timm")
    name, data = "timm/resnet18.a1_in1k", test_data / "imagenet100"
    model = Model(f"hf:{name}")
    from_hub = model.val(data, verbose=False)
    from huggingface_hub import hf_hub_download

    network = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    torch.onnx.export(network, (torch.zeros(1, 3, 224, 224),), "resnet.onnx", dynamo=False)
    shutil.copy(hf_hub_download(name, "config.json"), "config.json")
    exported = Model("resnet.onnx").val(data, verbose=False)

    wanted = expected(test_data, name, "imagenet100")
    assert {key: from_hub[key] for key in wanted} == wanted
    assert list(exported) == list(from_hub) and accuracy(exported) == accuracy(from_hub)
