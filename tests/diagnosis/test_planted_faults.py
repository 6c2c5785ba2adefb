"""Each cause, planted in two trained detectors, is named first; and its fix does cure it."""

import shutil

import numpy as np
import pytest

import deployval
from deployval.demo.shapes import NAMES
from tests.diagnosis import planting
from tests.diagnosis.planting import Surgery, reordered, rounded, swapped_channels, times
from tests.support.demo import MAP

# 30 images keep the usual run short. The full suite holds the remaining variants.
FEW = {"limit": 30, "verbose": False, "workers": 0}


def diagnosed(model, data, reference=None, **options):
    return deployval.diagnose(model, data, reference, **{**FEW, **options})


def causes(diagnosis):
    return [finding.cause for finding in diagnosis.findings]


def accuracy(model, data, **options):
    return deployval.Model(model).val(data, verbose=False, **options)[MAP]


def case(name, cause, plant, usual=False):
    return pytest.param(cause, plant, id=name, marks=() if usual else pytest.mark.full)


def normalized(add, images):
    mean, std = np.reshape([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], (2, 1, 3, 1, 1))
    return add("Div", add("Sub", images, mean), std)


def with_background_slot(add, scores):
    least = add("ReduceMin", scores, axes=[2])
    return add("Concat", add("Min", least, 0.0), scores, axis=2)


def other_unit(model):
    return times(1 / 128 if model.box_unit > 1 else 64)


CURED_BY_A_RECIPE = [
    case("swapped channels", "channel_order", lambda s, m: s.at_input(swapped_channels), True),
    case("divided twice", "pixel_scale", lambda s, m: s.at_input(times(1 / 255)), True),
    case("multiplied by 255", "pixel_scale", lambda s, m: s.at_input(times(255))),
    case("normalized inside", "pixel_scale", lambda s, m: s.at_input(normalized)),
    case("an odd factor", "pixel_scale", lambda s, m: s.at_input(times(0.07))),
    case("wrong resize", "resize", lambda s, m: s.with_recipe(*m.resize), True),
    case("corners", "box_format", lambda s, m: s.at_boxes(planting.as_corners), True),
    case("corner and size", "box_format", lambda s, m: s.at_boxes(planting.as_corner_and_size)),
    case("other unit", "box_format", lambda s, m: s.at_boxes(other_unit(m))),
    case("y first", "box_format", lambda s, m: s.at_boxes(reordered([1, 0, 3, 2]))),
    case("another size", "box_format", lambda s, m: s.at_boxes(times([0.65, 0.8, 0.65, 0.8]))),
    case("shifted ids", "class_map", lambda s, m: s.at_scores(reordered([3, 0, 1, 2]))),
    case("two ids swapped", "class_map", lambda s, m: s.at_scores(reordered([1, 0, 2, 3])), True),
    case("background slot", "class_map", lambda s, m: s.at_scores(with_background_slot)),
    case("one sigmoid more", "score_scale", lambda s, m: s.at_scores(planting.sigmoid), True),
]


@pytest.mark.parametrize(("cause", "plant"), CURED_BY_A_RECIPE)
def test_a_wrong_feed_or_reading_is_named_and_the_written_recipe_cures_it(
    detector, shapes, cause, plant
):
    planted = plant(Surgery(detector.path), detector).saved()

    diagnosis = diagnosed(planted, shapes)

    assert causes(diagnosis) == [cause]
    assert diagnosis.recipe in diagnosis.findings[0].fix
    cured = accuracy(planted, shapes, recipe=diagnosis.recipe)
    assert cured == pytest.approx(accuracy(detector.path, shapes), abs=0.03)


def log_of_less(add, scores):
    return add("Log", add("Sub", scores, 1000.0))


OTHER_FAULTS = [
    case("shrunken scores", "score_scale", lambda s, m: s.at_probabilities(times(0.05)), True),
    case(
        "floor", "baked_threshold", lambda s, m: s.at_probabilities(planting.cut_at_a_quarter), True
    ),
    case("ceiling", "baked_threshold", lambda s, m: s.at_probabilities(planting.only_the_best_two)),
    case("coarse output", "output_quantization", lambda s, m: s.at_output(0, rounded(2.5)), True),
    case("coarse boxes", "output_quantization", lambda s, m: s.at_boxes(rounded(m.box_unit / 32))),
    case("NaN", "non_finite", lambda s, m: s.at_scores(log_of_less), True),
    case("large values", "fp16_overflow", lambda s, m: s.at_input(planting.through_a_square), True),
    case(
        "first slot only", "batch_slots", lambda s, m: s.at_input(planting.first_image_only), True
    ),
    case("traced at 1", "batch_slots", lambda s, m: s.at_input(planting.frozen_batch(1))),
    case("traced at 2", "batch_slots", lambda s, m: s.at_input(planting.frozen_batch(2))),
    case("traced size", "batch_slots", lambda s, m: s.with_free_sides()),
]


@pytest.mark.parametrize(("cause", "plant"), OTHER_FAULTS)
def test_a_fault_of_the_graph_is_named_and_nothing_else(detector, shapes, cause, plant):
    planted = plant(Surgery(detector.path), detector).saved()

    assert causes(diagnosed(planted, shapes)) == [cause]


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.full) for n in (1, 2, 3))])
def test_the_clean_twin_has_no_findings(detector, shapes, seed):
    """It has gone through the same surgery, with edits that change nothing."""
    twin = Surgery(detector.path).at_input(times(1)).at_boxes(times(1)).at_probabilities(times(1))

    diagnosis = diagnosed(twin.saved(), shapes, detector.path if seed % 2 else None, seed=seed)

    assert (diagnosis.findings, diagnosis.recipe) == ((), None)


@pytest.mark.parametrize(
    ("other", "plant"),
    [
        case("channels", "channel_order", lambda s: s.at_input(swapped_channels), True),
        case("boxes", "box_format", lambda s: s.at_boxes(reordered([1, 0, 3, 2]))),
    ],
)
def test_two_faults_that_hide_each_other_are_both_found(detector, shapes, other, plant):
    planted = plant(Surgery(detector.path).at_input(times(1 / 255))).saved()

    diagnosis = diagnosed(planted, shapes)

    assert sorted(causes(diagnosis)) == sorted([other, "pixel_scale"])
    cured = accuracy(planted, shapes, recipe=diagnosis.recipe)
    assert cured == pytest.approx(accuracy(detector.path, shapes), abs=0.01)


@pytest.mark.parametrize("number", [2, pytest.param(0, marks=pytest.mark.full)])
def test_the_layer_that_was_disturbed_is_ranked_first(detector, shapes, number):
    surgery = Surgery(detector.path)
    layer = surgery.with_noisy_layer(number, detector.harmful_noise)

    diagnosis = diagnosed(surgery.saved(), shapes, detector.path)

    assert causes(diagnosis)[0] == "layer_drift"
    assert diagnosis.findings[0].nodes[0] == layer


@pytest.mark.parametrize(
    ("cause", "plant"),
    [*CURED_BY_A_RECIPE[:1], *CURED_BY_A_RECIPE[2:5:2], *CURED_BY_A_RECIPE[7:12:4]],
)
def test_with_a_reference_no_labels_are_needed(detector, shapes, tmp_path, cause, plant):
    pictures = tmp_path / "pictures"
    shutil.copytree(shapes.parent / "images" / "val", pictures)
    planted = plant(Surgery(detector.path), detector).saved()

    diagnosis = diagnosed(planted, pictures, detector.path)

    assert (causes(diagnosis), diagnosis.key) == ([cause], "agreement")


@pytest.mark.full
def test_equal_graphs_put_the_blame_on_the_recipe_that_differs(detector, shapes):
    planted = Surgery(detector.path).with_recipe(*detector.resize).saved()

    diagnosis = diagnosed(planted, shapes, detector.path)

    assert causes(diagnosis) == ["resize"]
    assert "agree on 100%" in " ".join(diagnosis.notes)


@pytest.mark.full
def test_the_mapping_that_the_overlaps_suggest_is_shown(demo_detector, shapes):
    order = [2, 0, 3, 1]
    planted = Surgery(demo_detector.path).at_scores(reordered(order)).saved()

    (finding,) = diagnosed(planted, shapes).findings

    assert finding.class_map == {ours: NAMES[theirs] for ours, theirs in enumerate(order)}


@pytest.mark.full
def test_a_reference_tells_the_factor_by_which_scores_shrank(demo_detector, shapes):
    planted = Surgery(demo_detector.path).at_scores(times(0.7)).saved()

    (finding,) = diagnosed(planted, shapes, demo_detector.path).findings

    assert (finding.cause, finding.figures["factor"]) == ("score_scale", pytest.approx(1 / 0.7))
