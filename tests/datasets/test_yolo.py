import math

import numpy as np
import pytest
from pycocotools import mask

from deployval.core.errors import DatasetError, OptionError
from deployval.datasets.summary import summarize
from tests.datasets.builders import ROWS, SIZE, YAML, assert_clean, opened, write, yolo

ROW_SPELLINGS = {
    "bom": "\ufeff" + ROWS,
    "blank lines": ROWS.replace("\n", " \r\n\r\n"),
    "carriage returns": ROWS.replace("\n", "\r"),
    "tabs": ROWS.replace(" ", "\t"),
    "commas": ROWS.replace(" ", ","),
    "commas and spaces": ROWS.replace(" ", ", "),
    "decimal commas": ROWS.replace(".", ","),
    "spreadsheet": ROWS.replace(".", ",").replace(" ", ";") + ";;;;\n",
    "floats": "0.0 5e-1 .5 0.2 0.4\n1.000e+00 0.25 0.25 0.1 0.1",
    "comments": "# cats first\n" + ROWS.replace("\n", " # checked\n"),
    "repeated": ROWS + ROWS,
    "no area": ROWS + "0 0.5 0.5 0 0.1",
    "polygon": "0 0.4 0.3 0.6 0.4 0.5 0.7\n1 0.25 0.25 0.1 0.1",
}


@pytest.mark.parametrize("case", ROW_SPELLINGS)
def test_rows_read_the_same_however_they_are_saved(tmp_path, case):
    assert_clean(opened(yolo(tmp_path, ROW_SPELLINGS[case])))


@pytest.mark.parametrize(
    "yaml",
    [
        "val: images\\val\\\nnames: {'1': dog, '0': cat}",
        "Validation: [./images/val, images/val]\nNames:\n- 0: cat\n- 1: dog\nnc: 2.0",
        "val: ../images/val\ntest:\nnames: [cat, dog]\ndownload: exit 1",
        "path: C:\\Users\\me\\pets\n" + YAML,
        "path: images\nval: val\nnames: [cat, dog]",
    ],
)
def test_a_yaml_reads_the_same_however_it_is_written(tmp_path, yaml):
    assert_clean(opened(yolo(tmp_path / "images/pets", yaml=yaml)))


LAYOUTS = {  # what to pass, the image, its labels, and other files
    "letter case": ("data.yaml", "images/val/A.JPEG", "Labels/val/a.TXT", {}),
    "nested": ("data.yaml", "images/val/x/a.b.jpg", "labels/val/x/a.b.txt", {}),
    "side by side": ("data.yaml", "images/val/a.jpg", "images/val/a.txt", {}),
    "unicode forms": ("data.yaml", "images/val/e\u0301.jpg", "labels/val/\xe9.txt", {}),
    "clutter": (".", "images/val/a.jpg", "labels/val/a.txt", {"images/val/._a.jpg": "x"}),
    "split folder": ("valid", "valid/images/a.jpg", "valid/labels/a.txt", {}),
    "list": (
        "list.yaml",
        "images/a.jpg",
        "labels/a.txt",
        {
            "list.yaml": "val: sets/val.txt\nnames: [cat, dog]",
            "sets/val.txt": "\ufeff# one\r\nimages\\a.jpg\r\n\r\n../images/a.jpg",
            "images/other.jpg": None,
        },
    ),
    "classes.txt": ("x", "x/images/a.jpg", "x/labels/a.txt", {"x/classes.txt": "cat\ndog\n"}),
}


@pytest.mark.parametrize("case", LAYOUTS)
def test_labels_are_found_in_every_usual_layout(tmp_path, case):
    data, image, labels, others = LAYOUTS[case]
    write(tmp_path, {"data.yaml": YAML, image: None, labels: ROWS, **others})
    assert_clean(opened(tmp_path / data))


def test_labels_lie_beside_a_link_and_links_may_loop(tmp_path):
    data = yolo(tmp_path / "set")
    (data.parent / "images/val").rename(tmp_path / "store")
    (data.parent / "images/val").symlink_to(tmp_path / "store")
    (tmp_path / "store/loop").symlink_to(tmp_path / "store")
    assert_clean(opened(data))


def test_a_roboflow_export_never_reads_its_neighbors_images(tmp_path):
    yaml = "val: ../valid/images\nnames: [cat, dog]\nroboflow: {version: 1}"
    files = {"data.yaml": yaml, "valid/images/a.jpg": None, "valid/labels/a.txt": ROWS}
    write(tmp_path, {"valid/images/b.jpg": None})
    assert_clean(opened(write(tmp_path / "export", files)))


def test_class_names_keep_their_spelling(tmp_path):
    data = yolo(tmp_path, yaml="val: images/val\nnames: [no, 007, 1.10, true, null]")
    assert opened(data).names == ("no", "007", "1.10", "true", "null")


def test_data_is_looked_for_in_the_datasets_folder_and_the_error_lists_places(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("DEPLOYVAL_DATASETS_DIR", str(tmp_path / "sets"))
    yolo(tmp_path / "sets/pets")
    assert_clean(opened("pets.yaml"))
    with pytest.raises(DatasetError) as raised:
        opened("other.yaml")
    assert str(tmp_path / "other.yaml") in str(raised.value)
    assert str(tmp_path / "sets/other.yaml") in str(raised.value)


@pytest.mark.parametrize(
    ("task", "row", "cause"),
    [
        ("detect", "0 50 30 20 24", "divide pixels"),
        ("detect", "2 0.5 0.5 0.2 0.2", "class 2 is not"),
        ("detect", "-1 0.5 0.5 0.2 0.2", "class -1 is not"),
        ("detect", "0.5 0.5 0.5 0.2 0.2", "class 0.5 is not"),
        ("detect", "cat 0.5 0.5 0.2 0.2", "'cat' is not a number"),
        ("detect", "0 0.5 0.5 0.2 0.2 0.9", "score"),
        ("detect", "0", "1 values"),
        ("detect", "0,0.5,,0.5,0.2,0.2", "missing"),
        ("detect", "0 0.5 nan 0.2 0.2", "nan"),
        ("detect", "0 0.5 0.5 -0.05 0.2", "negative"),
        ("detect", "0 0.5 0.5 0.2 0.2" + " 0.5 0.5 2" * 3, "pose"),
        ("detect", "0 0.5 0.5 0.2 0.2" + " 0.5 0.5 2" * 2, "outside"),
        ("segment", "0 0.5 0.5 0.2 0.2", "plain box"),
        ("obb", "0 0.1 0.1 0.5 0.1 0.5 0.5", "four corners"),
    ],
)
def test_a_bad_row_is_reported_with_its_file_line_and_image(tmp_path, task, row, cause):
    sound = "0 0.1 0.1 0.5 0.1 0.5 0.5 0.1 0.5\n"
    write(tmp_path, {"images/val/b.jpg": None, "labels/val/b.txt": f"{sound}\n{row}"})
    dataset = opened(yolo(tmp_path, sound), task)

    (problem,) = dataset.problems
    assert (problem.file, problem.line, problem.index) == (str(tmp_path / "labels/val/b.txt"), 3, 1)
    assert cause in problem.message
    np.testing.assert_allclose(dataset.load(0).truth.boxes, [[10, 6, 50, 30]])


@pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb"])
def test_a_dataset_of_only_bad_rows_still_lists_them(tmp_path, task):
    dataset = opened(yolo(tmp_path, "0 1 1\nx", YAML + "kpt_shape: [2, 3]"), task)
    assert [problem["line"] for problem in summarize(dataset)["problems"]] == [1, 2]


@pytest.mark.parametrize(
    ("rows", "yaml", "cause"),
    [
        ("", YAML, "hold no object"),
        (ROWS, YAML + "nc: 3", "`nc` is 3, but `names` holds 2"),
        (ROWS, "val: images/val\nnames: {1: cat, 2: dog}", "missing: 0"),
        (ROWS, "val: images/val", "does not name its classes"),
        (ROWS, "train: images/val\nnames: [a]", "no `val` split"),
        (ROWS, "val: nowhere\nnames: [a]", "Cannot find `val: nowhere`"),
        (ROWS, "- a", "not a dataset YAML"),
    ],
)
def test_an_unusable_dataset_is_an_error_that_names_the_cause(tmp_path, rows, yaml, cause):
    with pytest.raises(DatasetError, match=cause):
        opened(yolo(tmp_path, rows, yaml))


def test_only_the_three_splits_exist(tmp_path):
    with pytest.raises(OptionError, match="val, test or train"):
        opened(yolo(tmp_path), split="names")


def test_images_without_labels_are_accepted_only_when_allowed(tmp_path):
    folder = write(tmp_path / "shots", {"b.jpg": None, "x/a.png": None})
    dataset = opened(folder, allow_unlabeled=True)
    assert ([e.name for e in dataset.entries], dataset.labels) == (["b.jpg", "x/a.png"], None)
    with pytest.raises(DatasetError, match="label"):
        opened(folder)


def test_boxes_are_clipped_to_the_image(tmp_path):
    truth = opened(yolo(tmp_path, "0 0.95 0.5 0.2 1.05")).load(0).truth
    np.testing.assert_allclose([*truth.boxes[0], *truth.areas], [85, 0, 100, 60, 900])


def test_polygons_are_filled_as_pycocotools_fills_them(tmp_path):
    rng = np.random.default_rng(0)
    rings = [rng.uniform(-0.05, 1.05, (count, 2)) for count in range(3, 12)]
    rows = "\n".join("0 " + " ".join(map(str, ring.ravel().tolist())) for ring in rings)
    truth = opened(yolo(tmp_path, rows), "segment").load(0).truth

    in_pixels = [(ring.clip(0, 1) * (100, 60)).ravel().tolist() for ring in rings]
    assert list(truth.masks) == [rle["counts"] for rle in mask.frPyObjects(in_pixels, *SIZE)]


@pytest.mark.parametrize(
    ("width", "points", "visibility"),
    [(3, "0.5 0.5 1 -1 -1 0", [1, 0]), (2, "0.5 0.5 -1 -1", [2, 0]), (2, "0.5 0.5 0 0", [2, 0])],
)
def test_keypoints_have_two_or_three_values(tmp_path, width, points, visibility):
    yaml = YAML + f"kpt_shape: [2, {width}]\nflip_idx: [1, 0]\nkpt_oks_sigmas: [0.1, 2e-1]"
    data = yolo(tmp_path, f"0 0.95 0.5 0.2 0.5 {points}", yaml)
    dataset = opened(data, "pose")
    truth = dataset.load(0).truth

    assert truth.keypoints[0, 0, :2].tolist() == [50, 30]
    assert truth.keypoints[0, :, 2].tolist() == visibility
    np.testing.assert_allclose([*truth.boxes[0], *truth.areas], [85, 15, 105, 45, 600])
    assert dataset.traits == {"keypoint_count": 2, "flip_idx": [1, 0], "kpt_oks_sigmas": [0.1, 0.2]}
    assert "kpt_shape" in opened(data, "detect").problems[0].message


def test_oriented_boxes_are_fitted_in_pixels_with_the_long_side_first(tmp_path):
    along, across = np.array([math.cos(2), math.sin(2)]), np.array([-math.sin(2), math.cos(2)])
    corners = [
        (50, 30) + a * 20 * along + b * 5 * across for a, b in [(1, 1), (1, -1), (-1, -1), (-1, 1)]
    ]
    row = "1 " + " ".join(map(str, (np.array(corners) / (100, 60)).ravel().tolist()))
    line = "\n0 0.1 0.1 0.2 0.2 0.3 0.3 0.4 0.4"
    truth = opened(yolo(tmp_path, row + line), "obb").load(0).truth
    np.testing.assert_allclose(truth.rotated, [[50, 30, 40, 10, 2 - math.pi]], atol=1e-4)


def test_the_fingerprint_follows_labels_and_not_their_place_or_spelling(tmp_path):
    same = opened(yolo(tmp_path / "b", ROW_SPELLINGS["commas"])).fingerprint()
    moved = opened(yolo(tmp_path / "c", ROWS.replace("0.4", "0.41"))).fingerprint()
    assert opened(yolo(tmp_path / "a")).fingerprint() == same != moved


def test_the_summary_counts_each_kind_of_file_and_nothing_is_written(tmp_path):
    data = yolo(tmp_path, yaml="val: val.txt\nnames: [cat, dog, eel]")
    files = {f"images/val/{stem}.jpg": None for stem in "bcd"} | {"images/val/e.jpg": "text"}
    files |= {"labels/val/b.txt": "", "labels/val/d.txt": "0 .5 .5 .1 .1\n9 .5 .5 .1 .1"}
    write(tmp_path, files | {"val.txt": "".join(f"./images/val/{s}.jpg\n" for s in "abcdef")})
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    summary = summarize(opened(data))

    keys = ("images", "labeled", "empty", "missing_labels", "missing_images")
    assert [summary[key] for key in keys] == [6, 2, 1, 3, 1]
    assert summary["classes"] == {"cat": 2, "dog": 1, "eel": 0}
    places = {(p["file"][-5:], p["line"]) for p in summary["problems"]}
    assert (places, len(summary["problems"])) == (
        {("d.txt", 2), ("e.jpg", None), ("f.jpg", None)},
        3,
    )
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize("split", ["images/val", "val.txt"])
def test_pictures_may_lie_apart_from_their_labels(tmp_path, split):
    files = {"val.txt": "images/val/a.jpg", "labels/val/a.txt": ROWS, "far/a.jpg": None}
    unlisted = {"far/b.jpg": None} if split == "val.txt" else {}
    write(tmp_path, {"data.yaml": f"val: {split}\nnames: [cat, dog]", **files, **unlisted})
    assert_clean(opened(tmp_path / "data.yaml", images=tmp_path / "far"))


def test_a_yaml_whose_labels_are_gone_is_never_taken_for_plain_images(tmp_path):
    write(tmp_path, {"data.yaml": YAML, "images/val/a.jpg": None})
    with pytest.raises(DatasetError, match="label file"):
        opened(tmp_path / "data.yaml", allow_unlabeled=True)


def test_links_that_multiply_are_refused(tmp_path):
    data, folder = yolo(tmp_path), tmp_path / "images/val"
    for level in range(20):
        (tmp_path / str(level)).mkdir()
        for name in "xy":
            (folder / name).symlink_to(tmp_path / str(level))
        folder = tmp_path / str(level)
    with pytest.raises(DatasetError, match="Symbolic links"):
        opened(data)
