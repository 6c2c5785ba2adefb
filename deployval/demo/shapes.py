"""Labeled drawings of colored shapes.

A class depends on both shape and color, and no image is square, so a wrong channel order,
pixel scale or resize costs a detector accuracy.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np

from deployval.core.arrays import Array, Image
from deployval.core.opencv import cv2

NAMES = ("red circle", "blue circle", "red square", "green triangle")

_CHANNELS = {"blue": 0, "green": 1, "red": 2}
_MAX_OBJECTS = 6
_SIDE_RANGE = (0.08, 0.45)  # an object's side, as a share of the image's longer side
_GAP = 3  # pixels between objects: none hides another, so every box is tight


def draw_scene(rng: np.random.Generator) -> tuple[Image, Array, Array]:
    """A BGR image, its objects' corner boxes in pixels, and their indices into NAMES."""
    longer = int(rng.integers(224, 321))
    shorter = int(rng.integers(160, int(longer * 0.85)))
    height, width = (shorter, longer) if rng.random() < 0.6 else (longer, shorter)
    image = _draw_background(rng, height, width)
    boxes = _place_boxes(rng, height, width)
    classes = rng.integers(len(NAMES), size=len(boxes))
    for (x1, y1, x2, y2), index in zip(boxes, classes, strict=True):
        color_name, shape = NAMES[index].split()
        color = rng.integers(15, 95, size=3)
        color[_CHANNELS[color_name]] = rng.integers(160, 256)
        image[y1:y2, x1:x2][_shape_mask(shape, x2 - x1)] = color
    return image, np.array(boxes, np.float32), classes


def draw_dataset(folder: Path, count: int, seed: int = 0) -> Path:
    """Write `count` scenes as the val split of a YOLO dataset, and return its YAML file."""
    images, labels = folder / "images" / "val", folder / "labels" / "val"
    for subfolder in (images, labels):
        subfolder.mkdir(parents=True, exist_ok=True)
        # Scenes left by an earlier, larger drawing would be scored along with these.
        for stale in subfolder.glob("shapes_" + "[0-9]" * 6 + ".*"):
            stale.unlink()
    rng = np.random.default_rng(seed)
    for number in range(count):
        image, boxes, classes = draw_scene(rng)
        stem = f"shapes_{number:06d}"
        (images / f"{stem}.jpg").write_bytes(cv2.imencode(".jpg", image)[1].tobytes())
        (labels / f"{stem}.txt").write_text(_label_text(image, boxes, classes), encoding="utf-8")
    names = "".join(f"  {index}: {name}\n" for index, name in enumerate(NAMES))
    data = folder / "data.yaml"
    data.write_text(f"val: images/val\nnames:\n{names}", encoding="utf-8")
    return data


def _draw_background(rng: np.random.Generator, height: int, width: int) -> Image:
    """A soft, nearly gray wash, with thin lines and rings that belong to no class."""
    wash = (
        rng.integers(70, 200) + rng.integers(-25, 26, (3, 3, 1)) + rng.integers(-9, 10, (3, 3, 3))
    )
    image = cv2.resize(wash.astype(np.uint8), (width, height), interpolation=cv2.INTER_LINEAR)
    for _ in range(rng.integers(4, 10)):
        color = (rng.integers(40, 216) + rng.integers(-25, 26, size=3)).tolist()
        start, end = map(tuple, rng.integers((width, height), size=(2, 2)).tolist())
        if rng.random() < 0.6:
            cv2.line(image, start, end, color, int(rng.integers(1, 3)))
        else:
            cv2.circle(image, start, int(rng.integers(4, 30)), color, int(rng.integers(1, 3)))
    return image


def _place_boxes(rng: np.random.Generator, height: int, width: int) -> list[tuple[int, ...]]:
    """Square boxes that keep apart. The first try always fits, so there is at least one."""
    wanted = rng.integers(1, _MAX_OBJECTS + 1)
    boxes: list[tuple[int, ...]] = []
    for _ in range(5 * wanted):
        side = int(max(height, width) * np.exp(rng.uniform(*np.log(_SIDE_RANGE))))
        x, y = int(rng.integers(width - side + 1)), int(rng.integers(height - side + 1))
        if all(
            max(x - x2, x1 - x - side, y - y2, y1 - y - side) >= _GAP for x1, y1, x2, y2 in boxes
        ):
            boxes.append((x, y, x + side, y + side))
        if len(boxes) == wanted:
            break
    return boxes


def _shape_mask(shape: str, side: int) -> Array:
    """The shape's pixels within a square, all four of whose edges it touches."""
    y, x = np.ogrid[:side, :side]
    middle = (side - 1) / 2
    if shape == "circle":
        return (x - middle) ** 2 + (y - middle) ** 2 <= (side / 2) ** 2
    if shape == "triangle":
        return np.abs(x - middle) <= (y + 1) / 2
    return np.ones((side, side), bool)


def _label_text(image: Image, boxes: Array, classes: Array) -> str:
    extent = np.array(image.shape[1::-1])
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2 / extent
    sizes = (boxes[:, 2:] - boxes[:, :2]) / extent
    return "".join(
        f"{index} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n"
        for index, (x, y), (width, height) in zip(classes, centers, sizes, strict=True)
    )
