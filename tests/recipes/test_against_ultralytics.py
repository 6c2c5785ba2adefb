from pathlib import Path

import numpy as np
import pytest

from deployval.core.opencv import cv2
from tests.recipes.support import PICTURES, assert_same_boxes, liven, loaded, predict, tensor_for

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]


def untrained(torch, architecture, channels=3):
    ultralytics = pytest.importorskip("ultralytics")
    from ultralytics.nn.tasks import DetectionModel

    model = ultralytics.YOLO(f"{architecture}.yaml")
    network = DetectionModel(f"{architecture}.yaml", ch=channels, nc=3, verbose=False)
    network.task, network.args = "detect", model.model.args
    model.model = network
    for name, bias in model.model.named_parameters():
        if "cv3" in name and name.endswith("2.bias"):
            torch.nn.init.constant_(bias, -2)
    liven(model.model, 64, channels)
    return model


def their_validation(dataset_class, validator, model, image, size, channels=3):
    """The tensor that their dataset makes, and their detections from the same network."""
    import torch

    Path("images").mkdir(exist_ok=True)
    Path("labels").mkdir(exist_ok=True)
    cv2.imwrite("images/a.png", image)
    Path("labels/a.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    Path("labels.cache").unlink(missing_ok=True)
    data = {"names": dict(enumerate("abc")), "channels": channels}
    sample = dataset_class(img_path="images", imgsz=size, augment=False, data=data)[0]
    tensor = sample["img"][None].float() / 255
    output = next(iter(model.engine.infer({"images": tensor.numpy()}).values()))
    found = validator.postprocess(torch.from_numpy(output))[0]
    return tensor, validator.scale_preds(found, {**sample, "imgsz": tensor.shape[2:]})


def detection_validator(final):
    from ultralytics.models.yolo.detect import DetectionValidator

    validator = DetectionValidator(args={"conf": 0.001, "iou": 0.6})
    validator.nc, validator.end2end = 3, final
    return validator


@pytest.mark.parametrize(
    ("architecture", "export", "channels"),
    [
        ("yolov5n", {"dynamic": True}, 3),
        ("yolov8n", {"nms": True, "conf": 0.1}, 3),
        ("yolo11n", {}, 1),
        ("yolo26n", {"nms": False}, 3),
    ],
    ids=["v5u-dynamic", "8-with-nms", "11-gray", "26-nms-free"],
)
def test_exports_are_fed_and_read_as_their_validator_does(torch, architecture, export, channels):
    maker = untrained(torch, architecture, channels)
    from ultralytics.data import YOLODataset

    path = maker.export(format="onnx", imgsz=64, simplify=False, **export)
    with loaded(path) as model:
        for image in PICTURES:
            if channels == 1:  # a decoder's own conversion to gray rounds differently
                image = np.repeat(image[..., :1], 3, axis=2)
            validator = detection_validator(final="nms" in export)
            tensor, theirs = their_validation(YOLODataset, validator, model, image, 64, channels)
            np.testing.assert_array_equal(tensor_for(model, image), tensor)
            assert_same_boxes(
                predict(model, image), theirs["bboxes"], theirs["conf"], theirs["cls"]
            )
        baked = [note for note in model.match.assumptions if "below 0.1 " in note]
        assert len(baked) == len(model.match.assumptions) == bool(export.get("nms"))


def test_a_live_model_and_its_export_that_is_not_square_find_what_their_predictor_finds(torch):
    maker = untrained(torch, "yolo11n")
    image = cv2.resize(PICTURES[0], (192, 100))
    path = maker.export(format="onnx", imgsz=(64, 96), simplify=False)
    theirs = maker.predict(image, imgsz=(64, 96), rect=False, conf=0.001, iou=0.6)[0].boxes
    best_class = {"base": "ultralytics", "head": {"candidates": "best"}}  # as `predict` keeps
    for source, size in ((path, None), (maker, (64, 96))):
        with loaded(source, imgsz=size) as model:
            assert model.recipe.resize.size == (64, 96)
        with loaded(source, imgsz=size, recipe=best_class) as model:
            assert_same_boxes(predict(model, image), theirs.xyxy, theirs.conf, theirs.cls, 0.05)


def test_rtdetr_is_fed_and_read_as_their_validator_does(torch):
    ultralytics = pytest.importorskip("ultralytics")
    from ultralytics.models.rtdetr.val import RTDETRDataset, RTDETRValidator

    Path("rtdetr-tiny.yaml").write_text(
        "nc: 3\n"
        "backbone: [[-1, 1, Conv, [16, 8, 8, 0]],"
        " [-1, 1, Conv, [16, 3, 2]], [-1, 1, Conv, [16, 3, 2]]]\n"
        "head: [[[0, 1, 2], 1, RTDETRDecoder, [nc, 32, 20, 4, 4, 1, 32]]]\n"
    )
    maker = ultralytics.RTDETR("rtdetr-tiny.yaml")
    liven(maker.model, 64)
    validator = RTDETRValidator(args={"conf": 0.001, "imgsz": 64})
    with loaded(maker.export(format="onnx", imgsz=64, simplify=False)) as model:
        for image in PICTURES:
            tensor, theirs = their_validation(RTDETRDataset, validator, model, image, 64)
            np.testing.assert_array_equal(tensor_for(model, image), tensor)
            validator.jdict, validator.class_map = [], [0, 1, 2]
            batch = {"im_file": "a.png", "ori_shape": image.shape[:2], "imgsz": (64, 64)}
            validator.pred_to_json(theirs, batch)
            boxes = np.array([row["bbox"] for row in validator.jdict])
            boxes[:, 2:] += boxes[:, :2]
            assert_same_boxes(predict(model, image), boxes, theirs["conf"], theirs["cls"])
