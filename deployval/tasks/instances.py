"""What the tasks that find objects share. They differ in how overlap is measured."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields, replace

import numpy as np

from deployval.core.arrays import Array, Size
from deployval.core.boxes import box_iou
from deployval.core.evidence import Evidence, Row
from deployval.core.limits import Limits
from deployval.core.predictions import Instances
from deployval.core.truths import InstanceTruth
from deployval.tasks.best_confidence import pooled_cut, recall_at
from deployval.tasks.instance_agreement import instance_agreement
from deployval.tasks.instance_columns import to_columns
from deployval.tasks.matching import COCO_THRESHOLDS, match, past_cap
from deployval.tasks.task import UNDEFINED, Agreement, Safeguard, Task
from deployval.tasks.weighted_ap import WeightedAP


class InstanceTask(Task):
    """Evidence: the columns of Instances; those of InstanceTruth, after "truth_"; and the
    matches behind the main key, as `hits`, `ignored` and `truth_ignored`."""

    thresholds: Array = COCO_THRESHOLDS

    @property
    def cap(self) -> int:
        """How many detections of one class in one image are scored."""
        return self.scoring.options.get("eval_max_det", 100)

    def overlaps(self, found: Instances, others: Instances | InstanceTruth, size: Size) -> Array:
        """found x others. Pairs of unlike classes are never read, and may be left at zero."""
        return box_iou(found.boxes, others.boxes, getattr(others, "crowd", None))

    def truth_ignored(self, truth: InstanceTruth) -> Array:
        return truth.crowd

    def match(self, overlaps: Array, truth: InstanceTruth) -> tuple[Array, Array]:
        return match(overlaps, self.truth_ignored(truth), truth.crowd, self.thresholds)

    def measure(self, prediction: Instances, truth: InstanceTruth | None, size: Size) -> Row:
        if truth is None:
            return to_columns(prediction)
        same_class = prediction.classes[:, None] == truth.classes
        overlaps = self.overlaps(prediction, truth, size) * same_class
        unscored = past_cap(prediction.classes, self.cap)
        overlaps[unscored] = 0
        hits, ignored = self.match(overlaps, truth)
        ignored[unscored] = (1 << len(self.thresholds)) - 1
        matches = {"hits": hits, "ignored": ignored, "truth_ignored": self.truth_ignored(truth)}
        return {**to_columns(prediction), **to_columns(truth, "truth_"), **matches}

    def truth_counts(self, evidence: Evidence) -> Array:
        counted = evidence["truth_classes"][~evidence["truth_ignored"]]
        return np.bincount(counted, minlength=len(self.scoring.names))

    def resampler(self, evidence: Evidence) -> Callable[[Array], float]:
        weighted = WeightedAP(evidence, len(self.scoring.names), len(self.thresholds))

        def mean_ap(times: Array) -> float:
            table = weighted(times)
            defined = table[~np.isnan(table)]
            return float(defined.mean()) if defined.size else UNDEFINED

        return mean_ap

    def safeguards(self, reference: Evidence, candidate: Evidence) -> list[Safeguard]:
        # AP sees only the order of scores; an application sees them against its threshold.
        cut = pooled_cut(reference)
        meaning = f"recall at its best confidence, {cut.confidence:.3f}"
        recall = recall_at(candidate, cut.confidence)
        return [Safeguard("recall_at_best_conf", meaning, cut.recall, recall)]

    def agreement(self, reference: Evidence, candidate: Evidence) -> Agreement:
        return instance_agreement(reference, candidate, self.overlaps)


def merge_mirrored_instances(
    found: Instances, mirrored: Instances, size: Size, limits: Limits
) -> tuple[Instances, Array]:
    """The survivors of both with their boxes unmirrored, and which came from the mirror image."""
    from deployval.core.nms import suppress

    boxes = mirrored.boxes[:, [2, 1, 0, 3]]
    boxes[:, [0, 2]] = size[1] - boxes[:, [0, 2]]
    mirrored = replace(mirrored, boxes=boxes)
    pairs = {f.name: (getattr(found, f.name), getattr(mirrored, f.name)) for f in fields(found)}
    both = Instances(
        **{k: np.concatenate(pair) for k, pair in pairs.items() if pair[0] is not None}
    )
    order = np.argsort(-both.scores, kind="stable")
    groups = limits.groups_of(both.classes[order])
    kept = order[suppress(both.boxes[order], groups, limits.iou, limits.max_det)]
    return both.take(kept), kept >= len(found)
