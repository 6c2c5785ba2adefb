"""Metadata and configuration files, as makers write them and as they go wrong."""

import json
from pathlib import Path

import numpy as np
import pytest

from deployval.core.errors import DeployvalError, RecipeError
from deployval.recipes.recognition import choose_recipe
from tests.recipes.support import Canned, loaded, picture, predict, rgb, tensor_for

ANY_SIZE = {"pixel_values": (1, 3, None, None)}
MASKED = {**ANY_SIZE, "pixel_mask": (1, None, None)}
SQUARE = {"height": 96, "width": 96}
ULTRALYTICS = {"author": "Ultralytics", "end2end": "False"}


def hub_files(config, preprocessor):
    return {"config.json": json.dumps(config), "preprocessor_config.json": json.dumps(preprocessor)}


def detr(settings, box=(0.5, 0.5, 0.5, 0.5), inputs=ANY_SIZE):
    outputs = {"logits": np.float32([[[9, 0]]]), "pred_boxes": np.float32([[box]])}
    return Canned(outputs, inputs, hub_files({"model_type": "detr"}, settings))


def classifier(config, settings):
    return Canned({"logits": np.float32([[1, 2]])}, ANY_SIZE, hub_files(config, settings))


@pytest.mark.full
@pytest.mark.parametrize("inputs", [ANY_SIZE, MASKED], ids=["plain", "masked"])
@pytest.mark.parametrize(
    "settings",
    [
        {"size": {"max_height": 96, "max_width": 96}, "pad_size": SQUARE},
        {"size": {"max_height": 80, "max_width": 80}, "pad_size": SQUARE},
        {"size": {"shortest_edge": 48, "longest_edge": 96}, "pad_size": SQUARE},
        {"size": {"shortest_edge": 48, "longest_edge": 96}, "pad_size": SQUARE, "do_pad": False},
        {"do_resize": False},
    ],
)
def test_a_detr_that_gives_its_training_target_finds_the_labeled_box(settings, inputs):
    processor = pytest.importorskip("transformers").DetrImageProcessorPil(**settings)
    image, label = picture(120, 200), {"bbox": [40, 30, 100, 60], "category_id": 0, "area": 1}
    theirs = processor(rgb(image), {"image_id": 0, "annotations": [label]}, return_tensors="np")
    engine = detr(settings, theirs["labels"][0]["boxes"][0], inputs)
    with loaded(engine) as model:
        found = predict(model, image)
    for name in inputs.keys() & theirs.keys():  # without padding they give no mask
        np.testing.assert_allclose(engine.feeds[-1][name], theirs[name], atol=1e-5)
    np.testing.assert_allclose(found.boxes, [[40, 30, 140, 90]], atol=0.01)


def test_boxes_are_shares_of_the_size_that_training_padded_to_even_with_a_mask():
    settings = {"size": {"max_height": 96, "max_width": 96}, "pad_size": SQUARE}
    with loaded(detr(settings, (0.25, 0.25, 0.5, 0.5), MASKED)) as model:
        assert predict(model, picture(96, 192)).boxes.tolist() == [[0, 0, 96, 96]]


@pytest.mark.parametrize(
    ("settings", "shape"),
    [
        ({"size": {"longest_edge": 100}}, (25, 100)),
        ({"do_resize": False, "size": SQUARE}, (50, 200)),
        ({"size": SQUARE, "rescale_factor": None, "do_rescale": None}, (96, 96)),
    ],
)
def test_a_detectors_preprocessor_file_decides_the_size(settings, shape):
    with loaded(detr(settings)) as model:
        assert tensor_for(model, picture(50, 200)).shape[2:] == shape


def test_a_mean_of_zero_is_not_taken_for_a_missing_one():
    pixels = choose_recipe(detr({"image_mean": 0, "image_std": 1})).recipe.pixels
    assert (pixels.mean, pixels.std) == ((0, 0, 0), (1, 1, 1))


@pytest.mark.parametrize(("crop", "side"), [(224, 256), (224, 400), (336, 500), (448, 800)])
def test_a_classifiers_short_side_is_the_stated_one(crop, side):
    config = {"architectures": ["BitForImageClassification"], "model_type": "bit"}
    resize = choose_recipe(classifier(config, {"size": side, "crop_size": crop})).recipe.resize
    assert resize.place((1000, 2000)).resized == (side, 2 * side)


def test_a_uint8_classifier_keeps_its_channel_order():
    config = {"architectures": ["MobileViTForImageClassification"], "model_type": "mobilevit"}
    engine = classifier(config, {"do_flip_channel_order": True})
    engine.dtypes["pixel_values"] = "uint8"
    with loaded(engine) as model:
        fed = tensor_for(model, np.full((40, 40, 3), (10, 20, 30), np.uint8))
    assert fed[0, :, 99, 99].tolist() == [10, 20, 30]


def test_a_traced_yolov5_is_fed_the_size_that_it_was_traced_at():
    metadata = {"stride": "32", "names": "['a']", "shape": "[1, 3, 192, 320]"}
    engine = Canned({"y": np.zeros((1, 9, 6), "f4")}, {"x": (1, 3, None, None)}, metadata)
    match = choose_recipe(engine)
    assert (match.recipe.resize.size, match.assumptions) == ((192, 320), ())
    del metadata["shape"]
    assert "640x640 is assumed" in choose_recipe(engine).assumptions[0]


def test_another_programs_config_file_nearby_does_not_stop_a_model_with_metadata():
    Path("config.json").write_text("// the camera's settings\n{}")
    assert choose_recipe(Canned({}, metadata=ULTRALYTICS, files=("m.xml",))).reason


@pytest.mark.parametrize(
    "others",
    [
        ULTRALYTICS,
        {"author": "pydfine", "task": "segment"},
        {"author": "torchvision", "task": "detect"},
        {"model_family": "unheard_of"},
    ],
)
def test_a_recipe_in_the_model_outranks_other_metadata(others):
    metadata = {**others, "deployval_recipe": "base: yolox\nnames: [007, 1e3, true]"}
    recipe = choose_recipe(Canned({}, metadata=metadata)).recipe
    assert (recipe.name, recipe.names) == ("yolox", ("007", "1e3", "true"))


@pytest.mark.parametrize(
    ("engine", "message"),
    [
        (Canned({}, metadata={**ULTRALYTICS, "imgsz": "[]"}), "'imgsz' cannot be"),
        (Canned({}, metadata={**ULTRALYTICS, "args": "[1]"}), "'args' cannot be"),
        (Canned({}, metadata={**ULTRALYTICS, "names": "cat, dog"}), "'names' cannot be read"),
        (Canned({}, metadata={"model_family": "yolo9", "imgsz": "0"}), "'imgsz' cannot be"),
        (Canned({}, metadata={"rfdetr_inference": "[]"}), "'rfdetr_inference' cannot be"),
        (detr({"size": "large"}), "'size' in preprocessor_config.json"),
        (detr({"size": {"height": 64}}), "where a size is expected"),
        (detr({"rescale_factor": 0}), "'rescale_factor'"),
        (detr({"image_std": []}), "'image_std'"),
        (detr({"pad_size": SQUARE}), "pads images to 96x96"),
        (classifier({"architecture": "a", "input_size": 224}, {}), "'input_size' in config.json"),
    ],
)
def test_a_setting_that_cannot_be_used_is_named(engine, message):
    with pytest.raises(RecipeError, match=message):
        choose_recipe(engine)


def test_a_crop_given_in_percent_is_refused():
    with pytest.raises(DeployvalError, match=r"such as 0\.875"):
        choose_recipe(Canned({}), "timm", crop_pct=87.5)
