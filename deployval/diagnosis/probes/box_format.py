"""Boxes in another form, unit or order than the recipe reads."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from deployval.core.arrays import Array
from deployval.core.errors import DeployvalError
from deployval.diagnosis.case import Case, Change
from deployval.diagnosis.findings import Finding
from deployval.diagnosis.probe import Probe, Stage
from deployval.diagnosis.readings import (
    box_head,
    has_scores,
    is_transposed,
    plain_box_head,
    with_adjustments,
    with_box_settings,
)
from deployval.diagnosis.search import search
from deployval.recipes.heads.dense_boxes import DenseBoxes, anchor_counts
from deployval.recipes.heads.on_boxes import OnBoxes
from deployval.recipes.heads.query_boxes import QueryBoxes
from deployval.recipes.heads.rotated_boxes import RotatedBoxes
from deployval.recipes.recipe import Recipe

CAUSE = "box_format"
# The words for one aspect of a format, with the box head's settings and the wrapping head's.
Aspect = tuple[str, dict[str, Any], dict[str, Any]]
_UNCHANGED: Aspect = ("", {}, {})
_FORMS: dict[str, Aspect] = {
    "centers": ("boxes as center and size", {"boxes": "centers"}, {}),
    "corners": ("boxes as two corners", {"boxes": "corners"}, {}),
    "xywh": ("boxes as top left corner and size", {"boxes": "corners"}, {"corner_and_size": True}),
}
_ORDERS: list[Aspect] = [
    _UNCHANGED,
    ("y before x", {}, {"box_columns": (1, 0, 3, 2)}),
    ("the last two box values swapped", {}, {"box_columns": (0, 1, 3, 2)}),
    ("the first two box values swapped", {}, {"box_columns": (1, 0, 2, 3)}),
    ("the middle two box values swapped", {}, {"box_columns": (0, 2, 1, 3)}),
]


def examine(case: Case) -> list[Finding]:
    """Keypoints score well in wrong boxes, and masks are slow, so their boxes are judged alone."""
    return search(case, case.judge.of_boxes(), _changes) if _has_riders(case) else []


def suggest(case: Case) -> Iterator[Change]:
    if not _has_riders(case):
        yield from _changes(case)


def _has_riders(case: Case) -> bool:
    head = case.recipe.head  # a turned box is judged only with its angle
    return isinstance(head, OnBoxes) and not isinstance(head, RotatedBoxes)


def _changes(case: Case) -> Iterator[Change]:
    recipe = case.without(CAUSE)
    if box_head(recipe) is None or not has_scores(recipe):
        return
    head = plain_box_head(recipe)
    if is_transposed(case, recipe):
        layout = "channels_last" if head.layout == "channels_first" else "channels_first"
        words = f"the output read as {layout}"
        yield Change(CAUSE, words, partial(with_box_settings, layout=layout), "layout")
        if is_transposed(case, case.recipe):
            return
    forms = [_UNCHANGED, *(form for name, form in _FORMS.items() if name != head.boxes)]
    for aspects in product(forms, _units(case, head), _ORDERS):
        # The rarer orders are tried only on their own.
        if aspects[2] in _ORDERS[:2] or aspects[:2] == (_UNCHANGED, _UNCHANGED):
            words = ", ".join(words for words, _, _ in aspects if words)
            if words:
                yield Change(CAUSE, words, partial(_formatted, aspects=aspects), "format")
    with suppress(DeployvalError):
        yield from _fitted(case)


def _units(case: Case, head: Any) -> list[Aspect]:
    shares, pixels = "boxes as shares of the input", "boxes in pixels"
    if isinstance(head, QueryBoxes):
        frames = {"canvas": shares, "image": "boxes as shares of the image", "pixels": pixels}
        del frames[head.relative_to]
        return [_UNCHANGED, *((words, {"relative_to": to}, {}) for to, words in frames.items())]
    other: Aspect = (pixels if head.normalized else shares, {"normalized": not head.normalized}, {})
    if not isinstance(head, DenseBoxes):
        return [_UNCHANGED, other]
    if head.strides:
        decoded = "boxes that the graph has already decoded"
        both: Aspect = (f"{decoded}, {other[0]}", {**other[1], "strides": ()}, {})
        return [_UNCHANGED, (decoded, {"strides": ()}, {}), both]
    outputs, placement = case.subject.trials.raw(case.recipe, case.sample.search[0])
    known = anchor_counts(placement.canvas)
    known |= {np.prod(-(-np.array(placement.canvas) // s)): (s,) for s in (4, 8, 16, 32)}
    runs = {known[side] for output in outputs.values() for side in output.shape if side in known}
    grids: list[Aspect] = [
        (
            f"boxes decoded on a grid of strides {list(run)}",
            {"strides": run, "normalized": False},
            {},
        )
        for run in sorted(runs)
    ]
    return [_UNCHANGED, other, *grids]


def _formatted(recipe: Recipe, aspects: tuple[Aspect, ...]) -> Recipe:
    for _, own, wrapping in aspects:
        recipe = with_adjustments(with_box_settings(recipe, **own), **wrapping)
    return recipe


def _fitted(case: Case) -> Iterator[Change]:
    """A scale and a shift for each axis, as when the graph decodes for another input size."""
    if (CAUSE, "fit") in case.changes:
        return
    found, expected = _lone_objects(case)
    if len(found) < 3:
        return
    sizes = found[:, 2:] - found[:, :2], expected[:, 2:] - expected[:, :2]
    scale = np.median(sizes[1] / np.maximum(sizes[0], 1e-9), axis=0)
    # Far corners tell a scale more exactly than sizes do, if nothing is shifted.
    plain = np.median(expected[:, 2:] / np.maximum(found[:, 2:], 1e-9), axis=0)
    offsets = (expected - found * np.tile(scale, 2)).reshape(-1, 2)
    moves = np.median((expected - found).reshape(-1, 2), axis=0)
    fits = (plain, np.zeros(2)), (np.ones(2), moves), (scale, np.median(offsets, axis=0))
    for factors, shift in fits:
        if (factors > 0).all() and (abs(factors - 1).max() > 0.02 or abs(shift).max() > 1):
            x, y = (float(f"{factor:.4g}") for factor in factors)
            dx, dy = (round(float(pixels), 1) for pixels in shift)
            words = (
                f"boxes scaled by {x:g} across and {y:g} down, and moved by {dx:g}, {dy:g} pixels"
            )
            fit = partial(with_adjustments, box_scale=(x, y), box_shift=(dx, dy))
            yield Change(CAUSE, words, fit, "fit")


def _lone_objects(case: Case) -> tuple[Array, Array]:
    """On the canvas: each object that is alone of its class, and that class's best box."""
    recipe, trials = case.recipe, case.subject.trials
    head, table = box_head(recipe), case.subject.table(recipe)
    assert head is not None

    def pairs(index: int) -> list[Array]:
        outputs, placement = trials.raw(recipe, index)
        found, expected = head.find(outputs, placement, trials.limits), case.expected(index)
        classes = table[np.minimum(found.classes, len(table) - 1)]
        origin = placement.to_image(np.zeros(4, np.float32))
        on_canvas = (expected.boxes - origin) * (placement.scale * 2)
        return [
            np.concatenate([found.boxes[np.argmax(classes == label)], box])
            for label, box in zip(expected.classes, on_canvas, strict=True)
            if (expected.classes == label).sum() == 1 and label in classes[:20]
        ]

    rows = [row for rows in trials.each(pairs, case.sample.search) for row in rows]
    joined = np.array(rows, np.float64).reshape(-1, 8)
    return joined[:, :4], joined[:, 4:]


PROBE = Probe("the boxes", Stage.BEFORE_SEARCH, examine, suggest)
