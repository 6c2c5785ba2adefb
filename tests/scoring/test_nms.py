import numpy as np
import pytest

from deployval.core.nms import suppress


def by_definition(boxes, groups, iou):
    def overlap(a, b):
        common = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
        return common / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - common)

    kept = []
    for row, box in enumerate(boxes):
        if all(overlap(box, boxes[k]) <= iou for k in kept if groups[k] == groups[row]):
            kept.append(row)
    return kept


@pytest.mark.parametrize("most", [3, 20, 300])
@pytest.mark.parametrize("seed", range(3))
def test_nms_is_greedy_within_each_class_even_with_negative_coordinates(seed, most):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-30, 10, (200, 2))
    boxes = np.hstack([corners, corners + rng.uniform(30, 60, (200, 2))])
    groups = rng.integers(0, 3, 200)

    assert suppress(boxes, groups, 0.4, most).tolist() == by_definition(boxes, groups, 0.4)[:most]


def test_nothing_survives_of_nothing():
    assert suppress(np.zeros((0, 4)), np.zeros(0, int), 0.5, 300).tolist() == []


def test_empty_and_enormous_boxes_do_not_disturb_the_others():
    boxes = np.array([[5, 5, 5, 5], [9, 9, 9, 9], [-1e30, 0, 1e30, 9], [0, 0, 9, 9], [0, 0, 9, 8]])

    assert suppress(boxes, np.array([0, 0, 1, 2, 2]), 0.5, 300).tolist() == [0, 1, 2, 3]
