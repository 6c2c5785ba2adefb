"""Labels stay with their own image, their own class and their own split."""

import os

import numpy as np
import pytest
from pycocotools import mask

from deployval.core.errors import DatasetError, OptionError
from deployval.datasets import image_cache
from deployval.datasets.images import read_image
from tests.datasets.builders import (
    ROWS,
    SIZE,
    YAML,
    assert_clean,
    coco,
    document,
    encoded,
    image,
    opened,
    pixels,
    write,
    yolo,
)
from tests.datasets.test_voc import PETS, box, xml

NAMES = {"classes.txt": "cat\ndog"}
OTHER_ROW = "1 0.5 0.5 0.1 0.1"


@pytest.fixture
def tells_case(tmp_path):
    if (tmp_path.parent / tmp_path.name.upper()).exists():
        pytest.skip("this disk ignores letter case")


def objects_by_image(dataset):
    return {
        entry.name: [dataset.names[c] for c in dataset.labels.truth(index, SIZE).classes]
        for index, entry in enumerate(dataset.entries)
    }


@pytest.mark.usefixtures("tells_case")
class TestNamesThatDifferOnlyInLetterCase:
    def test_a_yolo_image_does_not_borrow_the_others_labels(self, tmp_path):
        data = yolo(write(tmp_path, {"images/val/A.jpg": None}))
        assert objects_by_image(opened(data)) == {"A.jpg": [], "a.jpg": ["cat", "dog"]}

        write(tmp_path, {"data.yaml": "val: v.txt\nnames: [cat, dog]", "v.txt": "images/val/A.jpg"})
        with pytest.raises(DatasetError, match="label file"):
            opened(data)

    def test_a_missing_coco_image_is_not_replaced_by_the_other(self, tmp_path):
        content = document(images=[image(1, "a.jpg"), image(2, "A.jpg")])
        (problem,) = opened(coco(tmp_path, content)).problems
        assert (problem.index, problem.file[-5:]) == (1, "A.jpg")

    @pytest.mark.parametrize("held", [["eel"], []])
    def test_voc_keeps_both_images(self, tmp_path, held):
        own = {"A.xml": xml(box("eel", (1, 1, 5, 5)))} if held else {}
        write(tmp_path, {"a.jpg": None, "a.xml": PETS, "A.jpg": None, **own})
        assert objects_by_image(opened(tmp_path)) == {"A.jpg": held, "a.jpg": ["cat", "dog"]}


def test_voc_takes_the_picture_that_the_xml_names_among_those_of_one_stem(tmp_path):
    named = PETS.replace("<size>", "<filename>a.png</filename><size>")
    dataset = opened(write(tmp_path, {"a.bmp": None, "a.png": None, "a.xml": named}))
    assert objects_by_image(dataset) == {"a.png": ["cat", "dog"]}


CAT = box("cat", (1, 1, 5, 5))


@pytest.mark.parametrize(
    "content",
    [xml(CAT + CAT), f"<annotation><objects><object>{CAT}</object></objects></annotation>"],
)
def test_a_voc_box_that_would_be_passed_over_is_a_problem(tmp_path, content):
    write(tmp_path, {"a.jpg": None, "a.xml": PETS, "b.jpg": None, "b.xml": content})
    (problem,) = opened(tmp_path).problems
    assert (problem.index, "<bndbox>" in problem.message) == (1, True)


def test_a_refused_mask_does_not_shift_the_masks_after_it(tmp_path):
    vast, small = [[0, 0, 20_000, 0, 0, 20_000]], [[10, 10, 50, 10, 10, 40]]
    content = document(
        {"segmentation": vast},
        {"image_id": 2, "segmentation": small},
        images=[{"id": 1, "file_name": "a.jpg"}, image(2, "b.jpg")],
    )
    dataset = opened(coco(tmp_path, content), "segment", needs_images=False)

    assert [problem.index for problem in dataset.problems] == [0]
    assert list(dataset.labels.truth(1, SIZE).masks) == [
        mask.frPyObjects(small, *SIZE)[0]["counts"]
    ]


def test_a_point_needs_no_area(tmp_path):
    rows = "0 0.5 0.5 0.2 0.2\n1 0.1 0.5 0 0\n1 1.05 0.5 0 0"
    truth = opened(yolo(tmp_path, rows), "point").load(0).truth
    np.testing.assert_allclose((truth.boxes[:, :2] + truth.boxes[:, 2:]) / 2, [[50, 30], [10, 30]])


@pytest.mark.parametrize(
    ("train", "val"), [("train2017", "val2017"), ("training", "Valid_set"), ("train", "val_2024")]
)
def test_a_folder_without_a_yaml_gives_only_the_split_that_is_asked_for(tmp_path, train, val):
    files = {f"images/{val}/a.jpg": None, f"labels/{val}/a.txt": ROWS}
    files |= {f"images/{train}/b.jpg": None, f"labels/{train}/b.txt": OTHER_ROW}
    write(tmp_path, files | NAMES)

    assert_clean(opened(tmp_path))
    assert objects_by_image(opened(tmp_path, split="train")) == {"b.jpg": ["dog"]}
    with pytest.raises(DatasetError, match="no `test` folder"):
        opened(tmp_path, split="test")


def test_two_folders_for_one_split_are_not_chosen_between(tmp_path):
    write(tmp_path, {"images/val2014/a.jpg": None, "images/val2017/a.jpg": None})
    with pytest.raises(DatasetError, match=r"several `val` folders \(val2014, val2017\)"):
        opened(tmp_path)


def test_darknets_lists_divide_a_folder_that_holds_all_images(tmp_path):
    files = {"obj/a.jpg": None, "obj/a.txt": ROWS, "obj/b.jpg": None, "obj/b.txt": OTHER_ROW}
    write(tmp_path, files | NAMES | {"train.txt": "data/obj/b.jpg", "valid.txt": "data/obj/a.jpg"})

    assert_clean(opened(tmp_path))
    with pytest.raises(DatasetError, match="no `test` list, only train.txt, valid.txt"):
        opened(tmp_path, split="test")


@pytest.mark.parametrize("data", ["valid", "valid/_annotations.coco.json", "pets_val.json"])
def test_the_validation_split_is_not_scored_under_the_name_of_another(tmp_path, data):
    files = {"valid/_annotations.coco.json": document(), "pets_val.json": document()}
    write(tmp_path, {"valid/a.jpg": None, **files})
    assert_clean(opened(tmp_path / data))
    with pytest.raises(OptionError, match="is the validation split, but split is test"):
        opened(tmp_path / data, split="test")


def test_a_whole_dataset_may_be_called_validation(tmp_path):
    data = yolo(tmp_path / "validation", yaml=YAML.replace("val:", "test:"))
    assert_clean(opened(data, split="test"))
    assert_clean(opened(data.parent, split="test"))


def test_a_training_file_is_not_taken_for_the_validation_split(tmp_path):
    write(tmp_path, {"training.json": document(), "test.json": document(), "a.jpg": None})
    with pytest.raises(DatasetError, match="no annotation files for the split val"):
        opened(tmp_path)


def test_a_yamls_only_annotations_are_not_read_for_a_split_that_it_lacks(tmp_path):
    yaml = "val: images\nannotations: a.json"
    write(tmp_path, {"data.yaml": yaml, "a.json": document(), "images/a.jpg": None})
    assert_clean(opened(tmp_path))
    with pytest.raises(DatasetError, match="no `test` split"):
        opened(tmp_path, split="test")


def test_a_missing_choice_of_images_is_not_replaced_by_the_whole_split(tmp_path):
    files = {"annotations/instances_val2017.json": document(), "val2017/a.jpg": None}
    write(tmp_path, {"data.yaml": "val: val_night.txt", **files})
    with pytest.raises(DatasetError, match="Cannot find `val: val_night.txt`"):
        opened(tmp_path)


def test_a_dataset_in_the_working_folder_lends_no_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(
        write(tmp_path / "other", {"annotations/instances_val.json": document({"category_id": 7})})
    )
    assert_clean(opened(yolo(tmp_path / "pets", yaml="path: .\n" + YAML)))


def test_a_dataset_in_the_working_folder_lends_no_images(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "other", {"images/val/b.jpg": None}))
    data = yolo(tmp_path / "pets", yaml="val: val.txt\nnames: [cat, dog]")
    write(data.parent, {"val.txt": "images/val/a.jpg\nimages/val/b.jpg"})
    assert [p.file for p in opened(data).problems] == [str(data.parent / "images/val/b.jpg")]

    monkeypatch.chdir(tmp_path)
    assert_clean(opened(write(data.parent, {"val.txt": "pets/images/val/a.jpg"})))


def test_a_folders_own_names_outrank_the_yaml_of_another_dataset_above_it(tmp_path):
    write(tmp_path, {"data.yaml": "val: images/val\nnames: [dog, cat]"})
    folder = write(tmp_path / "new", {"images/a.jpg": None, "labels/a.txt": ROWS, **NAMES})
    assert_clean(opened(folder))


def test_an_empty_line_among_the_names_is_refused_only_where_it_leaves_doubt(tmp_path):
    files = {"a.jpg": None, "a.txt": ROWS, "classes.txt": "cat\n\ndog\neel\n\n"}
    assert_clean(opened(write(tmp_path, files)))
    with pytest.raises(DatasetError, match="classes.txt, line 2 is empty"):
        opened(write(tmp_path, {"a.txt": "2 0.5 0.5 0.1 0.1"}))  # dog or eel
    with pytest.raises(DatasetError, match="classes.txt is empty"):
        opened(write(tmp_path, {"classes.txt": "\n"}))


def test_a_yaml_does_not_swap_categories_that_differ_only_in_letter_case(tmp_path):
    content = document({}, categories=[{"id": 3, "name": "A"}, {"id": 7, "name": "a"}])
    yaml = "val: .\nannotations: labels.json\nnames: [a, A]"
    dataset = opened(write(coco(tmp_path, content).parent, {"data.yaml": yaml}))
    assert (dataset.category_ids, objects_by_image(dataset)) == ((7, 3), {"a.jpg": ["A"]})


def test_a_yaml_orders_class_folders_that_it_spells_otherwise(tmp_path):
    files = {"val/cat/a.jpg": None, "val/hot_dog/b.jpg": None}
    dataset = opened(write(tmp_path, {"data.yaml": "names: [Hot dog, Cat]", **files}), "classify")
    assert [dataset.load(index).truth.label for index in (0, 1)] == [1, 0]


@pytest.mark.parametrize("folders", [("car", "train"), ("invalid", "valid"), ("match", "training")])
def test_a_class_may_be_called_like_a_split(tmp_path, folders):
    write(tmp_path, {f"{name}/a.jpg": None for name in folders})
    assert opened(tmp_path, "classify").names == folders


def test_folders_for_training_and_testing_are_not_classes(tmp_path):
    write(tmp_path, {"training/cat/a.jpg": None, "testing/dog/a.jpg": None})
    assert opened(tmp_path, "classify", split="test").names == ("dog",)


def test_the_disk_cache_does_not_outlast_its_decoder(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPLOYVAL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(image_cache, "DISK_RESERVE_BYTES", 0)
    path = write(tmp_path, {"a.png": encoded(pixels())}) / "a.png"
    earlier = np.zeros((*SIZE, 3), np.uint8)
    with monkeypatch.context() as patch:
        patch.setattr(image_cache, "_decoders", lambda: "older")
        image_cache.cached("disk", path, None, lambda: (earlier, os.urandom(32)))
        assert not read_image(path, cache="disk")[0].any()

    np.testing.assert_array_equal(read_image(path, cache="disk")[0], pixels()[..., ::-1])
