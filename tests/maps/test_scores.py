"""The dense tasks' keys, on examples that are small enough to work out."""

import numpy as np
import pytest

from deployval.core.errors import DatasetError, OptionError, RecipeError
from deployval.core.maps import DenseMap, LabelMap
from tests.maps.scoring import evidence_of, instances, labeled_points, scored, task_for


def labels(regions, classes=(0, 1, 2, -1), crowd=None):
    crowd = crowd and np.array(crowd, bool)
    return LabelMap(np.array([regions], np.uint8), np.array(classes, np.int32), crowd)


def depths(values, encoding=None):
    values = np.array([values], np.float32)
    return DenseMap(values, None if encoding else values > 0, encoding)


def tilted(degrees):
    radians = np.radians([degrees])
    return DenseMap(np.dstack([np.sin(radians), 0 * radians, -np.cos(radians)]).astype(np.float32))


def test_iou_pools_the_images_skips_ignored_pixels_and_counts_invented_classes():
    pairs = [(labels([0, 0, 1, 2]), labels([0, 1, 1, 3])), (labels([0, 2]), labels([0, 0]))]
    metrics = scored(task_for("semantic", 4), pairs)
    assert metrics["metrics/mIoU"] == metrics["fitness"] == pytest.approx((2 / 4 + 1 / 2 + 0) / 3)
    assert metrics["metrics/pixel_accuracy"] == pytest.approx(3 / 5)


def test_a_pixel_of_a_class_that_is_not_scored_is_still_missed():
    assert scored(task_for("semantic", 3), [(labels([0, 3]), labels([0, 0]))])["fitness"] == 0.5


def test_the_mirrored_pass_averages_probabilities_not_logits():
    plain, mirrored = np.array([[[0.0, 9]], [[-90, 0]], [[-0.1, 0]]]), np.zeros((3, 1, 2))
    mirrored[:, 0, 1] = 0, 9, 0  # the mirror image's right pixel is the image's left one
    views = [LabelMap(None, np.arange(3), logits=lambda v=v: v) for v in (plain, mirrored)]
    assert task_for("semantic", 3).merge_mirrored(*views, (1, 2), None).regions.tolist() == [[1, 0]]


def test_augment_is_refused_for_a_model_without_logits():
    with pytest.raises(OptionError, match="gives only each pixel's class"):
        task_for("semantic", 3).merge_mirrored(labels([0]), labels([0]), (1, 1), None)


def test_panoptic_quality_forgives_void_and_crowds_and_needs_more_than_half():
    truth = labels([1, 1, 1, 0, 0, 2, 2, 3, 3, 0], (-1, 0, 0, 1), crowd=(0, 0, 1, 0))
    found = labels([0, 1, 1, 1, 1, 2, 2, 3, 0, 4], (-1, 0, 0, 1, 1))
    metrics = scored(task_for("panoptic", 2, traits={"things": [0]}), [(found, truth)])
    # Class 0 has one match of IoU 2/3. Class 1 has an IoU of just a half: one false, one missed.
    expected = {"PQ": 1 / 3, "SQ": 1 / 3, "RQ": 0.5, "PQ_things": 2 / 3, "PQ_stuff": 0}
    expected = {f"metrics/{key}": value for key, value in expected.items()}
    assert metrics == pytest.approx({**expected, "metrics/categories": 2, "fitness": 1 / 3})


def test_a_dataset_without_stuff_has_no_score_for_it():
    metrics = scored(
        task_for("panoptic", 3, traits={"things": [0, 1, 2]}), [(labels([0, 1, 2]),) * 2]
    )
    assert (metrics["metrics/PQ_things"], metrics["metrics/PQ_stuff"]) == (1, -1)


def test_panoptic_agreement_ignores_the_numbering_but_sees_merged_objects():
    task = task_for("panoptic", 1)
    two, renumbered, merged = (
        evidence_of(task, [(labels(regions, (0, 0)), None)]) for regions in ([0, 1], [1, 0], [0, 0])
    )
    assert task.agreement(two, renumbered).share == 1
    assert task.agreement(two, merged).share < 0.95


@pytest.mark.parametrize(
    ("encoding", "encode"),
    [("inverse_depth", np.reciprocal), ("depth", abs), ("log_depth", np.log)],
)
def test_depth_is_free_of_scale_and_shift_and_skips_invalid_pixels(encoding, encode):
    found = depths([*(3 * encode(np.array([1.0, 2, 4, 8])) + 5), 77], encoding)
    metrics = scored(task_for("depth"), [(found, depths([1, 2, 4, 8, 0]))])
    assert list(metrics.values()) == pytest.approx([0, 0, 1, 1, 1, 1], abs=1e-5)


@pytest.mark.parametrize("factor", [1e-6, 1e8])
def test_depth_is_fitted_whatever_the_size_of_the_models_values(factor):
    truth = np.array([10.0, 20, 40, 80])
    found = depths(factor / truth, "inverse_depth")
    metrics = scored(task_for("depth"), [(found, depths(truth))])
    assert list(metrics.values()) == pytest.approx([0, 0, 1, 1, 1, 1], abs=1e-5)


def test_a_flat_depth_map_earns_only_the_median_and_an_unlabeled_image_nothing():
    pairs = [(depths([7] * 4, "depth"), depths(truth)) for truth in ([1, 2, 3, 4], [0, 0, 0, 5])]
    expected = [(1 + 1 / 3 + 1 / 2) / 4, (6 / 4) ** 0.5, 1 / 4, 2 / 4, 2 / 4, 1 / 4]
    assert list(scored(task_for("depth"), pairs).values()) == pytest.approx(expected)


def test_a_drift_in_depths_scale_shows_in_the_agreement_and_the_safeguard():
    task, truth = task_for("depth"), np.array([1.0, 2, 4, 8])
    sound, doubled = (
        evidence_of(task, [(depths(truth * factor, "depth"), depths(truth))]) for factor in (1, 2)
    )
    assert task.reduce(doubled).metrics["fitness"] == 1
    agreement = task.agreement(sound, doubled)
    assert (agreement.share, agreement.figures["scale_ratio"]) == (0, 2)
    (guard,) = task.safeguards(sound, doubled)
    assert (guard.reference, guard.candidate) == (1, 0)


def test_depth_whose_meaning_is_not_stated_is_refused():
    with pytest.raises(RecipeError, match="encoding"):
        scored(task_for("depth"), [(depths([1, 2]), depths([1, 2]))])


@pytest.mark.parametrize(
    ("name", "pair"),
    [
        ("semantic", (labels([0]), labels([3]))),
        ("depth", (depths([1, 2], "depth"), depths([0, 0]))),
        ("normal", (tilted([0]), DenseMap(tilted([0]).values, np.array([[False]])))),
    ],
)
def test_labels_with_nothing_to_score_are_an_error(name, pair):
    with pytest.raises(DatasetError, match="nothing to score"):
        scored(task_for(name, 3), [pair])


def test_normals_are_pooled_over_pixels_and_a_zero_vector_is_as_wrong_as_can_be():
    zero = DenseMap(np.zeros((1, 1, 3), np.float32))
    pairs = [(tilted([10, 20, 25.001]), tilted([0, 0, 0])), (zero, tilted([0]))]
    expected = [235.001 / 4, 22.5005, 25, 50, 75, 0.25]
    assert list(scored(task_for("normal"), pairs).values()) == pytest.approx(expected, abs=1e-5)


def test_the_median_angle_survives_counts_of_any_size():
    pairs = [
        (tilted([angle] * count), tilted([0] * count))
        for angle, count in [(3, 70_000), (40, 69_999)]
    ]
    assert scored(task_for("normal"), pairs)["metrics/median_angular_error"] == 3


def test_points_are_matched_one_to_one_and_counted():
    found = instances([(50, 50), (10.5, 10), (10, 10.8), (83, 80)], [0.9, 0.8, 0.7, 0.6], [0] * 4)
    truth = labeled_points([(10, 10), (80, 80)], [0, 0])
    metrics = scored(task_for("point", 1, dist_thresholds=(0.05, 0.01)), [(found, truth)])
    near, far = (1 + 50 * 0.5) / 101, (1 + 100 * 0.5) / 101
    expected = {"precision": 1 / 4, "recall": 1 / 2, "f1": 1 / 3, "mAP@0.01": near, "MLE": 0.005}
    expected |= {"mAP@[0.01:0.05]": (near + far) / 2, "MAE": 2, "RMSE": 2}
    expected = {f"metrics/{key}": value for key, value in expected.items()}
    assert metrics == pytest.approx({**expected, "fitness": (near + far) / 2})


def test_point_keys_name_their_true_thresholds_and_no_match_is_not_a_perfect_distance():
    pair = instances([(90, 90)], [0.9], [0]), labeled_points([(10, 10)], [0])
    metrics = scored(task_for("point", 1, dist_thresholds=(0.004, 0.1)), [pair])
    assert metrics["metrics/mAP@0.004"] == metrics["metrics/mAP@[0.004:0.10]"] == 0
    assert metrics["metrics/MLE"] == -1


def test_each_key_knows_its_direction_and_scale():
    errors = {"depth": "abs_rel rmse", "normal": "mean_angular_error", "point": "MLE MAE RMSE"}
    for name, keys in errors.items():
        for key in keys.split():
            info = task_for(name).key_info(f"metrics/{key}")
            assert (info.better, info.scale) == ("lower", "error") and info.resolution > 0
    assert task_for("normal").key_info("metrics/within_30").scale == "percent"
    assert task_for("normal").key_info("fitness").scale == "share"
    assert task_for("panoptic").key_info("metrics/categories").better is None
