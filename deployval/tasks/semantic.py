"""Semantic segmentation: IoU for each class, over all the dataset's pixels."""

from __future__ import annotations

import numpy as np

from deployval.core.arrays import Array, Image, Size
from deployval.core.errors import OptionError
from deployval.core.limits import Limits
from deployval.core.maps import LabelMap, first_largest, joint_runs, softmax
from deployval.tasks import panels
from deployval.tasks.maps import LabelTask, ratio
from deployval.tasks.task import ClassScore, Scoring


class Semantic(LabelTask):
    """Sums: for each class, the pixels that are right, labeled and predicted."""

    main_key = "metrics/mIoU"
    agreement_meaning = "of sampled pixels have the same class"

    def __init__(self, scoring: Scoring, backend: str = "hotcoco") -> None:
        super().__init__(scoring, backend)
        if scoring.single_cls:
            raise OptionError(
                "With single_cls no pixel can have the wrong class. Leave it out; to join some "
                "classes, use the dataset's `label_mapping` together with class_map."
            )

    def sums(self, prediction: LabelMap, truth: LabelMap) -> Array:
        (found, labeled), lengths = joint_runs(prediction.regions, truth.regions)
        found, labeled = prediction.classes[found], truth.classes[labeled]
        lengths *= labeled >= 0
        slots = len(self.scoring.names) + 1  # the first takes the pixels without a class
        pairs = ((labeled, lengths * (found == labeled)), (labeled, lengths), (found, lengths))
        return np.stack([np.bincount(c + 1, pixels, slots)[1:] for c, pixels in pairs])

    def metrics(self, totals: Array) -> dict[str, float]:
        right, labeled, predicted = totals
        unions = labeled + predicted - right
        ious = right[unions > 0] / unions[unions > 0]
        return {
            "metrics/mIoU": ratio(ious.sum(), len(ious)),
            "metrics/pixel_accuracy": ratio(right.sum(), labeled.sum()),
        }

    def class_scores(self, totals: Array) -> tuple[ClassScore, ...]:
        return tuple(
            ClassScore(
                index,
                self.scoring.names[index],
                int(labeled),
                {"IoU": right / (labeled + predicted - right), "accuracy": ratio(right, labeled)},
            )
            for index, (right, labeled, predicted) in enumerate(totals.T.tolist())
            if labeled or predicted
        )

    def merge_mirrored(
        self, prediction: LabelMap, mirrored: LabelMap, size: Size, limits: Limits
    ) -> LabelMap:
        if prediction.logits is None or mirrored.logits is None:
            raise OptionError(
                "augment averages class probabilities, but this model gives only each pixel's "
                "class. Leave augment out, or use an export that gives logits."
            )
        chances = softmax(prediction.logits())
        chances += softmax(mirrored.logits())[..., ::-1]
        return LabelMap(first_largest(chances, len(chances)), prediction.classes)

    def panels(self, image: Image, prediction: LabelMap, truth: LabelMap) -> dict[str, Image]:
        found, labeled = (m.classes[panels.thinned(m.regions)] for m in (prediction, truth))
        return {
            "truth": panels.colored(truth.regions, truth.classes),
            "prediction": panels.colored(prediction.regions, prediction.classes),
            "error": panels.marked(image, (found != labeled) & (labeled >= 0)),
        }


TASK = Semantic
