import numpy as np
import pytest
from pycocotools.coco import COCO

from deployval.datasets.summary import summarize
from tests.datasets.builders import opened


@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("roboflow_yolo", "detect"),
        ("coco8-seg", "segment"),
        ("coco8-pose", "pose"),
        ("dota8", "obb"),
    ],
)
def test_every_row_of_a_real_yolo_export_is_read(test_data, name, task):
    summary = summarize(opened(test_data / name, task))
    files = [file for file in (test_data / name).rglob("*.txt") if "labels" in file.parts]
    assert summary["objects"] == sum(len(file.read_text().splitlines()) for file in files) > 0
    assert summary["problems"] == []


@pytest.mark.parametrize(
    ("name", "task"), [("roboflow_coco", "detect"), ("coco", "segment"), ("coco", "pose")]
)
def test_real_coco_files_read_as_in_pycocotools(test_data, name, task):
    dataset = opened(test_data / name, task)
    reference = COCO(dataset.source)
    assert ([e.id for e in dataset.entries], dataset.problems) == (sorted(reference.imgs), ())
    for index, entry in enumerate(dataset.entries):
        truth, expected = dataset.labels.truth(index, entry.size), reference.imgToAnns[entry.id]
        found = zip(
            np.take(dataset.category_ids, truth.classes), truth.areas, truth.crowd, strict=True
        )
        assert list(found) == [(a["category_id"], a["area"], a["iscrowd"]) for a in expected]
        assert truth.boxes[:, :2].tolist() == [a["bbox"][:2] for a in expected]
        if task == "segment":
            assert list(truth.masks) == [reference.annToRLE(a)["counts"] for a in expected]
        if task == "pose":
            assert truth.keypoints.reshape(-1, 51).tolist() == [a["keypoints"] for a in expected]
