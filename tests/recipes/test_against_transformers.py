import numpy as np
import pytest

from deployval.core.opencv import cv2
from tests.recipes.support import assert_same_boxes, loaded, predict, tensor_for

pytestmark = pytest.mark.full
DETR = "facebook/detr-resnet-50"


def assert_like_transformers(model, network, processor, image):
    import torch

    inputs = processor(images=np.ascontiguousarray(image[..., ::-1]), return_tensors="pt")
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
