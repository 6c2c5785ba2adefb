"""The keys that a model with a grid of points earns on that grid."""

from math import exp, log

import numpy as np
import pytest

from deployval import Model
from deployval.core.errors import OptionError
from deployval.core.limits import Limits
from deployval.recipes.heads.point_grid import PointGrid
from deployval.recipes.resize import Letterbox, Stretch
from tests.maps.scoring import evidence_of, instances, labeled_points, scored, task_for
from tests.support.task_cases import maps

SIZE = (80, 160)


def predicted(peaks, resize=None):
    """An 8 x 8 grid that is sure of the background but at `peaks`: class, row, column, chance."""
    logits = np.full((3, 8, 8), -30, np.float32)
    logits[0] = 0
    for label, row, column, chance in peaks:
        logits[1 + label, row, column] = log(chance / (1 - chance))
    placement = (resize or Stretch(size=(64, 64))).place(SIZE)
    return PointGrid().decode({"logits": logits}, placement, Limits(conf=0.99, max_det=1))


def test_a_worked_example():
    found = predicted([(0, 1, 1, 0.95), (1, 5, 5, 0.6), (0, 1, 6, 0.4), (0, 7, 0, 0.7)])
    # In the cells (1, 1), twice; (6, 6); and (7, 0), but of the other class.
    truth = labeled_points([(25, 12), (30, 15), (130, 65), (10, 75)], [1, 0, 1, 1])

    metrics = scored(task_for("point", 2), [(found, truth)], SIZE)

    counts = [metrics[f"metrics/grid_{count}"] for count in ("TP", "FP", "FN")]
    assert (counts, metrics["decode/threshold"], metrics["decode/nms_radius"]) == (
        [2, 1, 1],
        0.5,
        1,
    )
    assert metrics["metrics/grid_F1"] == pytest.approx(2 / 3)
    assert metrics["metrics/grid_mean_distance"] == pytest.approx(2**0.5 / 2)
    labeled, empty = -log(0.95 * exp(-30) * exp(-30) * 0.3), -log(0.4 * 0.6)
    assert metrics["metrics/val_loss"] == pytest.approx((100 * labeled + empty) / (300 + 61))


def test_labels_find_their_cells_past_the_padding():
    found = predicted([(0, 2, 0, 0.95), (0, 5, 7, 0.95)], Letterbox(size=(64, 64)))
    truth = labeled_points([(0, 0), (159, 79)], [0, 0])

    metrics = scored(task_for("point", 2), [(found, truth)], SIZE)

    assert (metrics["metrics/grid_F1"], metrics["metrics/grid_mean_distance"]) == (1, 0)


def test_the_grid_follows_the_pairing_of_classes_and_drops_one_that_is_not_scored():
    found = predicted([(0, 1, 1, 0.95), (1, 5, 5, 0.95)]).relabeled(np.array([1, -1]))

    metrics = scored(task_for("point", 2), [(found, labeled_points([(30, 15)], [1]))], SIZE)

    assert metrics["metrics/grid_F1"] == 1
    assert metrics["metrics/val_loss"] == pytest.approx(-100 * log(0.95) / 163)


def test_no_match_is_not_a_perfect_distance():
    pair = predicted([]), labeled_points([(30, 15)], [1])
    metrics = scored(task_for("point", 2), [pair], SIZE)
    assert (metrics["metrics/grid_F1"], metrics["metrics/grid_mean_distance"]) == (0, -1)


def test_the_keys_are_left_out_unless_every_image_has_a_grid():
    task, truth = task_for("point", 2), labeled_points([(30, 15)], [1])
    pairs = [(predicted([]), truth), (instances([(30, 15)], [0.9], [1]), truth)]
    assert not any("grid" in key for key in task.reduce(evidence_of(task, pairs, SIZE)).metrics)


def test_augment_is_refused_since_it_would_count_every_point_twice(tmp_path):
    model = Model(maps.POINT.model(tmp_path / "model.onnx"))
    with pytest.raises(OptionError, match="augment is not available for the task point"):
        model.val(maps.POINT.data(tmp_path, 1), augment=True)
