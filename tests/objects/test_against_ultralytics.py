"""Untrained networks, exported by Ultralytics and read by its own functions."""

import json
from pathlib import Path

import numpy as np
import pytest

from deployval import Model
from deployval.core.boxes import corners_to_xywh
from deployval.core.opencv import cv2
from tests.objects.likeness import assert_same_keypoints, assert_same_rectangles, mask_difference
from tests.recipes.support import liven, loaded, picture, predict, rgb, tensor_for
from tests.support.demo import accuracy
from tests.support.graphs import drop_metadata, edited

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]

SIDE = 64
IMAGES = [picture(40, SIDE), picture(SIDE, 49, seed=1), picture(SIDE, SIDE, seed=2)]


def untrained(torch, architecture):
    ultralytics = pytest.importorskip("ultralytics")
    maker = ultralytics.YOLO(f"{architecture}.yaml")
    shape = {"data_kpt_shape": (4, 2)} if architecture == "yolo11n-pose" else {}
    maker.model = type(maker.model)(f"{architecture}.yaml", nc=3, verbose=False, **shape)
    maker.model.task, maker.model.args = maker.task, {"imgsz": SIDE, "data": None}
    maker.model.names = dict(enumerate("abc"))
    for name, bias in maker.model.named_parameters():
        if ".cv3." in name.replace("one2one_", "") and name.endswith("2.bias"):
            torch.nn.init.constant_(bias, -2)
    liven(maker.model, SIDE)
    return maker


def assert_read_as_ultralytics_does(torch, model, image, final):
    from ultralytics.utils import nms, ops

    task, size, canvas = model.recipe.task, image.shape[:2], (SIDE, SIDE)
    outputs = model.engine.infer({"images": tensor_for(model, image)})
    outputs = [torch.from_numpy(output) for output in outputs.values()]
    settings = dict(nc=3, multi_label=True, end2end=final, rotated=task == "obb")
    rows = nms.non_max_suppression(outputs[0], 0.001, 0.6, max_time_img=100, **settings)[0]
    ours, scores, classes, extra = predict(model, image), rows[:, 4], rows[:, 5], rows[:, 6:]
    boxes = ops.scale_boxes(canvas, rows[:, :4].clone(), size, xywh=task == "obb")
    if task == "segment":
        masks = ops.process_mask_native(outputs[1][0], extra, rows[:, :4], canvas)
        masks = ops.scale_masks(masks[None], size)[0]
        assert mask_difference(ours, scores, classes, boxes, masks) < 1e-3
    elif task == "pose":
        points = ops.scale_coords(
            canvas, extra.reshape(len(rows), ours.keypoints.shape[1], -1), size
        )
        points = np.concatenate([points, np.ones_like(points)], axis=2)[..., :3]
        assert_same_keypoints(ours, scores, classes, points)
    else:
        assert_same_rectangles(ours, scores, classes, torch.cat([boxes, extra], dim=1))


def labeled_by(model):
    """A dataset whose labels are some of the model's own predictions."""
    images, annotations = [], []
    Path("set").mkdir()
    for index, image in enumerate(IMAGES):
        cv2.imwrite(f"set/{index}.png", image)
        size = dict(zip(("height", "width"), image.shape, strict=False))
        images.append({"id": index, "file_name": f"{index}.png", **size})
        found = predict(model, image)
        for row in np.flatnonzero((corners_to_xywh(found.boxes)[:, 2:] > 2).all(axis=1))[:8:2]:
            entry = {"image_id": index, "category_id": int(found.classes[row])}
            entry["bbox"] = corners_to_xywh(found.boxes)[row].tolist()
            if found.masks is not None:
                counts = found.masks[row].decode()
                entry["segmentation"] = {"size": image.shape[:2], "counts": counts}
            elif found.keypoints is not None:
                entry["keypoints"] = [
                    v for x, y, _ in found.keypoints[row].tolist() for v in (x, y, 2)
                ]
            else:
                entry["obb"] = found.rotated[row].tolist()
            annotations.append({"id": len(annotations), **entry})
    categories = [{"id": index, "name": name} for index, name in enumerate("abc")]
    document = {"images": images, "annotations": annotations, "categories": categories}
    Path("set/_annotations.coco.json").write_text(json.dumps(document))
    return "set"


def assert_engines_agree(maker, export, data):
    models = [Model(source) for source in (maker, export)]
    pytorch, onnx = (model.val(data, imgsz=SIDE, verbose=False) for model in models)

    assert [model.last_run.record.setup.engine for model in models] == ["pytorch", "onnxruntime"]
    assert list(pytorch) == list(onnx) and onnx[models[1].last_run.task.main_key] > 0.05
    assert accuracy(pytorch) == pytest.approx(accuracy(onnx), abs=1e-6)


@pytest.mark.parametrize("architecture", ["yolov8n-seg", "yolo11n-pose", "yolov8n-obb"])
def test_raw_exports_are_read_as_theirs_and_score_as_in_pytorch(torch, architecture):
    maker = untrained(torch, architecture)
    export = maker.export(format="onnx", imgsz=SIDE, simplify=False)

    with loaded(export) as model:
        for image in IMAGES:
            assert_read_as_ultralytics_does(torch, model, image, final=False)
        data = labeled_by(model)
    assert_engines_agree(maker, export, data)
    if maker.task == "segment":
        with loaded(edited(Path("bare.onnx"), drop_metadata, export)) as bare:
            assert bare.recipe.head == model.recipe.head and bare.match.assumptions


@pytest.mark.parametrize(
    ("architecture", "nms"),
    [("yolo26n-seg", False), ("yolo26n-obb", False), ("yolov8n-pose", True)],
)
def test_final_exports_are_read_as_theirs(torch, architecture, nms):
    settings = {"nms": nms, "conf": 0.05} if nms else {"nms": nms}
    export = untrained(torch, architecture).export(
        imgsz=SIDE, format="onnx", simplify=False, **settings
    )

    with loaded(export) as model:
        assert_read_as_ultralytics_does(torch, model, IMAGES[0], final=True)


def test_a_classifier_is_fed_as_theirs_and_scores_as_in_pytorch(torch):
    maker = untrained(torch, "yolov8n-cls")
    from PIL import Image
    from ultralytics.data.augment import classify_transforms

    export = maker.export(format="onnx", imgsz=SIDE, simplify=False)
    with loaded(export) as model:
        for seed in range(12):
            image = picture(70 + 9 * seed, 121, seed)
            theirs = classify_transforms(SIDE)(Image.fromarray(rgb(image)))
            np.testing.assert_allclose(tensor_for(model, image)[0], theirs, atol=1e-6)
            folder = Path("set", "abc"[(predict(model, image).scores.argmax() + seed // 9) % 3])
            folder.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(folder / f"{seed}.png"), image)

    assert_engines_agree(maker, export, "set")
