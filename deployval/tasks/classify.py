"""Classification: one label for each image."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from deployval.core.arrays import Array, Size
from deployval.core.errors import DatasetError, OptionError, RecipeError
from deployval.core.evidence import Evidence, Row
from deployval.core.files import read_json
from deployval.core.limits import Limits
from deployval.core.predictions import ClassScores
from deployval.core.truths import ClassTruth
from deployval.tasks.best_confidence import best_cut
from deployval.tasks.coco import results
from deployval.tasks.task import (
    UNDEFINED,
    Agreement,
    ClassScore,
    ResultIds,
    Safeguard,
    Scores,
    Scoring,
    Task,
)

TOP = 5


class ClassResult(results.Entry, gc=False):
    category_id: int | None  # None for a class that the dataset lacks


class Classify(Task):
    """Evidence, one entry an image: `label`, and for the best TOP classes their `top_classes`
    (-1 for one that is not scored), `top_scores` and `top_outputs`, the model's own ids.
    Where there are fewer, -1 and a score of 0 fill the rest."""

    main_key = "metrics/accuracy_top1"

    def __init__(self, scoring: Scoring, backend: str = "hotcoco") -> None:
        super().__init__(scoring, backend)
        if scoring.single_cls:
            raise OptionError("With single_cls a classifier is never wrong. Leave it out.")

    def measure(self, prediction: ClassScores, truth: ClassTruth | None, size: Size) -> Row:
        if not isinstance(prediction, ClassScores):
            raise RecipeError("The task classify needs a recipe whose head is class_scores.")
        best = np.argsort(-prediction.scores, kind="stable")[:TOP]
        classes, outputs = np.full((2, 1, TOP), -1, np.int32)
        scores = np.zeros((1, TOP))
        classes[0, : len(best)], outputs[0, : len(best)] = prediction.classes[best], best
        scores[0, : len(best)] = prediction.scores[best]
        row: Row = {"top_classes": classes, "top_scores": scores, "top_outputs": outputs}
        return row if truth is None else {**row, "label": np.array([truth.label], np.int32)}

    def reduce(self, evidence: Evidence) -> Scores:
        labels, first = evidence["label"], evidence["top_classes"][:, 0]
        right = evidence["top_classes"] == labels[:, None]

        def counts(classes: Array) -> Array:
            return np.bincount(classes, minlength=len(self.scoring.names))

        truths, claimed, hits = (
            counts(labels),
            counts(first[first >= 0]),
            counts(labels[right[:, 0]]),
        )
        by_class = {
            "recall": hits / np.maximum(truths, 1),
            "top5": counts(labels[right.any(axis=1)]) / np.maximum(truths, 1),
            "precision": hits / np.maximum(claimed, 1),
            "f1": 2 * hits / np.maximum(truths + claimed, 1),
        }
        present = np.flatnonzero(truths)
        metrics = {
            self.main_key: float(right[:, 0].mean()),
            "metrics/accuracy_top5": float(right.any(axis=1).mean()),
            **{
                f"metrics/{name}": float(by_class[name][present].mean())
                for name in ("precision", "recall", "f1")
            },
            "fitness": float(right[:, 0].mean()),
        }
        per_class = tuple(
            ClassScore(
                index,
                self.scoring.names[index],
                int(truths[index]),
                {name: float(values[index]) for name, values in by_class.items()},
            )
            for index in present.tolist()
        )
        return Scores(metrics, per_class)

    def resampler(self, evidence: Evidence) -> Callable[[Array], float]:
        right = _right(evidence)
        return lambda times: float(times[right].sum() / times.sum()) if times.any() else UNDEFINED

    def safeguards(self, reference: Evidence, candidate: Evidence) -> list[Safeguard]:
        # Accuracy sees only the order of scores, so it misses a softmax that is applied twice.
        cut = best_cut(reference["top_scores"][:, 0], _right(reference), len(reference))
        # A classifier is often right at nearly 1 every time, where any noise would cross the cut.
        confidence = min(0.98 * cut.confidence, 0.5)
        ours, theirs = (
            float((_right(evidence) & (evidence["top_scores"][:, 0] >= confidence)).mean())
            for evidence in (reference, candidate)
        )
        meaning = f"right answers with a confidence of {confidence:.3f} or more"
        return [Safeguard("recall_at_best_conf", meaning, ours, theirs)]

    def agreement(self, reference: Evidence, candidate: Evidence) -> Agreement:
        ours, theirs = _identities(reference), _identities(candidate)
        same = ours[:, 0] == theirs[:, 0]
        drift = np.abs(reference["top_scores"][:, 0] - candidate["top_scores"][:, 0])[same]
        figures = {
            "in_top5": float((theirs == ours[:, :1]).any(axis=1).mean()),
            "score_drift": float(drift.mean()) if len(drift) else UNDEFINED,
        }
        total = np.ones(len(same), np.int64)
        return Agreement(same.astype(np.int64), total, "of top classes agree", figures)

    def merge_mirrored(
        self, prediction: ClassScores, mirrored: ClassScores, size: Size, limits: Limits
    ) -> ClassScores:
        return replace(prediction, scores=(prediction.scores + mirrored.scores) / 2)

    def write_results(self, evidence: Evidence, categories: Sequence[int], folder: Path) -> None:
        places, ranks = np.nonzero(evidence["top_outputs"] >= 0)
        classes = results.lazy_list(evidence["top_classes"][places, ranks])
        columns = {
            "image_id": (evidence.images[place].id for place in places.tolist()),
            "category_id": (categories[index] if index >= 0 else None for index in classes),
            "score": results.lazy_list(evidence["top_scores"][places, ranks]),
        }
        results.write_entries(folder / "predictions.json", columns)

    def read_results(self, path: Path, ids: ResultIds) -> list[ClassScores]:
        entries = read_json(path, DatasetError, list[ClassResult], strict=False)
        scores = np.array([entry.score for entry in entries], np.float64)
        results.require_finite(path, scores)
        classes = np.full(len(entries), -1, np.int32)
        known = {row: e.category_id for row, e in enumerate(entries) if e.category_id is not None}
        classes[list(known)] = results.classes_of(path, list(known.values()), ids)
        ranked = results.ranked_rows(results.images_of(path, entries, ids), scores, ids)
        return [ClassScores(scores[rows], classes[rows]) for rows in ranked]


def _right(evidence: Evidence) -> Array:
    return evidence["top_classes"][:, 0] == evidence["label"]


def _identities(evidence: Evidence) -> Array:
    """The top classes, with those that are not scored told apart by the model's own ids."""
    classes = evidence["top_classes"]
    return np.where(classes >= 0, classes, -2 - evidence["top_outputs"])


TASK = Classify
