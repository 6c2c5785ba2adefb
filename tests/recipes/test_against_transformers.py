import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import deployval
from deployval.core.opencv import cv2
from deployval_engines import EngineError
from tests.recipes.support import PICTURES, assert_same_boxes, loaded, predict, rgb, tensor_for

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]
DETR = "facebook/detr-resnet-50"


def assert_like_transformers(model, network, processor, image):
    import torch

    inputs = processor(images=rgb(image), return_tensors="pt")
    np.testing.assert_allclose(tensor_for(model, image), inputs["pixel_values"], atol=1e-5)
    with torch.no_grad():
        theirs = processor.post_process_object_detection(
            network(**inputs), threshold=0, target_sizes=[image.shape[:2]]
        )[0]
    ours = predict(model, image, conf=0)
    assert_same_boxes(ours, theirs["boxes"], theirs["scores"], theirs["labels"], 0.02, 1e-4)
    return ours


def test_detr_from_the_hub_finds_what_transformers_finds(test_data):
    transformers = pytest.importorskip("transformers")
    network = transformers.AutoModelForObjectDetection.from_pretrained(DETR)
    processor = transformers.AutoImageProcessor.from_pretrained(DETR, backend="pil")
    with loaded(f"hf:{DETR}") as model:
        for path in sorted((test_data / "coco").rglob("*.jpg"))[:3]:
            ours = assert_like_transformers(model, network, processor, cv2.imread(str(path)))
            assert ours.scores[0] > 0.9


def export(torch, network, path):
    module = logits_and_boxes(network)
    torch.onnx.export(
        module, (torch.rand(1, 3, 96, 128),), path, dynamo=False, opset_version=17,
        input_names=["pixel_values"], output_names=["logits", "pred_boxes"],
        dynamic_axes={"pixel_values": {2: "height", 3: "width"}},
    )  # fmt: skip


def logits_and_boxes(network):
    import torch

    class Module(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, pixel_values):
            result = self.network(pixel_values=pixel_values)
            return result.logits, result.pred_boxes

    return Module().eval()


def test_compare_passes_the_onnx_export_of_detr(torch, test_data):
    transformers = pytest.importorskip("transformers")
    network = transformers.AutoModelForObjectDetection.from_pretrained(DETR)
    network.config.save_pretrained("export")
    transformers.AutoImageProcessor.from_pretrained(DETR).save_pretrained("export")
    export(torch, network, "export/model.onnx")

    result = deployval.compare(
        f"hf:{DETR}",
        "export/model.onnx",
        data=test_data / "coco",
        limit=4,
        imgsz=320,
        verbose=False,
    )

    (candidate,) = result.candidates
    assert candidate.verdict == "pass"
    assert candidate.reference > 0.2 and abs(candidate.delta) < 1e-4


def tiny(transformers, name):
    resnet = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[2, 3, 4]
    )
    layers = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "num_queries": 40}
    layers |= {"backbone_config": resnet, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    pyramid = {"encoder_in_channels": [8] * 3, "encoder_hidden_dim": 32}
    settings = {
        "Yolos": {"hidden_size": 24, "num_hidden_layers": 1, "intermediate_size": 24},
        "RTDetr": {**layers, **pyramid, "decoder_in_channels": [32] * 3},
    }.get(name, layers)
    config = getattr(transformers, f"{name}Config")(num_labels=5, **settings)
    size = (
        {"height": 64, "width": 96}
        if name == "RTDetr"
        else {"shortest_edge": 90, "longest_edge": 140}
    )
    processor = getattr(transformers, f"{name}ImageProcessorPil")(size=size)
    return getattr(transformers, f"{name}ForObjectDetection")(config).eval(), processor


@pytest.mark.parametrize("name", ["Detr", "ConditionalDetr", "DeformableDetr", "Yolos", "RTDetr"])
def test_a_saved_folder_finds_what_transformers_finds(torch, name):
    network, processor = tiny(pytest.importorskip("transformers"), name)
    network.save_pretrained("saved")
    processor.save_pretrained("saved")
    with loaded("saved") as model:
        for image in PICTURES:
            assert_like_transformers(model, network, processor, image)


def test_a_live_model_takes_the_preprocessor_that_lies_where_it_came_from(torch):
    network, processor = tiny(pytest.importorskip("transformers"), "Detr")
    network.save_pretrained("saved")
    processor.save_pretrained("saved")
    live = type(network).from_pretrained("saved").train()
    with loaded(live) as model:
        assert_like_transformers(model, network, processor, PICTURES[0])
    assert live.training


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"decoder_layers": 3}, "left random"),
        ({"architectures": ["Own"], "auto_map": {"AutoModel": "own.Own"}}, "trust=True"),
        ({"architectures": ["pipeline"]}, "no architecture 'pipeline'"),
    ],
)
def test_a_folder_that_cannot_be_run_as_it_is_is_refused(torch, changes, message):
    tiny(pytest.importorskip("transformers"), "Detr")[0].save_pretrained("saved")
    config = Path("saved/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    Path("saved/own.py").write_text("open('ran', 'w')")
    with pytest.raises(EngineError, match=message), loaded("saved"):
        pass
    assert not Path("ran").exists()


def test_a_hub_model_opens_quietly_in_a_fresh_process(torch):
    code = "from deployval_engines import open_engine; open_engine('hf:timm/resnet18.a1_in1k')"
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert "Fetching" not in finished.stdout + finished.stderr


def test_a_model_whose_images_are_padded_is_given_the_mask(torch):
    transformers = pytest.importorskip("transformers")
    network, _ = tiny(transformers, "Detr")
    processor = transformers.DetrImageProcessorPil(
        size={"max_height": 128, "max_width": 128}, pad_size={"height": 128, "width": 128}
    )
    network.save_pretrained("saved")
    processor.save_pretrained("saved")
    with torch.no_grad():
        logits = network(**processor(images=rgb(PICTURES[0]), return_tensors="pt")).logits
    right = logits[0].softmax(-1)[:, :-1].amax(-1).sort(descending=True).values
    with loaded("saved") as model:
        assert "pixel_mask" in [spec.name for spec in model.engine.info.inputs]
        np.testing.assert_allclose(predict(model, PICTURES[0], conf=0).scores, right, atol=1e-6)
