"""What the tasks that find objects share. They differ in how overlap is measured."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

import numpy as np

from deployval.core.arrays import Array, Size
from deployval.core.boxes import box_iou
from deployval.core.errors import RecipeError
from deployval.core.evidence import Evidence, Row
from deployval.core.limits import Limits
from deployval.core.predictions import Instances
from deployval.core.truths import InstanceTruth
from deployval.tasks.best_confidence import class_cuts, pooled_cut, recall_at
from deployval.tasks.instance_agreement import instance_agreement
from deployval.tasks.instance_columns import to_columns
from deployval.tasks.matching import COCO_THRESHOLDS, match, past_cap
from deployval.tasks.task import UNDEFINED, Agreement, ClassScore, Safeguard, Task
from deployval.tasks.weighted_ap import WeightedAP


class InstanceTask(Task):
    """Evidence: the columns of Instances; those of InstanceTruth, after "truth_"; and the
    matches behind the main key, as `hits`, `ignored` and `truth_ignored`."""

    thresholds: Array = COCO_THRESHOLDS
    needs: ClassVar[str] = "boxes"  # the column of Instances that is scored

    @property
    def cap(self) -> int:
        """How many detections of one class in one image are scored."""
        return self.scoring.options.get("eval_max_det", 100)

    def overlaps(self, found: Instances, others: Instances | InstanceTruth, size: Size) -> Array:
        """found x others. Pairs of unlike classes are never read, and may be left at zero."""
        return box_iou(found.boxes, others.boxes, crowd_of(others))

    def truth_ignored(self, truth: InstanceTruth) -> Array:
        return truth.crowd

    def match(self, overlaps: Array, truth: InstanceTruth) -> tuple[Array, Array]:
        return match(overlaps, self.truth_ignored(truth), truth.crowd, self.thresholds)

    def measure(self, prediction: Instances, truth: InstanceTruth | None, size: Size) -> Row:
        if getattr(prediction, self.needs, None) is None:
            raise RecipeError(
                f"The task {self.scoring.task} scores {self.needs}, which the recipe's head does "
                "not give. Check the recipe's task and head."
            )
        if truth is None:
            return to_columns(prediction)
        same_class = prediction.classes[:, None] == truth.classes
        overlaps = self.overlaps(prediction, truth, size) * same_class
        matches = self.matches(overlaps, prediction, truth)
        return {**to_columns(prediction), **to_columns(truth, "truth_"), **matches}

    def matches(self, overlaps: Array, found: Instances, truth: InstanceTruth) -> dict[str, Array]:
        unscored = past_cap(found.classes, self.cap)
        overlaps[unscored] = 0
        hits, ignored = self.match(overlaps, truth)
        ignored[unscored] = (1 << len(self.thresholds)) - 1
        return {"hits": hits, "ignored": ignored, "truth_ignored": self.truth_ignored(truth)}

    def truth_counts(self, evidence: Evidence) -> Array:
        counted = evidence["truth_classes"][~evidence["truth_ignored"]]
        return np.bincount(counted, minlength=len(self.scoring.names))

    def class_scores(
        self, evidence: Evidence, values: Callable[[int], dict[str, float]]
    ) -> tuple[ClassScore, ...]:
        """For each class that has labels, its `values` and its best confidence."""
        truths = self.truth_counts(evidence)
        return tuple(
            ClassScore(
                index,
                self.scoring.names[index],
                int(truths[index]),
                {**values(index), "best_conf": cut.confidence, "best_conf_f1": cut.f1},
            )
            for index, cut in enumerate(class_cuts(evidence, truths))
            if truths[index]
        )

    def weighted_ap(self, evidence: Evidence) -> WeightedAP:
        return WeightedAP(evidence, len(self.scoring.names), len(self.thresholds))

    def resampler(self, evidence: Evidence) -> Callable[[Array], float]:
        weighted = self.weighted_ap(evidence)

        def mean_ap(times: Array) -> float:
            table = weighted(times)
            defined = table[~np.isnan(table)]
            return float(defined.mean()) if defined.size else UNDEFINED

        return mean_ap

    def safeguards(self, reference: Evidence, candidate: Evidence) -> list[Safeguard]:
        # AP sees only the order of scores; an application sees them against its threshold.
        cut = pooled_cut(reference)
        # The cut is a hit's own score, which noise would push below it: stay clear of it.
        below = reference["scores"][reference["scores"] < cut.confidence].max(initial=0)
        confidence = max((cut.confidence + float(below)) / 2, 0.98 * cut.confidence)
        meaning = f"recall at its best confidence, {cut.confidence:.3f}"
        recalls = recall_at(reference, confidence), recall_at(candidate, confidence)
        return [Safeguard("recall_at_best_conf", meaning, *recalls)]

    def agreement(self, reference: Evidence, candidate: Evidence) -> Agreement:
        return instance_agreement(reference, candidate, self.overlaps)

    def merge_mirrored(
        self, prediction: Instances, mirrored: Instances, size: Size, limits: Limits
    ) -> Instances:
        both = Instances.join(prediction, self.unmirrored(mirrored, size))
        both = both.take(np.argsort(-both.scores, kind="stable"))
        return both.take(self.survivors(both, limits))

    def unmirrored(self, mirrored: Instances, size: Size) -> Instances:
        """What was found in a mirror image, as it lies in the image itself."""
        boxes = mirrored.boxes[:, [2, 1, 0, 3]]
        boxes[:, [0, 2]] = size[1] - boxes[:, [0, 2]]
        return replace(mirrored, boxes=boxes)

    def survivors(self, found: Instances, limits: Limits) -> Array:
        from deployval.core.nms import suppress

        return suppress(found.boxes, limits.groups_of(found.classes), limits.iou, limits.max_det)


def crowd_of(others: Instances | InstanceTruth) -> Array:
    return others.crowd if isinstance(others, InstanceTruth) else np.zeros(len(others), bool)
