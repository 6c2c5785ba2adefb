import numpy as np
import onnx
import pytest
import yaml

import deployval
from deployval.core.opencv import cv2
from deployval.demo import MODEL
from deployval.demo.shapes import NAMES, draw_dataset, draw_scene

CHANNELS = {"blue": 0, "green": 1, "red": 2}
SHARE_OF_BOX = {"circle": np.pi / 4, "square": 1.0, "triangle": 0.5}


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


def colored_regions(image):
    """Corners -> (strongest channel, share of the box filled), from the pixels alone."""
    vivid = np.ptp(image, axis=2) > 60
    _, _, regions, centroids = cv2.connectedComponentsWithStats(vivid.astype(np.uint8))
    return {
        (x, y, x + w, y + h): (image[round(cy), round(cx)].argmax(), area / (w * h))
        for (x, y, w, h, area), (cx, cy) in zip(regions[1:].tolist(), centroids[1:], strict=True)
    }


def test_a_seed_always_draws_the_same_files_and_another_seed_does_not(tmp_path):
    for name, seed in [("first", 3), ("again", 3), ("other", 4)]:
        draw_dataset(tmp_path / name, 4, seed)

    assert len(files_in(tmp_path / "first")) == 4 + 4 + 1
    assert files_in(tmp_path / "first") == files_in(tmp_path / "again")
    assert files_in(tmp_path / "first") != files_in(tmp_path / "other")


def test_drawing_again_replaces_the_old_scenes_and_keeps_other_files(tmp_path):
    for name, count in [("fresh", 2), ("reused", 5)]:
        draw_dataset(tmp_path / name, count)
    mine = tmp_path / "reused/images/val/shapes_mine.jpg"
    mine.write_bytes(b"mine")

    draw_dataset(tmp_path / "reused", 2)

    kept = {mine.relative_to(tmp_path / "reused"): b"mine"}
    assert files_in(tmp_path / "reused") == files_in(tmp_path / "fresh") | kept


def test_labels_give_the_exact_extent_color_and_shape_of_everything_drawn():
    rng = np.random.default_rng(0)
    for _ in range(60):
        image, boxes, classes = draw_scene(rng)
        regions = colored_regions(image)

        assert 160 <= min(image.shape[:2]) < max(image.shape[:2]) <= 320
        assert 1 <= len(boxes) <= 6
        assert sorted(regions) == sorted(map(tuple, boxes.tolist()))
        for box, index in zip(boxes.tolist(), classes, strict=True):
            color, shape = NAMES[index].split()
            channel, share = regions[tuple(box)]
            assert channel == CHANNELS[color]
            # Whole pixels can add half a pixel along each of three edges.
            assert share == pytest.approx(SHARE_OF_BOX[shape], abs=1.5 / (box[2] - box[0]))


def test_the_dataset_holds_the_scenes_in_yolo_form(tmp_path):
    data = yaml.safe_load(draw_dataset(tmp_path, 5, seed=7).read_text())
    paths = sorted((tmp_path / data["val"]).iterdir())
    rng = np.random.default_rng(7)

    assert data["names"] == dict(enumerate(NAMES))
    assert len(paths) == 5
    for path in paths:
        image, boxes, classes = draw_scene(rng)
        rows = np.loadtxt(tmp_path / "labels/val" / f"{path.stem}.txt", ndmin=2)
        center, half = rows[:, 1:3], rows[:, 3:] / 2
        corners = np.hstack([center - half, center + half]) * np.tile(image.shape[1::-1], 2)

        assert cv2.PSNR(cv2.imread(str(path)), image) > 25
        assert rows[:, 0].tolist() == classes.tolist()
        np.testing.assert_allclose(corners, boxes, atol=0.001)


def test_the_shipped_model_is_under_1_mb_and_names_the_drawn_classes():
    (entry,) = onnx.load(MODEL).metadata_props

    assert MODEL.stat().st_size < 1_000_000
    assert entry.key == "deployval_recipe"
    assert yaml.safe_load(entry.value)["names"] == list(NAMES)


def test_the_shipped_model_finds_the_shapes_in_unseen_drawings(tmp_path):
    data = draw_dataset(tmp_path / "shapes", 60, seed=11)

    result = deployval.Model(MODEL).val(data=data, save_dir=tmp_path / "run", verbose=False)

    assert result["metrics/mAP50"] > 0.8
