import numpy as np
import pytest

from deployval.core import rotated
from deployval.tasks.matching import match_nearest


def rectangles(seed, count):
    rng = np.random.default_rng(seed)
    return rng.uniform((0, 0, 3, 3, -4), (60, 60, 50, 30, 4), (count, 5))


def test_rotated_iou_is_shapelys():
    geometry = pytest.importorskip("shapely.geometry")
    affinity = pytest.importorskip("shapely.affinity")
    boxes = rectangles(0, 40)
    shapes = [
        affinity.rotate(geometry.box(x - w / 2, y - h / 2, x + w / 2, y + h / 2), np.degrees(turn))
        for x, y, w, h, turn in boxes
    ]
    right = [[a.intersection(b).area / a.union(b).area for b in shapes] for a in shapes]

    assert rotated.rotated_iou(boxes, boxes) == pytest.approx(np.array(right), abs=1e-12)


@pytest.mark.parametrize(
    ("other", "iou"),
    [
        ((5, 5, 4, 10, np.pi / 2), 1),
        ((5, 5, 10, 4, np.pi), 1),
        ((10, 5, 10, 4, 0), 1 / 3),
        ((15, 5, 10, 4, 0), 0),
        ((5, 5, 5, 4, 0), 1 / 2),
        ((5, 5, 0, 0, 1), 0),
    ],
)
def test_shared_edges_and_empty_rectangles_need_no_luck(other, iou):
    found = rotated.rotated_iou(np.array([(5, 5, 10, 4, 0)]), np.array([other]))

    assert found[0, 0] == pytest.approx(iou, abs=1e-12)


def test_exact_nms_keeps_what_no_survivor_of_its_class_overlaps():
    boxes, groups = rectangles(1, 150), np.arange(150) % 2
    clashes = (rotated.rotated_iou(boxes, boxes) > 0.3) & (groups[:, None] == groups)
    right = []
    for row in range(150):
        right += [] if clashes[row, right].any() else [row]

    assert rotated.suppress_rotated(boxes, groups, 0.3, 300).tolist() == right
    assert rotated.suppress_rotated(boxes, groups, 0.3, 5).tolist() == right[:5]


@pytest.mark.parametrize("iou", [0.1, 0.6])
def test_fast_nms_equals_the_whole_table_of_hellinger_distances(iou, monkeypatch):
    monkeypatch.setattr(rotated, "_PAIRS_AT_ONCE", 100)
    boxes, groups = rectangles(2, 200), np.arange(200) % 3
    cos, sin = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    axes = np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1) * boxes[:, None, 2:4]
    covariances = axes @ axes.transpose(0, 2, 1) / 12
    mean, apart = (covariances[:, None] + covariances) / 2, boxes[:, None, :2] - boxes[:, :2]
    own = np.sqrt(np.linalg.det(covariances))
    distance = np.einsum("abi,abij,abj->ab", apart, np.linalg.inv(mean), apart) / 8
    distance += np.log(np.linalg.det(mean) / (own[:, None] * own)) / 2
    probiou = 1 - np.sqrt(np.abs(1 - np.exp(-distance)))
    beaten = np.triu((probiou >= iou) & (groups[:, None] == groups), 1).any(axis=0)

    kept = rotated.suppress_gaussians(boxes, groups, iou, 300)

    assert 3 < len(kept) < 200 and kept.tolist() == np.flatnonzero(~beaten).tolist()


def test_an_oriented_box_gets_no_second_choice_and_a_crowd_excuses_it():
    overlaps = np.array([[0.6, 0.0, 0], [0.9, 0.8, 0], [0, 0, 0.7]])

    hits, ignored = match_nearest(overlaps, np.array([False, False, True]), np.array([0.5, 0.75]))

    assert hits.tolist() == [0b01, 0b10, 0] and ignored.tolist() == [0, 0, 0b01]
