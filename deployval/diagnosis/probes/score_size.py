"""Scores that are in the right order and too small, which no ranking metric can see."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from deployval.core.arrays import Array
from deployval.core.predictions import ClassScores, Instances
from deployval.diagnosis.case import Case, Change
from deployval.diagnosis.findings import Finding
from deployval.diagnosis.pairs import best_partners
from deployval.diagnosis.probe import Probe, Stage
from deployval.diagnosis.readings import readings, with_adjustments
from deployval.diagnosis.search import RECIPE_FIX
from deployval.tasks.instance_agreement import CONFIDENT

CAUSE = "score_scale"
_USUAL_BEST = 0.95  # a sound model's best score on a few dozen images
_LOW_BEST, _LOW_BEST_OF_FEW = 0.55, 0.3
_MOSTLY_RIGHT = 0.6
_UNLIKE = 1.2  # the factor between matched scores that no rounding explains


def suggest(case: Case) -> Iterator[Change]:
    """Scores so small that they fall below `conf` cost accuracy, so the search can see them."""
    if _can_scale(case):
        found = readings(case, case.sample.search[:4])
        best = max(float(reading.parts["scores"].max(initial=0)) for reading in found)
        if 0 < best < 2 * case.subject.trials.limits.conf and best < 0.01:
            yield _scaling(_USUAL_BEST / best)


def examine(case: Case) -> Iterator[Finding]:
    if not case.predicts(Instances) and not case.predicts(ClassScores):
        return
    if CAUSE in case.causes:
        return
    measure = _beside_reference if case.agreement else _beside_labels
    if measure(case, case.sample.search) is None or not (
        found := measure(case, case.sample.blocks[0])
    ):
        return
    factor, evidence = found
    fix = "Look for a factor or a second activation on the scores in the export, and remove it."
    if _can_scale(case):
        change = _scaling(factor)
        case.settle({**case.changes, change.slot: change})
        basis = (
            "" if case.agreement else " The factor is an estimate; a reference tells it exactly."
        )
        fix = f"{fix} Until then, read it with {change.words}.{basis} {RECIPE_FIX}"
    yield Finding(cause=CAUSE, evidence=evidence, fix=fix, figures={"factor": factor})


def _can_scale(case: Case) -> bool:
    found = readings(case, case.sample.search[:1])
    return bool(found) and found[0].boxes is not None and found[0].activation == "none"


def _scaling(factor: float) -> Change:
    rounded = float(f"{factor:.3g}")
    scale = partial(with_adjustments, score_scale=rounded)
    return Change(CAUSE, f"scores multiplied by {rounded:g}", scale, "size")


def _beside_labels(case: Case, indices: Sequence[int]) -> tuple[float, str] | None:
    """The most confident predictions are right, and yet none has a high score."""
    tops = []
    for index in indices:
        found, truth = case.subject.scored(case.recipe, index), case.expected(index)
        if isinstance(found, ClassScores):
            tops.append((found.scores.max(), found.classes[found.scores.argmax()] == truth.label))
        elif len(found):
            tops.append(
                (found.scores[0], len(best_partners(found.take(slice(1)), truth, True)[0]) > 0)
            )
    upper = sorted(tops, reverse=True)[: max(len(tops) // 2, 2)]
    if len(upper) < 2:
        return None
    best, right = float(upper[0][0]), float(np.mean([is_right for _, is_right in upper]))
    if right < _MOSTLY_RIGHT or best > (_LOW_BEST if len(tops) >= 16 else _LOW_BEST_OF_FEW):
        return None
    return _USUAL_BEST / best, (
        f"The highest score on {len(indices)} images is {best:.3g}, though {right:.0%} of the most "
        "confident predictions are right. A usual threshold would drop them."
    )


def _beside_reference(case: Case, indices: Sequence[int]) -> tuple[float, str] | None:
    """The same predictions in the same order, with other scores. Noise would upset the order."""
    ours, theirs = np.concatenate(
        case.subject.trials.each(partial(_matched, case), indices), axis=1
    )
    if len(ours) < 3:
        return None
    factor = float(np.median(theirs / np.maximum(ours, 1e-12)))
    ranks = [scores.argsort().argsort() for scores in (ours, theirs)]
    if 1 / _UNLIKE < factor < _UNLIKE or np.corrcoef(ranks)[0, 1] < 0.9:
        return None
    return factor, (
        f"On {len(ours)} predictions that both models make, the median score is "
        f"{np.median(ours):.3g} and the reference's {np.median(theirs):.3g}, in the same order."
    )


def _matched(case: Case, index: int) -> Array:
    """2 x n: this model's scores and the reference's, for its confident predictions."""
    assert case.agreement is not None
    reference = case.agreement.reference
    ours, theirs = (
        case.subject.scored(case.recipe, index),
        reference.scored(reference.recipe, index),
    )
    if isinstance(ours, ClassScores):
        same = ours.classes[ours.scores.argmax()] == theirs.classes[theirs.scores.argmax()]
        return np.array([[ours.scores.max()], [theirs.scores.max()]])[:, : int(same)]
    theirs = theirs.take(theirs.scores >= CONFIDENT)
    objects, rows = best_partners(ours, theirs, same_class=True)
    return np.stack([ours.scores[rows], theirs.scores[objects]])


PROBE = Probe("the size of the scores", Stage.MENDED, examine, suggest)
