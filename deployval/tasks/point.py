"""Objects as points, matched by their distance in shares of the image's width and height."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from deployval.core.arrays import Array, Image, Size
from deployval.core.evidence import Evidence, Row
from deployval.core.grids import GridPoints
from deployval.core.predictions import Instances
from deployval.core.truths import InstanceTruth
from deployval.tasks import panels
from deployval.tasks.grid_scores import GRID_KEYS, grid_columns, grid_metrics
from deployval.tasks.instance_agreement import CONFIDENT
from deployval.tasks.instance_columns import to_columns
from deployval.tasks.instances import InstanceTask
from deployval.tasks.maps import ratio
from deployval.tasks.task import UNDEFINED, ClassScore, KeyInfo, Safeguard, Scores, Scoring, Task
from deployval_engines.packages import require

DEFAULT_THRESHOLDS = tuple(step / 100 for step in range(1, 11))
_RECALLS = np.linspace(0, 1, 101)
_TOO_FAR, _SCORE_WEIGHT = 1e6, 10


def centers(objects: Instances | InstanceTruth, size: Size) -> Array:
    boxes = objects.boxes.astype(np.float64)
    return ((boxes[:, :2] + boxes[:, 2:]) / 2 / size[::-1]).clip(0, 1)


def distances(ours: Array, theirs: Array) -> Array:
    return np.hypot(ours[:, :1] - theirs[:, 0], ours[:, 1:] - theirs[:, 1])


def assign(
    table: Array, scores: Array, radii: Sequence[float]
) -> Iterator[tuple[int, Array, Array]]:
    """As many pairs within a radius as can be: by score, and then by nearness.

    Gives the pairs with the place of their radius, for each rising radius that reaches a new pair.
    """
    solve, rewards = _scipy_optimize().linear_sum_assignment, scores[:, None] * _SCORE_WEIGHT
    reachable = np.sort(table[table <= radii[-1]]).searchsorted(radii, side="right").tolist()
    for level, (before, count) in enumerate(pairwise([0, *reachable])):
        if count > before:
            near = table <= radii[level]
            rows, columns = solve(np.where(near, table, _TOO_FAR) - rewards)
            kept = near[rows, columns]
            yield level, rows[kept], columns[kept]


class Curve:
    """One class's precision and recall at every threshold, with images counted any times."""

    def __init__(self, evidence: Evidence, label: int) -> None:
        rows = np.flatnonzero(evidence["classes"] == label)
        rows = rows[np.argsort(-evidence["scores"][rows], kind="stable")]
        matched = evidence["matched"][rows]
        self._places = np.flatnonzero(matched.any(axis=1))  # precision peaks only at these
        self._matched = np.ascontiguousarray(matched[self._places].T)
        self._images = evidence.owners("scores")[rows[: self._places.max(initial=-1) + 1]]
        self._truth_images = evidence.owners("truth_classes")[evidence["truth_classes"] == label]

    def average_precisions(self, times: Array) -> Array | None:
        """None if no counted image labels the class."""
        truths, weights = times[self._truth_images].sum(), times[self._images]
        if not truths:
            return None
        hits = np.cumsum(self._matched * weights[self._places], axis=1)
        precisions = np.zeros((len(hits), len(self._places) + 1))
        precisions[:, :-1] = hits / np.maximum(weights.cumsum()[self._places], 1)
        envelopes = np.maximum.accumulate(precisions[:, ::-1], axis=1)[:, ::-1]
        # LibreYOLO's curve starts from a precision of 1, provided that anything is matched.
        areas = [
            row.any() + envelope[np.searchsorted(row / truths, _RECALLS[1:])].sum()
            for row, envelope in zip(hits, envelopes, strict=True)
        ]
        return np.array(areas) / len(_RECALLS)


class Point(InstanceTask):
    """Evidence: the found and labeled objects; `matched`, points x thresholds; and `distances` and
    `truth_found` at the smallest threshold. It has no `hits`, which would be read as overlaps."""

    options = ("dist_thresholds",)
    has_gallery = True
    merge_mirrored = Task.merge_mirrored  # NMS cannot merge boxes that have no extent

    def __init__(self, scoring: Scoring, backend: str = "hotcoco") -> None:
        super().__init__(scoring, backend)
        self.radii = sorted(scoring.options.get("dist_thresholds", DEFAULT_THRESHOLDS))
        self.main_key = f"metrics/mAP@[{_spelled(self.radii[0])}:{_spelled(self.radii[-1])}]"

    def prepare(self) -> None:
        _scipy_optimize()

    def measure(self, prediction: Instances, truth: InstanceTruth | None, size: Size) -> Row:
        found = Instances(prediction.boxes, prediction.scores, prediction.classes)
        if truth is None:
            return to_columns(found)
        truth = truth.take(~truth.crowd)
        points, labeled = centers(found, size), centers(truth, size)
        matched = np.zeros((len(found), len(self.radii)), bool)
        gaps, truth_found = np.zeros(len(found)), np.zeros(len(truth), bool)
        for label in set(truth.classes.tolist()).intersection(found.classes.tolist()):
            ours, theirs = (np.flatnonzero(side.classes == label) for side in (found, truth))
            table = distances(points[ours], labeled[theirs])
            for level, rows, columns in assign(table, found.scores[ours], self.radii):
                matched[ours, level:] = False
                matched[ours[rows], level:] = True
                if level == 0:
                    gaps[ours[rows]], truth_found[theirs[columns]] = table[rows, columns], True
        grid = prediction.grid if isinstance(prediction, GridPoints) else None
        return {
            **(grid_columns(grid, truth, _scipy_optimize().linear_sum_assignment) if grid else {}),
            **to_columns(found),
            **to_columns(truth, "truth_"),
            "matched": matched,
            "distances": gaps,
            "truth_found": truth_found,
        }

    def reduce(self, evidence: Evidence) -> Scores:
        classes, is_hit = evidence["classes"], evidence["matched"][:, 0]
        counted = (classes[is_hit], classes, evidence["truth_classes"])
        hits, found, truths = (np.bincount(c, minlength=len(self.scoring.names)) for c in counted)
        rates = {
            "precision": hits / np.maximum(found, 1),
            "recall": hits / np.maximum(truths, 1),
            "f1": 2 * hits / np.maximum(found + truths, 1),
        }
        seen, once = found + truths > 0, np.ones(len(evidence), np.int64)
        areas = {i: curve.average_precisions(once) for i, curve in self._curves(evidence).items()}
        by_threshold = _class_mean(list(areas.values()))
        miscounts = evidence.count("scores") - evidence.count("truth_classes")
        metrics = {
            **{f"metrics/{k}": ratio(values.sum(), seen.sum()) for k, values in rates.items()},
            f"metrics/mAP@{_spelled(self.radii[0])}": float(by_threshold[0]),
            "metrics/MLE": ratio(evidence["distances"].sum(), is_hit.sum()),
            self.main_key: float(by_threshold.mean()),
            "metrics/MAE": float(np.abs(miscounts).mean()),
            "metrics/RMSE": float(np.sqrt(np.square(miscounts).mean())),
            "fitness": float(by_threshold.mean()),
            **grid_metrics(evidence),
        }
        per_class = tuple(
            ClassScore(
                label,
                self.scoring.names[label],
                int(truths[label]),
                {"AP": float(area.mean()), **{k: float(v[label]) for k, v in rates.items()}},
            )
            for label, area in areas.items()
            if area is not None
        )
        return Scores(metrics, per_class)

    def resampler(self, evidence: Evidence) -> Callable[[Array], float]:
        curves = self._curves(evidence).values()
        return lambda times: float(
            _class_mean([c.average_precisions(times) for c in curves]).mean()
        )

    def key_info(self, key: str) -> KeyInfo:
        if key in GRID_KEYS:
            return GRID_KEYS[key]
        resolution = {"metrics/MLE": 1e-4, "metrics/MAE": 0.05, "metrics/RMSE": 0.05}.get(key)
        return KeyInfo("lower", "error", resolution) if resolution else super().key_info(key)

    def overlaps(self, found: Instances, others: Instances | InstanceTruth, size: Size) -> Array:
        """Reaches a half, which makes two models' points the same, at the largest threshold."""
        apart = distances(centers(found, size), centers(others, size))
        return np.maximum(1 - apart / (2 * self.radii[-1]), 0)

    def safeguards(self, reference: Evidence, candidate: Evidence) -> list[Safeguard]:
        return super().safeguards(_with_hits(reference), _with_hits(candidate))

    def badness(self, row: Row) -> float:
        false = (row["scores"] >= CONFIDENT) & ~row["matched"][:, 0]
        return float(false.sum() + (~row["truth_found"]).sum())

    def panels(self, image: Image, prediction: Instances, truth: InstanceTruth) -> dict[str, Image]:
        size = (image.shape[0], image.shape[1])
        row, confident = self.measure(prediction, truth, size), prediction.scores >= CONFIDENT
        found, labeled = centers(prediction, size), centers(truth.take(~truth.crowd), size)
        wrong = [found[confident & ~row["matched"][:, 0]], labeled[~row["truth_found"]]]
        image = panels.thinned(image)
        return {
            "truth": panels.dotted(image, labeled, (0, 255, 0)),
            "prediction": panels.dotted(image, found[confident], (255, 200, 0)),
            "error": panels.dotted(image, np.concatenate(wrong), (0, 0, 255)),
        }

    def _curves(self, evidence: Evidence) -> dict[int, Curve]:
        labels = np.unique(evidence["truth_classes"]).tolist()
        return {label: Curve(evidence, label) for label in labels}


def _scipy_optimize() -> Any:
    return require("scipy.optimize", purpose="The task point", install="scipy")


def _with_hits(evidence: Evidence) -> Evidence:
    """With the matches at the smallest threshold in the columns that detection has for them."""
    hits = evidence["matched"][:, 0].astype(np.uint8)
    added = {"hits": hits, "ignored": np.zeros_like(hits), "truth_ignored": evidence["truth_crowd"]}
    return replace(evidence, columns={**evidence.columns, **added})


def _class_mean(areas: list[Array | None]) -> Array:
    defined = [area for area in areas if area is not None]
    return np.mean(defined, axis=0) if defined else np.array([UNDEFINED])


def _spelled(threshold: float) -> str:
    """Two decimals, or as many as it takes to be true."""
    return np.format_float_positional(round(threshold, 10), min_digits=2)


TASK = Point
