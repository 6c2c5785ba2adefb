"""The analytics for boxes that come from elsewhere, fed one image at a time as pydfine's are.

Boxes are x1, y1, x2, y2. Every argument may be a list, a NumPy array or a torch tensor.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from deployval.core.arrays import Array
from deployval.core.boxes import box_iou
from deployval.core.errors import OptionError
from deployval.core.predictions import Instances
from deployval.core.truths import InstanceTruth
from deployval.report.analytics.curves import Curves, Ranking
from deployval.report.analytics.matches import Matches, explain, pairs_of_hits
from deployval.tasks.instance_agreement import greedy_pairs
from deployval.tasks.matching import match

Names = Mapping[int, str] | Sequence[str] | None
# Who gets a label that two predictions want: the closer one, or as in COCO the surer one.
Contested = Literal["overlap", "score"]


class ConfusionMatrix:
    """`matrix[predicted, true]` counts objects; the last index is the background."""

    def __init__(
        self,
        num_classes: int,
        conf: float = 0.25,
        iou_thresh: float = 0.5,
        contested: Contested = "overlap",
    ) -> None:
        self.nc, self.conf, self.iou_thresh = int(num_classes), conf, iou_thresh
        self.contested = contested
        self.matrix = np.zeros((self.nc + 1, self.nc + 1), np.int64)

    def process_batch(
        self,
        det_boxes: Any,
        det_scores: Any,
        det_classes: Any,
        gt_boxes: Any,
        gt_classes: Any,
        gt_crowd: Any = None,
    ) -> None:
        found = _found(det_boxes, det_scores, det_classes, self.conf, self.nc)
        truth = _truth(gt_boxes, gt_classes, gt_crowd, self.nc)
        matches = _match(found, truth, self.iou_thresh, self.contested, any_class=True)
        np.add.at(self.matrix, tuple(matches.confusions().T), 1)

    def plot(self, save_path: str | PathLike[str], names: Names = None) -> Path:
        """Draw the matrix, with each column divided by its sum."""
        from deployval.report.plots.charts import confusion_chart

        rule = f"confidence {self.conf:g}, IoU {self.iou_thresh:g}"
        cells = np.argwhere(self.matrix)
        pairs = np.where(cells == self.nc, -1, cells).repeat(self.matrix[tuple(cells.T)], axis=0)
        confusion_chart(pairs, _listed(names, self.nc), rule).save(Path(save_path))
        return Path(save_path)


class PRCurveMetrics:
    """Precision, recall and F1 at every confidence."""

    def __init__(self, num_classes: int, iou_thresh: float = 0.5) -> None:
        self.nc, self.iou_thresh = int(num_classes), iou_thresh
        self.n_gt = np.zeros(self.nc, np.int64)
        self._columns = [(np.zeros(0), np.zeros(0, np.int64), np.zeros(0, bool))]

    def process_batch(
        self,
        det_boxes: Any,
        det_scores: Any,
        det_classes: Any,
        gt_boxes: Any,
        gt_classes: Any,
        gt_crowd: Any = None,
    ) -> None:
        found = _found(det_boxes, det_scores, det_classes, -np.inf, self.nc)
        truth = _truth(gt_boxes, gt_classes, gt_crowd, self.nc)
        matches = _match(found, truth, self.iou_thresh, "score")
        self._columns.append((matches.found.scores, matches.found.classes, matches.is_right))
        self.n_gt += np.bincount(matches.truth.classes, minlength=self.nc)

    def curves(self, n: int = 1000) -> Curves:
        """Confidences; precision, recall and F1 (classes x n); and the classes with labels."""
        return self._ranking().curves(n)

    def best_confidence(self) -> tuple[float, float]:
        """The confidence at which the classes' mean F1 first peaks, and that F1."""
        ranking = self._ranking()
        curves = ranking.curves()
        if not curves.f1.any():
            return 0.0, 0.0
        mean_f1 = curves.f1.mean(axis=0)
        peak = int(mean_f1.argmax())
        # Below the lowest score the curve is flat, and that score is the cut, not 0.
        lowest = ranking.scores[ranking.truths[ranking.classes] > 0].min()
        return float(max(curves.confidence[peak], lowest)), float(mean_f1[peak])

    def _ranking(self) -> Ranking:
        scores, classes, is_hit = map(np.concatenate, zip(*self._columns, strict=True))
        return Ranking(scores, classes, is_hit, self.n_gt)


@dataclass(frozen=True)
class BadImage:
    path: Path
    matches: Matches

    @property
    def errors(self) -> int:
        return self.matches.errors


class WorstPredictions:
    """The `top_k` images with the most false positives and negatives. A tie evicts nothing."""

    def __init__(
        self,
        conf: float = 0.25,
        iou_thresh: float = 0.5,
        top_k: int = 16,
        contested: Contested = "overlap",
    ) -> None:
        self.conf, self.iou_thresh, self.top_k, self.contested = conf, iou_thresh, top_k, contested
        self._heap: list[tuple[int, int, BadImage]] = []
        self._arrivals = itertools.count()

    def add(
        self,
        image_path: str | PathLike[str] | None,
        det_boxes: Any,
        det_scores: Any,
        det_classes: Any,
        gt_boxes: Any,
        gt_classes: Any,
        gt_crowd: Any = None,
    ) -> None:
        """An image without a path cannot be drawn, and is passed over."""
        found = _found(det_boxes, det_scores, det_classes, self.conf)
        truth = _truth(gt_boxes, gt_classes, gt_crowd)
        matches = _match(found, truth, self.iou_thresh, self.contested)
        if image_path and matches.errors:
            entry = (matches.errors, next(self._arrivals), BadImage(Path(image_path), matches))
            if len(self._heap) < self.top_k:
                heapq.heappush(self._heap, entry)
            elif self._heap and matches.errors > self._heap[0][0]:
                heapq.heapreplace(self._heap, entry)

    @property
    def worst(self) -> list[BadImage]:
        """Worst first."""
        return sorted((image for *_, image in self._heap), key=lambda image: -image.errors)

    def save(self, output_dir: str | PathLike[str], names: Names = None) -> list[str]:
        """Draw them as `worst/00_err7_<stem>.jpg` in `output_dir`, and return those paths."""
        from deployval.datasets.images import read_image
        from deployval.report.analytics.marks import match_marks
        from deployval.report.plots.fonts import drawable
        from deployval.report.plots.pictures import save_picture, worst_name

        paths = []
        for rank, image in enumerate(self.worst):
            classes = np.append(image.matches.found.classes, image.matches.truth.classes)
            marks = match_marks(image.matches, drawable(_listed(names, int(classes.max()) + 1)))
            path = Path(output_dir, "worst", worst_name(rank, image.errors, image.path.name))
            save_picture(read_image(image.path)[0], marks, path)
            paths.append(str(path))
        return paths


def _match(
    found: Instances,
    truth: InstanceTruth,
    least: float,
    contested: Contested,
    any_class: bool = False,
) -> Matches:
    """With `any_class`, a closer prediction of another class also wins a contested label."""
    if contested not in get_args(Contested):
        raise OptionError(f"contested is {contested!r}; it must be 'overlap' or 'score'.")
    if not 0 < least <= 1:
        raise OptionError(f"iou_thresh is {least}; it must be above 0 and at most 1.")
    overlaps = box_iou(found.boxes, truth.boxes, truth.crowd)
    alike = overlaps * (found.classes[:, None] == truth.classes)
    is_hit, ignored = match(alike, truth.crowd, truth.crowd, np.array([least]))
    kept, counted = ignored == 0, ~truth.crowd
    found, truth = found.take(kept), truth.take(counted)
    overlaps, alike = overlaps[kept][:, counted], alike[kept][:, counted]
    if contested == "score":
        rows, truths = pairs_of_hits(alike, is_hit[kept] == 1, least)
    else:
        rows, truths = greedy_pairs(overlaps if any_class else alike, least)
    right = found.classes[rows] == truth.classes[truths]
    return explain(found, truth, overlaps, (rows[right], truths[right]), least)


def _found(boxes: Any, scores: Any, classes: Any, conf: float, count: float = np.inf) -> Instances:
    corners = _boxes("det_boxes", boxes)
    found = Instances(
        corners,
        _column("det_scores", scores, len(corners)),
        _column("det_classes", classes, len(corners)).astype(np.int64),
    )
    found = found.take(np.argsort(-found.scores, kind="stable"))
    return found.take((found.scores >= conf) & (found.classes >= 0) & (found.classes < count))


def _truth(boxes: Any, classes: Any, crowd: Any, count: float = np.inf) -> InstanceTruth:
    corners = _boxes("gt_boxes", boxes)
    none = np.zeros(len(corners))
    flags = none if crowd is None else _column("gt_crowd", crowd, len(corners))
    labels = _column("gt_classes", classes, len(corners)).astype(np.int64)
    return InstanceTruth(corners, labels, none, flags != 0).take((labels >= 0) & (labels < count))


def _numbers(name: str, values: Any) -> Array:
    # A tensor's own tolist works on any device, in any precision and with gradients.
    array = np.array(values.tolist() if hasattr(values, "detach") else values, np.float64)
    if not np.isfinite(array).all():
        raise OptionError(f"{name} holds NaN or infinity, which cannot be scored.")
    return array


def _boxes(name: str, values: Any) -> Array:
    boxes = _numbers(name, values)
    if boxes.size and (boxes.shape[-1:] != (4,) or boxes.ndim > 2):
        raise OptionError(f"{name} has the shape {boxes.shape}. Give one image's boxes, as n x 4.")
    return boxes.reshape(-1, 4)


def _column(name: str, values: Any, length: int) -> Array:
    column = _numbers(name, values).ravel()
    if len(column) != length:
        raise OptionError(f"{name} has {len(column)} values for {length} boxes.")
    return column


def _listed(names: Names, count: int) -> list[str]:
    known = names if isinstance(names, Mapping) else dict(enumerate(() if names is None else names))
    return [str(known.get(index, index)) for index in range(count)]
