"""A result that depends on the image's place in the batch, or on the size that was traced."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace

from deployval.core.arrays import Size
from deployval.core.errors import DeployvalError
from deployval.core.evidence import Evidence
from deployval.diagnosis.case import Case, Change
from deployval.diagnosis.findings import Finding
from deployval.diagnosis.probe import Probe, Stage
from deployval.diagnosis.trials import Raw
from deployval.parity.figures import short_key
from deployval.recipes.feed import fixed_batch, fixed_size
from deployval.recipes.recipe import Recipe

CAUSE = "batch_slots"
_BATCH, _IMAGES = 4, 12
_ALIKE = 0.8  # dynamic quantization shares one scale over a batch, and so moves results a little
_USUAL_SIDES = (128, 224, 256, 320, 384, 416, 512, 640)
_FIX = (
    "Tracing probably froze a shape in a Reshape, an index or a loop. Export again with {0} fixed "
    "at {1}, or mend the source model so that it reads {0} from its input."
)


def examine(case: Case) -> Iterator[Finding]:
    if finding := _by_batch(case) or _by_size(case):
        yield finding


def suggest(case: Case) -> Iterator[Change]:
    """A graph with free sides may work only at the size that it was traced at."""
    if _has_free_size(case) and case.judge.is_near_zero(case.recipe):
        for side in _USUAL_SIDES:
            advice = _FIX.format("the size", side)
            yield Change(
                CAUSE, f"an input of {side}x{side}", partial(_at, size=(side, side)), advice=advice
            )


def _by_batch(case: Case) -> Finding | None:
    trials, recipe = case.subject.trials, case.recipe
    info = trials.model.engine.info
    if trials.copies > 1:
        evidence = f"The batch axis is declared free; a batch of {trials.copies} runs, and 1 fails."
        return Finding(cause=CAUSE, evidence=evidence, fix=_FIX.format("the batch", trials.copies))
    wanted = max(trials.model.options.batch or 0, _BATCH)
    size = fixed_batch(info.inputs) or min(wanted, info.max_batch or wanted)
    if size == 1 or recipe.resize.varies:
        return None
    images = np.resize(case.sample.search, size * max(_IMAGES // size, 1)).reshape(-1, size)
    fix = _FIX.format("the batch", 1)
    try:
        together = [raw for batch in images.tolist() for raw in trials.together(recipe, batch)]
        pairs = zip(images.ravel().tolist(), together, strict=True)
        counts = np.array([_agreed(case, *pair) for pair in pairs]).reshape(-1, size, 2)
    except DeployvalError as error:
        evidence = f"One image runs, but a batch of {size} fails: {error}"
        return Finding(cause=CAUSE, evidence=evidence, fix=fix)
    agreed, total = counts.sum(axis=0).T
    shares = np.where(total > 0, agreed / np.maximum(total, 1e-12), 1)
    if agreed.sum() >= _ALIKE * total.sum() and not ((shares < _ALIKE / 2) & (total >= 2)).any():
        return None
    by_slot = ", ".join(f"{share:.0%}" for share in shares)
    return Finding(
        cause=CAUSE,
        evidence=f"In a batch of {size}, the slots agree with the images run alone: {by_slot}.",
        fix=fix,
        figures={f"slot_{slot}": float(share) for slot, share in enumerate(shares)},
    )


def _agreed(case: Case, index: int, batched: Raw) -> tuple[float, float]:
    trials, recipe, ref = case.subject.trials, case.recipe, case.sample.refs[index]
    predictions = trials.prediction(recipe, index), recipe.head.decode(*batched, trials.limits)
    rows = (case.judge.row(case.subject.relabeled(recipe, found), index) for found in predictions)
    agreement = case.judge.task.agreement(*(Evidence.from_rows([(ref, row)]) for row in rows))
    return float(agreement.agreed.sum()), float(agreement.total.sum())


def _by_size(case: Case) -> Finding | None:
    recipe, images = case.recipe, case.sample.search[:_IMAGES]
    if not _has_free_size(case) or CAUSE in case.causes or case.judge.is_near_zero(recipe):
        return None
    height, width = recipe.resize.canvas
    step = 64 if height % 64 == width % 64 == 0 and width >= 320 else 32
    other = _at(recipe, (height + step, width + step))
    sizes = f"{height}x{width}", f"{height + step}x{width + step}"
    fix = _FIX.format("the size", sizes[0])
    try:
        gain = case.judge.gain(other, recipe, images)
        if gain.steady > 0.6:
            gain = case.judge.gain(other, recipe, case.sample.held_out[:_IMAGES])
    except DeployvalError as error:
        evidence = (
            f"The input's sides are declared free; {sizes[0]} runs, and {sizes[1]} fails: {error}"
        )
        return Finding(cause=CAUSE, evidence=evidence, fix=fix)
    if gain.steady <= 0.6:
        return None
    return Finding(
        cause=CAUSE,
        evidence=(
            f"The input's sides are declared free, but {short_key(case.judge.key)} is "
            f"{gain.after.value:.3f} at {sizes[0]} and {gain.before.value:.3f} at {sizes[1]}."
        ),
        fix=fix,
        figures={"at_own_size": gain.after.value, "at_other_size": gain.before.value},
    )


def _has_free_size(case: Case) -> bool:
    """Only an ONNX file promises any size; a module says nothing, and a plan has a profile."""
    info, recipe = case.subject.trials.model.engine.info, case.recipe
    promised = case.graph is not None and info.max_batch is None and info.name != "tensorrt"
    return (
        promised and not recipe.resize.varies and not fixed_size(info.inputs, recipe.pixels.layout)
    )


def _at(recipe: Recipe, size: Size) -> Recipe:
    return replace(recipe, resize=recipe.resize.at(size))


PROBE = Probe("other batches and sizes", Stage.MENDED, examine, suggest)
