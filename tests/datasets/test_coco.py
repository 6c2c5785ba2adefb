import json
import math

import numpy as np
import pytest
from pycocotools import mask
from pycocotools.coco import COCO

from deployval.core.errors import DatasetError
from deployval.core.masks import rle_to_runs
from tests.datasets.builders import (
    ROWS,
    SIZE,
    YAML,
    assert_clean,
    coco,
    document,
    image,
    opened,
    write,
    yolo,
)

LAYOUTS = {  # the annotations file and the image
    "stock": ("annotations/instances_val2017.json", "val2017/a.jpg"),
    "stock under images": ("annotations/instances_val2017.json", "images/val2017/a.jpg"),
    "pydfine": ("annotations/instances_val.json", "val/a.jpg"),
    "roboflow": ("valid/_annotations.coco.json", "valid/a.jpg"),
    "cvat": ("annotations/instances_default.json", "images/default/a.jpg"),
    "older cvat": ("annotations/instances_default.json", "images/a.jpg"),
    "cvat subset": ("annotations/instances_Validation.json", "images/Validation/a.jpg"),
    "fiftyone": ("labels.json", "data/a.jpg"),
    "home-made": ("pets_val.json", "val/A.JPG"),
}


@pytest.mark.parametrize("case", LAYOUTS)
def test_each_layout_opens_from_its_root_or_its_file(tmp_path, case):
    file, picture = LAYOUTS[case]
    decoys = {"annotations/instances_train.json": "{}", "train/a.jpg": "not this one"}
    write(tmp_path, {file: document(), picture: None, **decoys})
    assert_clean(opened(tmp_path))
    assert_clean(opened(tmp_path / file))
    assert opened(tmp_path).category_ids == (3, 7)


def test_another_splits_annotations_are_never_taken(tmp_path):
    write(tmp_path, {"annotations/instances_train.json": document(), "train/a.jpg": None})
    with pytest.raises(DatasetError, match="no annotation files for the split val"):
        opened(tmp_path)
    assert_clean(opened(tmp_path, split="train"))


@pytest.mark.parametrize(
    "name", ["C:\\shots\\a.jpg", "/gone/a.jpg", "../upload/3/a.jpg", "./a.jpg"]
)
def test_file_names_from_another_machine_are_found(tmp_path, name):
    assert_clean(opened(coco(tmp_path, document(images=[image(1, name)]))))


def test_numbers_may_be_floats_or_text(tmp_path):
    first = {"image_id": "1", "category_id": "3", "bbox": ["40", "18", "20", "24.0"], "area": 0}
    second = {"image_id": 1.0, "category_id": 7.0, "bbox": [20, 12, 10, 6], "iscrowd": False}
    pictures = [{"id": 1, "file_name": "a.jpg", "width": "100", "height": 60.0}]
    assert_clean(opened(coco(tmp_path, document(first, second, images=pictures))))


def test_images_elsewhere_need_the_option_unless_they_are_not_used(tmp_path):
    file = write(tmp_path, {"x/a.json": document(), "far/a.jpg": None}) / "x/a.json"
    with pytest.raises(DatasetError, match="--images"):
        opened(file)
    assert_clean(opened(file, images=tmp_path / "far"))
    bare = opened(file, needs_images=False)
    assert (bare.entries[0].size, bare.problems) == (SIZE, ())


@pytest.mark.parametrize("ids", [[2, 10, 33], ["0001", "1", "x"]])
def test_images_are_sorted_by_id_and_keep_their_own_objects(tmp_path, ids):
    objects = [{"image_id": ids[n], "bbox": [n, 0, 5, 5]} for n in (2, 0, 1, 0)]
    content = document(*objects, images=[image(id, f"{id}.jpg") for id in reversed(ids)])
    dataset = opened(coco(tmp_path, content), needs_images=False)

    assert [entry.id for entry in dataset.entries] == ids
    assert [dataset.labels.truth(n, SIZE).boxes[:, 0].tolist() for n in range(3)] == [
        [0, 0],
        [1],
        [2],
    ]


def test_areas_crowds_and_overshooting_boxes_are_kept_as_given(tmp_path):
    content = document({"area": 7.5}, {"iscrowd": 1, "bbox": [90, 0, 20, 5]})
    truth = opened(coco(tmp_path, content)).load(0).truth
    assert (truth.areas.tolist(), truth.crowd.tolist()) == ([7.5, 100], [False, True])
    assert truth.boxes[1].tolist() == [90, 0, 110, 5]


@pytest.mark.parametrize(("used", "ids"), [(3, (3,)), (0, (0, 3))])
def test_roboflows_placeholder_goes_only_if_it_has_no_annotations(tmp_path, used, ids):
    categories = [
        {"id": 0, "name": "cat", "supercategory": "none"},
        {"id": 3, "name": "cat", "supercategory": "cat"},
    ]
    content = document({"category_id": used}, categories=categories)
    assert opened(coco(tmp_path, content)).category_ids == ids


def test_a_yaml_orders_the_categories_by_name(tmp_path):
    yaml = "val: pics\nannotations: {val: a.json}\nnames: "
    write(
        tmp_path, {"a.json": document(), "pics/a.jpg": None, "data.yaml": yaml + "[dog, eel, cat]"}
    )
    dataset = opened(tmp_path / "data.yaml")
    assert_clean(dataset)
    assert (dataset.names, dataset.category_ids) == (("dog", "eel", "cat"), (7, 8, 3))
    with pytest.raises(DatasetError, match="labels cat, which the YAML's `names` lacks"):
        opened(write(tmp_path, {"data.yaml": yaml + "[dog]"}))


def test_stock_annotations_under_a_yaml_are_used_if_they_cover_its_split(tmp_path):
    data = yolo(tmp_path, "1 0.5 0.5 0.1 0.1", YAML)
    content = document(images=[image(1, "a.jpg"), image(2, "unlisted.jpg")])
    write(tmp_path, {"annotations/instances_val.json": content})
    assert_clean(opened(data))
    assert opened(data).source.name == "instances_val.json"

    write(tmp_path, {"images/val/new.jpg": None, "labels/val/new.txt": ROWS})
    assert (opened(data).format, len(opened(data))) == ("yolo", 2)


TRIANGLE = [[10, 10, 50, 10, 10, 40]]
POINTS = [1, 2, 2, 3, 4, 0]
SOUND = {"segmentation": TRIANGLE, "keypoints": POINTS}


@pytest.mark.parametrize(
    ("task", "change", "cause"),
    [
        ("detect", {"category_id": 4}, "category_id 4"),
        ("detect", {"image_id": "01"}, "image_id '01'"),
        ("detect", {"bbox": [1, 2, 3]}, "is not [x, y, width, height]"),
        ("detect", {"bbox": [1, 2, -3, 4]}, "is not [x, y, width, height]"),
        ("detect", {"bbox": [1, 2, None, 4]}, "is not [x, y, width, height]"),
        ("detect", {"bbox": [200, 2, 3, 4]}, "wholly outside"),
        ("detect", {"bbox": None, "segmentation": []}, "no bbox"),
        ("segment", {"segmentation": []}, "no segmentation"),
        ("segment", {"segmentation": [[1, 2, 3, 4, 5, 6, 7]]}, "not a list of polygons"),
        ("segment", {"segmentation": [[1, 2, 3, 4, 5, 1e12]]}, "far outside"),
        ("segment", {"segmentation": {"size": [60, 100], "counts": [5, 5]}}, "add up"),
        ("segment", {"segmentation": {"size": [60, 100], "counts": "é~"}}, "not a compressed"),
        ("segment", {"segmentation": {"size": [2, 5], "counts": [5, 5]}}, "mask is 5x2"),
        ("pose", {"keypoints": [1, 2, 2]}, "3 keypoint values"),
        ("pose", {"keypoints": [1, 2, 0.7, 3, 4, 2]}, "visibility"),
        ("obb", {"obb": [1, 2, 3]}, "its obb"),
    ],
)
def test_a_bad_annotation_is_reported_with_its_line(tmp_path, task, change, cause):
    file = coco(tmp_path, document(SOUND, {**SOUND, **change}, SOUND))
    dataset = opened(file, task)

    (problem,) = dataset.problems
    assert cause in problem.message
    assert problem.index == (None if "image_id" in change else 0)
    assert file.read_text().splitlines()[problem.line].strip() == '"id": 1,'
    assert len(dataset.load(0).truth) == 2


CORNER_BOXES = [{"bbox": [50, 30, 90, 55]}, {"bbox": [60, 10, 95, 20]}]


@pytest.mark.parametrize(
    ("task", "content", "cause"),
    [
        ("detect", document(annotations=[]), "no annotations"),
        ("detect", document(images=[image(1, "a.jpg")] * 2), "same image id"),
        ("detect", document({"bbox": [0.1, 0.2, 0.3, 0.4]}), "normalized"),
        ("detect", document(*CORNER_BOXES), "x1, y1, x2, y2"),
        ("detect", [{"image_id": 1}], "results file"),
        ("detect", {"images": []}, "categories"),
        ("segment", document(), "no mask labels"),
        ("pose", document(), "no keypoint labels"),
    ],
)
def test_an_unusable_file_is_an_error_that_names_the_cause(tmp_path, task, content, cause):
    with pytest.raises(DatasetError, match=f"labels.json.*{cause}"):
        opened(coco(tmp_path, content), task)


def random_masks():
    rng = np.random.default_rng(1)
    for share in (0.001, 0.02, 0.5, 0.999, 1):
        yield np.asfortranarray(rng.random(SIZE) < share, np.uint8)


def test_masks_of_every_kind_equal_those_of_pycocotools(tmp_path):
    outlines = [TRIANGLE, [*TRIANGLE, [60.5, 5, 99, 5.25, 104, 70]]]
    for bitmap in random_masks():
        counts = mask.encode(bitmap)["counts"]
        runs = rle_to_runs(counts)
        assert np.array_equal(np.repeat(np.arange(len(runs)) % 2, runs), bitmap.ravel("F"))
        outlines += [{"size": SIZE, "counts": c} for c in (counts.decode(), runs.tolist())]
    file = coco(tmp_path, document(*({"segmentation": o, "bbox": None} for o in outlines)))
    truth = opened(file, "segment").load(0).truth

    reference = COCO(file)
    rles = [reference.annToRLE(annotation) for annotation in reference.anns.values()]
    rles = [mask.merge([rle]) for rle in rles]
    assert list(truth.masks) == [rle["counts"] for rle in rles]
    assert truth.areas.tolist() == mask.area(rles).tolist()
    boxes = np.hstack([truth.boxes[:, :2], truth.boxes[:, 2:] - truth.boxes[:, :2]])
    np.testing.assert_array_equal(boxes[2:], mask.toBbox(rles[2:]))


def test_the_fingerprint_follows_masks_and_not_the_files_spacing(tmp_path):
    def fingerprint(text):
        return opened(coco(tmp_path, text), "segment").fingerprint()

    content = document({"segmentation": TRIANGLE, "area": 1})
    same = json.dumps(content).replace("50", "50.0")
    assert fingerprint(content) == fingerprint(same) != fingerprint(same.replace("50.0", "51"))


def test_pose_finds_the_keypoints_file_of_a_root_or_takes_the_one_named(tmp_path):
    categories = [{"id": 3, "name": "cat", "keypoints": ["ear", "tail"]}]
    files = {
        "val2017/a.jpg": None,
        "annotations/instances_val2017.json": document(),
        "annotations/person_keypoints_val2017.json": document(SOUND, {}, categories=categories),
        "other/mine.json": document({"keypoints": [5, 6, 7, 8]}, categories=categories),
    }
    dataset = opened(write(tmp_path, files), "pose")
    assert dataset.load(0).truth.keypoints.reshape(2, 6).tolist() == [POINTS, [0] * 6]
    assert dataset.traits == {"keypoint_count": 2, "keypoint_names": ["ear", "tail"]}

    named = opened(tmp_path, "pose", options={"keypoints_json": "other/mine.json"})
    assert named.load(0).truth.keypoints.tolist() == [[[5, 6, 2], [7, 8, 2]]]


def test_oriented_boxes_come_from_obb_then_the_outline_then_the_box(tmp_path):
    ring = [10, 10, 40, 10, 40, 20, 10, 20]
    content = document(
        {"obb": ring, "segmentation": TRIANGLE},
        {"obb": [25, 15, 10, 30, math.pi / 2]},
        {"segmentation": [ring]},
        {"bbox": [10, 10, 30, 10]},
        {"bbox": [20, 0, 10, 30], "attributes": {"rotation": 90.0}},
    )
    rotated = opened(coco(tmp_path, content), "obb").load(0).truth.rotated
    np.testing.assert_allclose(rotated, [[25, 15, 30, 10, 0]] * 5, atol=1e-5)


@pytest.mark.parametrize("needs_images", [True, False])
def test_a_list_file_chooses_among_the_annotated_images(tmp_path, needs_images):
    content = document(images=[image(1, "a.jpg"), image(2, "b.jpg")])
    files = {"a.json": content, "pics/a.jpg": None, "pics/b.jpg": None, "val.txt": "pics/a.jpg"}
    write(tmp_path, {"data.yaml": "val: val.txt\nannotations: a.json", **files})
    assert_clean(opened(tmp_path / "data.yaml", needs_images=needs_images))


@pytest.mark.parametrize(
    ("split", "file", "picture"),
    [
        ("valid", "valid/_annotations.coco.json", "valid/a.jpg"),
        ("sets/a.json", "sets/a.json", "sets/images/a.jpg"),
        ("val2017.txt", "annotations/instances_val2017.json", "images/val2017/a.jpg"),
    ],
)
def test_a_yaml_may_lead_to_coco_annotations_without_naming_them(tmp_path, split, file, picture):
    write(tmp_path, {"data.yaml": f"val: {split}", file: document(), picture: None})
    assert_clean(opened(tmp_path / "data.yaml"))
