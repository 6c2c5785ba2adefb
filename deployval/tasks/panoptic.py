"""Panoptic segmentation: panoptic quality, as Kirillov et al. define it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from deployval.core.arrays import Array, Image
from deployval.core.maps import LabelMap, joint_runs
from deployval.tasks import panels
from deployval.tasks.maps import LabelTask, ratio, sampled
from deployval.tasks.task import ClassScore, KeyInfo


@dataclass(frozen=True)
class Matching:
    found: Array  # the predicted region of each match
    labeled: Array  # its labeled region
    ious: Array
    false: Array  # for each predicted region, bool
    missed: Array  # for each labeled region, bool


def match_segments(prediction: LabelMap, truth: LabelMap) -> Matching:
    """An IoU above a half makes a match unique, so there is nothing to assign."""
    runs, lengths = joint_runs(prediction.regions, truth.regions)
    count, truth_count = len(prediction.classes), len(truth.classes)
    pairs, places = np.unique(runs[0].astype(np.int64) * truth_count + runs[1], return_inverse=True)
    found, labeled = np.divmod(pairs, truth_count)
    shared = np.bincount(places, lengths)
    void = truth.classes < 0
    crowd = np.zeros_like(void) if truth.crowd is None else truth.crowd
    same = prediction.classes[found] == truth.classes[labeled]

    areas, truth_areas = (
        np.bincount(found, shared, count),
        np.bincount(labeled, shared, truth_count),
    )
    on_void = np.bincount(found, shared * void[labeled], count)
    on_crowd = np.bincount(found, shared * (same & (crowd & ~void)[labeled]), count)
    unions = (areas - on_void)[found] + truth_areas[labeled] - shared
    hits = same & ~(void | crowd)[labeled] & (2 * shared > unions)

    false = (prediction.classes >= 0) & (areas > 0) & (2 * (on_void + on_crowd) <= areas)
    missed = ~(void | crowd)
    false[found[hits]] = missed[labeled[hits]] = False
    return Matching(found[hits], labeled[hits], shared[hits] / unions[hits], false, missed)


class Panoptic(LabelTask):
    """Sums: for each class, the matches' IoU, and the matched, false and missed segments."""

    main_key = "metrics/PQ"
    keys: ClassVar = {"metrics/categories": KeyInfo(better=None)}
    agreement_meaning = "of sampled pixels have the same class and the same borders to neighbors"

    def sums(self, prediction: LabelMap, truth: LabelMap) -> Array:
        matching, count = match_segments(prediction, truth), len(self.scoring.names)
        matched = truth.classes[matching.labeled]
        counted = (matched, prediction.classes[matching.false], truth.classes[matching.missed])
        ious = np.bincount(matched, matching.ious, count)
        return np.stack([ious, *(np.bincount(classes, minlength=count) for classes in counted)])

    def metrics(self, totals: Array) -> dict[str, float]:
        seen = totals[1:].any(axis=0)
        pq, sq, rq = _qualities(totals[:, seen])
        things = self._things[seen]
        groups = {"PQ": pq, "SQ": sq, "RQ": rq, "PQ_things": pq[things], "PQ_stuff": pq[~things]}
        means = {f"metrics/{key}": ratio(of.sum(), len(of)) for key, of in groups.items()}
        return {**means, "metrics/categories": len(pq)}

    def class_scores(self, totals: Array) -> tuple[ClassScore, ...]:
        seen = np.flatnonzero(totals[1:].any(axis=0))
        return tuple(
            ClassScore(
                index,
                self.scoring.names[index],
                int(totals[1, index] + totals[3, index]),
                dict(zip(("PQ", "SQ", "RQ"), values, strict=True)),
            )
            for index, values in zip(
                seen.tolist(), _qualities(totals[:, seen]).T.tolist(), strict=True
            )
        )

    def sketch(self, prediction: LabelMap) -> Array:
        """Segments' numbers are arbitrary, but where one segment ends and another begins is not."""
        classes, regions = super().sketch(prediction), sampled(prediction.regions)
        splits = (regions != np.roll(regions, 1)) & (classes == np.roll(classes, 1))
        return classes * 2 + (splits & (classes >= 0))

    def panels(self, image: Image, prediction: LabelMap, truth: LabelMap) -> dict[str, Image]:
        matching = match_segments(prediction, truth)
        truth_colors = np.where(truth.classes < 0, -1, np.arange(len(truth.classes)))
        colors = np.arange(len(prediction.classes)) + len(truth_colors)
        colors[prediction.classes < 0], colors[matching.found] = -1, matching.labeled
        wrong = matching.false[panels.thinned(prediction.regions)]
        return {
            "truth": panels.colored(truth.regions, truth_colors),
            "prediction": panels.colored(prediction.regions, colors),
            "error": panels.marked(image, wrong | matching.missed[panels.thinned(truth.regions)]),
        }

    @cached_property
    def _things(self) -> Array:
        things = self.scoring.traits.get("things", ())
        if self.scoring.single_cls:
            return np.array([bool(things)])
        return np.isin(np.arange(len(self.scoring.names)), things)


def _qualities(totals: Array) -> Array:
    ious, matched, false, missed = totals
    sq, rq = ious / np.maximum(matched, 1), matched / (matched + (false + missed) / 2)
    return np.stack([sq * rq, sq, rq])


TASK = Panoptic
