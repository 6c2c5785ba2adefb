import json
import shlex
import shutil

import numpy as np
import pytest

import deployval
from deployval.core.errors import DatasetError, OptionError, RecipeError, RunError
from deployval.core.opencv import cv2
from deployval.diagnosis.findings import read_diagnosis
from tests.diagnosis import planting
from tests.diagnosis.planting import Surgery, swapped_channels, times
from tests.support.demo import MAP, MODEL, run_cli

FEW = {"limit": 8, "verbose": False, "workers": 0}


def test_findings_exit_1_and_are_printed_and_stored_as_json(capsys, shapes, tmp_path):
    planted = Surgery(MODEL).at_input(swapped_channels).saved()

    done = run_cli(
        capsys, "diagnose", planted, "--data", shapes, "--limit=16", "--save-dir=out", "--json"
    )

    (finding,) = done.json["findings"]
    assert (done.status, finding["cause"]) == (1, "channel_order")
    assert f"{finding['figures']['after']:.3f} with channels in BGR order" in finding["evidence"]
    assert "Checking recipe changes" in done.err
    assert json.loads((tmp_path / "out" / "diagnosis.json").read_text()) == done.json
    assert read_diagnosis(tmp_path / "out").findings[0].fix == finding["fix"]


def test_a_sound_model_exits_0_and_a_second_diagnosis_does_not_overwrite(capsys, shapes):
    done = run_cli(capsys, "diagnose", MODEL, f"data={shapes}", "limit=4", "save_dir=out")

    assert done.status == 0
    assert "No findings" in done.out
    assert "4 images show only gross faults" in done.out
    with pytest.raises(RunError, match="already holds diagnosis.json"):
        deployval.diagnose(MODEL, shapes, save_dir="out", **FEW)


def test_four_images_are_enough_for_a_fault_that_leaves_nothing(shapes):
    planted = Surgery(MODEL).at_input(times(1 / 255)).saved()

    (finding,) = deployval.diagnose(planted, shapes, **{**FEW, "limit": 4}).findings

    assert (finding.cause, finding.figures["images"]) == ("pixel_scale", 2)


def test_a_dead_model_is_never_called_sound(shapes):
    planted = Surgery(MODEL).at_input(times(0)).saved()

    (finding,) = deployval.diagnose(planted, shapes, **{**FEW, "limit": 4}).findings

    assert finding.cause == "unexplained"
    assert "very same outputs" in finding.evidence


def test_nan_on_one_named_image_is_traced_to_its_node(shapes, tmp_path):
    data = shutil.copytree(shapes.parent, tmp_path / "data") / shapes.name
    white = "shapes_000041.jpg"
    cv2.imwrite(str(data.parent / "images" / "val" / white), np.full((99, 99, 3), 255, np.uint8))

    def nan_if_white(add, images):
        darkest = add("ReduceMin", images, axes=[1, 2, 3])
        return add("Add", images, add("Mul", add("Sqrt", add("Sub", 0.99, darkest)), 0.0))

    surgery = Surgery(MODEL).at_input(nan_if_white)
    (root,) = (node.name for node in surgery.graph.node if node.op_type == "Sqrt")

    (finding,) = deployval.diagnose(surgery.saved(), data, include=white, **FEW).findings

    assert (finding.cause, finding.images, finding.nodes) == ("non_finite", (white,), (root,))


@pytest.mark.full
def test_an_overflow_in_a_cast_is_non_finite_first_and_then_names_its_cause(shapes):
    surgery = Surgery(MODEL).at_boxes(
        lambda add, boxes: planting.through_fp16(add, times(4)(add, boxes))
    )
    cast = next(node.name for node in surgery.graph.node if node.op_type == "Cast")

    first, second = deployval.diagnose(surgery.saved(), shapes, **FEW).findings

    assert (first.cause, first.nodes, second.cause) == ("non_finite", (cast,), "fp16_overflow")


@pytest.mark.full
def test_the_command_for_an_overflow_gives_a_half_precision_model_that_works(capsys, shapes):
    planted = Surgery(MODEL).at_input(planting.through_a_square).saved()
    (finding,) = deployval.diagnose(planted, shapes, **FEW).findings

    done = run_cli(capsys, *shlex.split(finding.fix.partition(": deployval ")[2]))

    assert done.status == 0
    mended = deployval.Model("planted_mended.onnx").val(shapes, verbose=False)
    assert mended[MAP] > 0.9


@pytest.mark.full
def test_a_table_with_its_axes_exchanged_is_a_box_format(shapes):
    planted = Surgery(MODEL).at_output(0, lambda add, t: add("Transpose", t, perm=[0, 2, 1]))

    (finding,) = deployval.diagnose(planted.saved(), shapes, **FEW).findings

    assert finding.cause == "box_format"
    assert "channels_last" in finding.evidence


@pytest.mark.full
def test_a_name_that_val_refuses_is_put_right_by_the_overlaps(shapes):
    renamed = Surgery(MODEL).with_recipe("red circle", "moon").saved()

    with pytest.raises(RecipeError, match="does not know"):
        deployval.Model(renamed).val(shapes, verbose=False)
    diagnosis = deployval.diagnose(renamed, shapes, **{**FEW, "limit": 30})

    assert diagnosis.findings[0].class_map == {0: "red circle"}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"limit": 1}, DatasetError, "at least 2"),
        ({"include": "shapes_41.jpg"}, OptionError, "has no image 'shapes_41.jpg'"),
        ({"save_json": True}, OptionError, "does not apply"),
    ],
)
def test_what_cannot_be_diagnosed_is_refused(shapes, options, error, message):
    with pytest.raises(error, match=message):
        deployval.diagnose(MODEL, shapes, **options)


def test_images_without_labels_need_a_reference(shapes, tmp_path):
    pictures = shutil.copytree(shapes.parent / "images" / "val", tmp_path / "pictures")

    with pytest.raises(DatasetError, match="has no labels"):
        deployval.diagnose(MODEL, pictures)


@pytest.mark.full
def test_a_reference_that_takes_each_image_at_its_own_size_is_given_the_exports_tensors(shapes):
    def shrunk(add, images):
        sizes = add("Concat", add("Slice", add("Shape", images), [0], [2]), [128, 128], axis=0)
        resized = add("Resize", images, "x", "x", sizes, mode="linear")
        add.graph.node[-1].input[1:3] = ["", ""]
        return resized

    letterbox = "kind: letterbox, size: [128, 128], anchor: center, fill: 114"
    free = (
        Surgery(MODEL).with_free_sides().at_input(shrunk).with_recipe(letterbox, "kind: original")
    )

    diagnosis = deployval.diagnose(MODEL, shapes, free.saved(), **{**FEW, "limit": 20})

    assert diagnosis.findings == ()
    assert "the reference took its" in " ".join(diagnosis.notes)


def test_a_second_diagnosis_keeps_the_recipe_that_it_is_given(shapes, tmp_path):
    planted = Surgery(MODEL).at_input(times(1 / 255)).saved()
    recipe = deployval.diagnose(planted, shapes, save_dir="out", **FEW).recipe
    before = (tmp_path / recipe).read_text()

    with pytest.raises(RunError, match="holds the recipe"):
        deployval.diagnose(planted, shapes, recipe=recipe, save_dir="out", exist_ok=True, **FEW)

    assert (tmp_path / recipe).read_text() == before
