"""Small generated datasets. Every picture is 60 high and 100 wide."""

import io
import json

import numpy as np
from PIL import Image

from deployval.datasets import DatasetRequest, open_dataset

SIZE = (60, 100)
ROWS = "0 0.5 0.5 0.2 0.4\n1 0.25 0.25 0.1 0.1\n"
BOXES = [[40, 18, 60, 42], [20, 12, 30, 18]]  # ROWS in pixels
YAML = "val: images/val\nnames: [cat, dog]\n"


def pixels(size=SIZE, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)


def encoded(array, format="PNG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    buffer = io.BytesIO()
    Image.fromarray(array).save(buffer, format, **options)
    return buffer.getvalue()


PICTURE = encoded(pixels(), "JPEG")


def write(root, files):
    """Writes {name: text, bytes or JSON value}; None stands for a picture."""
    for name, content in files.items():
        if isinstance(content, dict | list):
            content = json.dumps(content, indent=1)
        if isinstance(content, str):
            content = content.encode()
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(PICTURE if content is None else content)
    return root


def yolo(root, rows=ROWS, yaml=YAML):
    write(root, {"data.yaml": yaml, "images/val/a.jpg": None, "labels/val/a.txt": rows})
    return root / "data.yaml"


def image(id, name):
    return {"id": id, "file_name": name, "height": SIZE[0], "width": SIZE[1]}


def document(*changes, **parts):
    """A COCO file with one image; each of `changes` makes an annotation. Without any, BOXES."""
    changes = changes or ({}, {"category_id": 7, "bbox": [20, 12, 10, 6]})
    usual = {"image_id": 1, "category_id": 3, "bbox": [40, 18, 20, 24]}
    return {
        "images": [image(1, "a.jpg")],
        "annotations": [{"id": id, **usual, **change} for id, change in enumerate(changes)],
        "categories": [{"id": 7, "name": "dog"}, {"id": 3, "name": "cat"}],
        **parts,
    }


def coco(root, content):
    return write(root, {"a.jpg": None, "labels.json": content}) / "labels.json"


def opened(data, task="detect", **request):
    return open_dataset(DatasetRequest(data, task, **request))


def assert_clean(dataset):
    """It is the one picture with a cat and a dog."""
    assert (len(dataset), dataset.problems) == (1, ())
    truth = dataset.load(0).truth
    assert [dataset.names[c] for c in truth.classes] == ["cat", "dog"]
    np.testing.assert_allclose(truth.boxes, BOXES)
    np.testing.assert_allclose(truth.areas, [480, 60])
