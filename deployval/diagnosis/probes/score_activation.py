"""An activation that is missing, or applied twice. The range of the raw scores gives it away."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from deployval.diagnosis.case import Case, Change
from deployval.diagnosis.findings import Finding
from deployval.diagnosis.probe import Probe, Stage
from deployval.diagnosis.readings import Reading, readings, with_adjustments, with_box_settings
from deployval.diagnosis.search import RECIPE_FIX
from deployval.parity.figures import short_key
from deployval.recipes.heads.class_scores import Classifier
from deployval.recipes.recipe import Recipe

CAUSE = "score_scale"
_IMAGES = 12
_SIGMOID_OF_ONE = 0.7311
_SLACK = 0.01


@dataclass(frozen=True)
class _Range:
    low: float  # without the zeros of padding
    high: float
    is_distribution: bool  # every row sums to one

    @staticmethod
    def of(found: Sequence[Reading], part: str) -> _Range:
        tables = [reading.parts[part] for reading in found if reading.parts[part].any()]
        low = min((float(table[table != 0].min()) for table in tables), default=0.0)
        high = max((float(table.max()) for table in tables), default=0.0)
        sums = (
            table.shape[1] > 1 and np.allclose(table.sum(axis=1), 1, atol=0.02) for table in tables
        )
        return _Range(low, high, all(sums))


def examine(case: Case) -> Iterator[Finding]:
    searched = readings(case, case.sample.search[:_IMAGES])
    if not searched:
        return
    before, faults = case.recipe, []
    for part in searched[0].parts:
        span = _Range.of(searched, part)
        fault = _fault(span, searched[0].activation)
        if fault is None:
            continue
        others = readings(case, case.sample.held_out[:_IMAGES])
        if _fault(_Range.of([*searched, *others], part), searched[0].activation) == fault:
            faults.append((part, span, fault))
    if not faults:
        return
    changes = [_change(part, span, fault, searched[0]) for part, span, fault in faults]
    usable = {change.slot: change for change in changes if change}
    case.settle({**case.changes, **usable})
    evidence = " ".join(
        f"The raw {part} values lie between {span.low:.3g} and {span.high:.3g}: {_MEANINGS[fault]}."
        for part, span, fault in faults
    ).replace("scores values", "scores")
    figures = {"low": faults[0][1].low, "high": faults[0][1].high}
    if usable:
        gain = case.judge.gain(before, case.recipe, case.sample.blocks[0])
        figures |= {"before": gain.before.value, "after": gain.after.value}
        evidence += (
            f" {short_key(case.judge.key)} {gain.before.value:.3f} as is, {gain.after.value:.3f} "
            "mended; whatever the metric, a confidence threshold keeps the wrong predictions."
        )
    fix = RECIPE_FIX if usable else "Export the model with its activation applied exactly once."
    yield Finding(cause=CAUSE, evidence=evidence, fix=fix, figures=figures)


_MEANINGS = {
    "logits": "they are logits, and the activation is missing",
    "magnified": "they are not on a scale of 0 to 1",
    "two_sigmoids": "a sigmoid was applied to what was already a probability",
    "two_softmaxes": "a softmax was applied to what was already a probability",
    "activated": "they are probabilities already, and the recipe activates them again",
}


def _fault(span: _Range, activation: str) -> str | None:
    if span.low == span.high:
        return None
    if span.low >= 0.5 - _SLACK and span.high <= _SIGMOID_OF_ONE + _SLACK and span.low < 0.53:
        return "two_sigmoids" if activation == "none" else "activated"
    if activation != "none":
        inside = span.low >= 0 and span.high <= 1 + _SLACK
        return "activated" if inside and (activation == "sigmoid" or span.is_distribution) else None
    if span.low < -10 * _SLACK:
        return "logits"
    if span.high > 1 + 10 * _SLACK:
        return "magnified" if span.high <= 256 else None
    # A softmax of values from 0 to 1 keeps them within a factor of e.
    if span.is_distribution and 2 < span.high / span.low < np.e + 10 * _SLACK:
        return "two_softmaxes"
    return None


def _change(part: str, span: _Range, fault: str, reading: Reading) -> Change | None:
    def change(apply: partial[Recipe]) -> Change:
        return Change(CAUSE, _MEANINGS[fault], apply, part)

    if reading.boxes is None:
        values = {"logits": "logits", "activated": "probabilities"}.get(fault)
        return change(partial(_classifier, values=values)) if values else None
    if fault == "activated":
        if reading.activation == "softmax":
            return change(partial(with_adjustments, scores="log"))
        return change(partial(with_box_settings, activation="none"))
    if fault == "magnified":
        full = next((full for full in (100, 255) if full / 2 < span.high <= full + 1), None)
        scale = partial(
            with_adjustments, score_scale=1 / (full or float(f"{span.high * 1.05:.2g}"))
        )
        return change(scale) if part == "scores" else None
    function = {"logits": "sigmoid", "two_sigmoids": "logit"}.get(fault)
    settings: dict[str, Any] = {part: function}
    return change(partial(with_adjustments, **settings)) if function else None


def _classifier(recipe: Recipe, values: str) -> Recipe:
    assert isinstance(recipe.head, Classifier)
    return replace(recipe, head=replace(recipe.head, values=values))


PROBE = Probe("the range of the scores", Stage.RANGES, examine)
