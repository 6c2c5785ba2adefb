"""Every block that neither runs nor is used by one that runs has a check here, under its place."""

import json
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from deployval import Model
from deployval.demo.damage import swap_channels
from tests.docs.pages import BLOCKS, GPU, blocks_of
from tests.docs.reader import save
from tests.support.demo import MAP, MODEL
from tests.support.task_cases import images, instances, maps

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # comes with pytest

DIAGRAMS = {"architecture: Architecture"}


def is_used(block):
    if block.is_code or block.commands:
        return True
    if not block.file:
        return False
    use = f"from {block.file.stem} import" if block.language == "python" else f" {block.file}"
    running = [other for other in blocks_of(block.page) if other.needs != GPU]
    return any(use in other.text for other in running if other.is_code or other.commands)


def val(model, data, **options):
    return Model(model).val(data, verbose=False, **options)


def written(block, name="example.yaml"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(block.text, "utf-8")
    return name


def install(block):
    """As pip would leave a package with the page's modules and these entry points."""
    for module in blocks_of(block.page):
        if module.file:
            save(module)
    lines = []
    for group, entries in tomllib.loads(block.text)["project"]["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {value}" for name, value in entries.items())]
    Path("example-1.dist-info").mkdir()
    Path("example-1.dist-info/METADATA").write_text("Name: example\nVersion: 1\n")
    Path("example-1.dist-info/entry_points.txt").write_text("\n".join(lines))


def engine_entry_point(block, shapes):
    install(block)
    model = Model(MODEL, engine="reference")

    assert model.val(shapes, limit=1, verbose=False)["metrics/mAP50"] > 0.9
    assert model.last_run.record.setup.engine == "reference"


def recipe_entry_points(block, shapes):
    install(block)
    bgr = swap_channels(MODEL, Path("bgr.onnx"))
    acme = onnx.load(bgr)
    onnx.helper.set_model_props(acme, {"author": "Acme"})
    onnx.save(acme, "acme.onnx")

    assert val(bgr, shapes, recipe="acme")[MAP] == val("acme.onnx", shapes)[MAP] > 0.9


def dataset_yaml(block, shapes):
    shutil.copytree(shapes.parent / "images", "pets/images")
    Path("pets/labels/val").mkdir(parents=True)
    Path("pets/labels/val/shapes_000000.txt").write_text("1 0.5 0.5 0.2 0.2")
    model = Model(MODEL)

    model.val(written(block, "configs/pets.yaml"), class_map={0: "dog"}, verbose=False)

    assert list(model.last_run.record.scoring.names) == ["cat", "dog"]


def dense_layout(block, _):
    listed = {line.split()[0] for line in block.text.splitlines()}
    for case in (maps.SEMANTIC, maps.DEPTH, maps.NORMAL):
        model, data = case.model(Path(f"{case}.onnx")), case.data(".", count=2)
        for path in data.parent.rglob("*.*"):
            if path.relative_to(data.parent).as_posix() not in listed:
                path.unlink()

        assert val(model, data)["speed/images_seen"] == 1


def panoptic_recipe(block, _):
    model, data = maps.PANOPTIC.build(Path())

    assert val(model, data, recipe=written(block), class_map="index")["metrics/PQ"] > 0.5


def adjusted_head(block, shapes):
    add = instances.Graph(onnx.load(MODEL))
    add.model.graph.node[-1].output[0] = "table"
    del add.model.graph.output[:]
    scores = add("Clip", add("Gather", "table", [4, 5, 6, 7], axis=1), 1e-6, 1 - 1e-6)
    logits = add("Log", add("Div", scores, add("Sub", 1.0, scores)))
    y_first = add("Gather", "table", [1, 0, 3, 2], axis=1)
    add.output(add("Concat", y_first, logits, axis=1), "output0", 8, 256)
    onnx.save(add.model, "odd.onnx")

    assert val("odd.onnx", shapes, recipe=written(block))[MAP] > 0.9


def pose_recipe(block, _):
    (case,) = (case for case in instances.CASES if case.name == "pose")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(instances, "KEYPOINTS", np.vstack([instances.KEYPOINTS, (0, 0)]))
        model, data = case.build(Path())
    data.write_text(re.sub(r"(?s)kpt_shape.*", "kpt_shape: [4, 3]", data.read_text()))

    assert val(model, data, recipe=written(block))["metrics/keypoints_mAP50"] > 0.9


def ocr_labels(block, _):
    written(block, "receipts/labels/val.jsonl")
    page = np.full((64, 128, 3), 235, np.uint8)
    page[8:28, 8:90], page[10:26, 16:24] = 50, maps.COLORS[2]
    maps.save_image(Path("receipts/images/val", json.loads(block.text)["image"]), page)

    metrics = val(images.OCR.model("det.onnx"), "receipts", **images.OCR.options("."))

    assert metrics["metrics/det_hmean"] == 1


def ocr_recipe(block, _):
    """The generated letters are read as the first three digits."""
    model, data = images.OCR.build(Path())
    labels = data / "labels/val.jsonl"
    digits = str.maketrans(images.LETTERS, "012")
    text = re.sub(r'(?<="text": ")\w+', lambda word: word[0].translate(digits), labels.read_text())
    labels.write_text(text)
    (layer,) = images.RECOGNIZER
    weights = np.pad(1.5 * layer.weights[:, :, :32], [(0, 7), (0, 0), (0, 0), (0, 0)])
    reader = [replace(layer, weights=weights, biases=[0] + [-6] * 10)]
    recognizer = images.save_network("digits.onnx", reader, {})

    assert val(model, data, recipe=written(block), recognizer=recognizer)["metrics/e2e_f1"] > 0.5


CHECKS = {
    "datasets: Dataset YAML": dataset_yaml,
    "dense-tasks: Datasets": dense_layout,
    "dense-tasks: Panoptic": panoptic_recipe,
    "diagnose: Fixes that a head has no setting for": adjusted_head,
    "engines: Adding an engine": engine_entry_point,
    "image-tasks: OCR": ocr_labels,
    "image-tasks: Recipe parts": ocr_recipe,
    "object-tasks: Heads for your own recipe": pose_recipe,
    "recipes: Recipes from another package": recipe_entry_points,
}
UNUSED = [block for block in BLOCKS if not is_used(block)]


def test_no_block_goes_unchecked():
    assert sorted(map(str, UNUSED)) == sorted([*CHECKS, *DIAGRAMS])


@pytest.mark.parametrize("block", [block for block in UNUSED if str(block) in CHECKS], ids=str)
def test_the_file_does_what_its_page_says(block, shapes, importable):
    CHECKS[str(block)](block, shapes)
