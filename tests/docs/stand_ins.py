"""The files that a page names besides the demo's, mostly small generated ones under those names."""

import shutil
from pathlib import Path

from tests.docs.pages import ROOT
from tests.support.task_cases import images, instances, maps

_CASES = {case.name: case for case in (*instances.CASES, *maps.CASES, *images.CASES)}
# By page: a task, the name of its dataset, and the names of its model.
_NAMED = {
    "object-tasks": [
        ("segment", "coco-seg.yaml", "yolo11n-seg.onnx"),
        ("pose", "coco-pose.yaml", "yolo11n-pose.onnx"),
        ("obb", "dota.yaml", "yolo11n-obb.onnx"),
    ],
    "dense-tasks": [
        ("semantic", "cityscapes.yaml", "segformer.onnx"),
        ("depth", "nyu.yaml", "depth.onnx", "depth_int8.onnx"),
    ],
    "image-tasks": [
        ("edge", "bsds.yaml", "teed.onnx"),
        ("restore", "set14.yaml", "quicksrnet.onnx", "quicksrnet_int8.onnx"),
        ("ocr", "receipts", "det.onnx"),
    ],
}


def supply_generated_files(page):
    for task, data_name, *model_names in _NAMED.get(page.stem, ()):
        model, data = _CASES[task].build(Path("generated").absolute())
        _offer_dataset(data, data_name)
        for name in model_names:
            shutil.copy(model, name)
    if page.stem == "image-tasks":
        for name in ("rec.onnx", "rec_int8.onnx"):
            shutil.copy(images.OCR.options("generated")["recognizer"], name)
    if page.stem == "compare":
        _copy(sorted(Path("shapes/images/val").iterdir())[:40], "photos")
    if page.stem == "engines":
        Path("tools").symlink_to(ROOT / "tools")


def supply_photos(test_data):
    """A few real ones, for the models from the hub."""
    shutil.copyfile(test_data / "coco8/data.yaml", "coco.yaml")
    for folder in ("images/val", "labels/val"):
        _copy(sorted((test_data / "coco8" / folder).iterdir())[:1], folder)
    for folder in sorted((test_data / "imagenet100/val").iterdir())[:5]:
        _copy(folder.iterdir(), f"imagenet/val/{folder.name}")


def _copy(files, folder):
    Path(folder).mkdir(parents=True)
    for file in files:
        shutil.copyfile(file, Path(folder, file.name))


def _offer_dataset(data, name):
    if data.is_dir():
        data.rename(name)
    else:
        Path(name).write_text(f"path: {data.parent}\n{data.read_text()}")
