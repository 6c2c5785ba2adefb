import numpy as np
import pytest
from pycocotools import mask as coco_mask

from deployval.core import masks
from deployval.core.limits import Limits
from deployval.core.opencv import cv2
from deployval.recipes import mask_tracing
from deployval.recipes.heads.final_boxes import FinalRows
from deployval.recipes.heads.masks import PrototypeMasks, RowMasks
from deployval.recipes.resize import Letterbox, Original, Stretch


def encoded(mask):
    return coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"]


def random_masks(rng, size):
    shares = (0, 1, 0.02, 0.5, 0.98)
    return [rng.random(size) < share for share in shares] + [np.tri(*size, dtype=bool)]


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (9, 1), (13, 7), (700, 600)])
def test_run_lengths_are_pycocotools_own_and_mirror_exactly(size):
    drawn = random_masks(np.random.default_rng(0), size)
    edges = [np.flatnonzero(np.diff(mask.T.ravel(), prepend=False)) for mask in drawn]
    owners = np.repeat(np.arange(len(drawn)), [len(some) for some in edges])

    rles = masks.edges_to_rles(np.concatenate(edges), owners, len(drawn), size)

    assert list(rles) == [encoded(mask) for mask in drawn]
    assert list(masks.mirrored_rles(rles, size)) == [encoded(mask[:, ::-1]) for mask in drawn]
    assert masks.blank_rle(size) == rles[0]


def drawn_in_full(grid, placement, box=None):
    """Bilinear sampling at every pixel's middle, one axis after the other."""
    for axis, xy in ((0, 1), (1, 0)):
        middles = np.arange(placement.image[axis]) + 0.5
        on_canvas = middles * placement.scale[xy] + placement.offset[xy]
        places = on_canvas * grid.shape[axis] / placement.canvas[axis] - 0.5
        cells = np.arange(grid.shape[axis])
        grid = np.apply_along_axis(
            lambda line, p=places, c=cells: np.interp(p, c, line), axis, grid
        )
    y, x = np.indices(grid.shape)
    inside = True if box is None else (x >= box[0]) & (x < box[2]) & (y >= box[1]) & (y < box[3])
    return (grid > 0) & inside


def random_rows(rng, count, extra=0):
    corners = np.sort(rng.uniform(-10, 74, (count, 2, 2)), axis=1).reshape(count, 4)
    corners[:2] = (-5, -5, 70, 70), (20, 20, 20, 40)
    columns = [
        corners,
        np.linspace(0.9, 0.5, count),
        np.zeros(count),
        rng.normal(size=(count, extra)),
    ]
    return np.column_stack(columns).astype(np.float32)


PLACEMENTS = [
    Letterbox(size=(64, 64)).place((47, 101)),
    Letterbox(size=(64, 64), anchor="top-left").place((150, 90)),
    Stretch(size=(64, 64)).place((9, 11)),  # coarser than the grid
    Stretch(size=(64, 64)).place((64, 64)),
]


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("edges_at_once", [300, 10**6])
def test_traced_masks_equal_masks_drawn_in_full(placement, edges_at_once, monkeypatch):
    monkeypatch.setattr(mask_tracing, "_EDGES_AT_ONCE", edges_at_once)
    rng = np.random.default_rng(1)
    rows, prototypes = random_rows(rng, 12, 3), rng.normal(size=(3, 16, 20)).astype(np.float32)
    head = PrototypeMasks(boxes=FinalRows(extra=3))

    found = head.decode({"rows": rows, "prototypes": prototypes}, placement, Limits())

    grids = np.tensordot(rows[:, 6:], prototypes, 1)
    drawn = [drawn_in_full(g, placement, box) for g, box in zip(grids, found.boxes, strict=True)]
    assert sum(mask.sum() for mask in drawn) > 50
    assert list(found.masks) == [encoded(mask) for mask in drawn]


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_uncropped_masks_reach_past_their_boxes(placement):
    rng = np.random.default_rng(2)
    grids = (rng.normal(size=(12, 16, 16)) - np.linspace(0, 4, 12)[:, None, None]).astype("f4")

    found = RowMasks(boxes=FinalRows()).decode(
        {"rows": random_rows(rng, 12), "masks": grids}, placement, Limits()
    )

    assert list(found.masks) == [encoded(drawn_in_full(grid, placement)) for grid in grids]


def test_stretched_masks_are_opencvs_resize_and_one_half_is_on():
    rng = np.random.default_rng(3)
    rows, grids = random_rows(rng, 4), rng.random((4, 1, 16, 16)).astype(np.float32)
    head = RowMasks(boxes=FinalRows(), values="probabilities")

    stretched = head.decode({"rows": rows, "masks": grids}, PLACEMENTS[3], Limits())
    halves = np.round(grids * 2) / 2
    same_size = head.decode({"rows": rows, "masks": halves}, Original().place((16, 16)), Limits())

    assert list(stretched.masks) == [encoded(cv2.resize(g[0], (64, 64)) >= 0.5) for g in grids]
    assert list(same_size.masks) == [encoded(grid[0] >= 0.5) for grid in halves]
