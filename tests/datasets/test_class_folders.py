import pytest

from deployval.core.errors import DatasetError
from tests.datasets.builders import opened, write, yolo


def labels(dataset):
    return [dataset.load(index).truth.label for index in range(len(dataset))]


@pytest.mark.parametrize("data", [".", "Valid"])
def test_a_split_that_lacks_a_class_does_not_shift_the_others(tmp_path, data):
    files = ["Valid/cat/a.jpg", "Valid/eel/deep/b.png", "Valid/.cache/c.jpg", "train/dog/d.jpg"]
    dataset = opened(write(tmp_path, dict.fromkeys(files)) / data, "classify")
    assert (dataset.names, labels(dataset)) == (("cat", "dog", "eel"), [0, 2])
    assert dataset.labels.labeled_classes() == {0, 2}


def test_class_folders_need_no_split_and_keep_wordnet_ids(tmp_path):
    dataset = opened(write(tmp_path, {"n02/a.jpg": None, "n01/b.jpg": None}), "classify")
    assert (dataset.names, labels(dataset)) == (("n01", "n02"), [0, 1])


@pytest.mark.parametrize("folder", ["cat", "1"])
def test_a_yaml_gives_the_order_of_the_classes(tmp_path, folder):
    write(tmp_path, {"data.yaml": "val: x\nnames: [dog, cat]", f"x/{folder}/a.jpg": None})
    dataset = opened(tmp_path / "data.yaml", "classify")
    assert (dataset.names, labels(dataset)) == (("dog", "cat"), [1])


def test_an_image_outside_the_class_folders_is_a_problem(tmp_path):
    dataset = opened(write(tmp_path, {"val/cat/a.jpg": None, "val/z.jpg": None}), "classify")
    assert [(problem.index, problem.file[-5:]) for problem in dataset.problems] == [(1, "z.jpg")]


def test_splits_and_detection_folders_are_not_taken_for_classes(tmp_path):
    with pytest.raises(DatasetError, match="no `val` folder, only train"):
        opened(write(tmp_path / "a", {"train/cat/a.jpg": None}), "classify")
    with pytest.raises(DatasetError, match="no class folders"):
        opened(yolo(tmp_path / "b"), "classify")
    assert opened(tmp_path / "b/images", "classify", allow_unlabeled=True).labels is None
