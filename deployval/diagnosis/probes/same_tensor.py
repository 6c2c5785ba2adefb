"""Give both models one tensor, to tell the graph from the pipeline around it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from deployval.core.errors import DeployvalError
from deployval.diagnosis.case import Case, Change
from deployval.diagnosis.findings import Finding
from deployval.diagnosis.judges import LEAST_GAIN, Gain, ReferenceJudge
from deployval.diagnosis.probe import Probe, Stage
from deployval.diagnosis.search import confirmed_by, findings_for
from deployval.parity.figures import short_key
from deployval.recipes.recipe import Recipe

_SAME = 0.9


def examine(case: Case) -> list[Finding]:
    """If the graphs agree, the reference's way of feeding is the cure, and no search is needed."""
    if case.agreement is None:
        return []
    changes, images = list(suggest(case)), case.sample.search
    borrowed = case.trying(*changes)
    try:
        share = case.agreement.score(borrowed, images).value
    except DeployvalError:
        return _on_our_tensors(case, case.agreement)
    verdict = "so the graphs are alike" if share >= _SAME else "so the graphs or their heads differ"
    case.notes.append(f"Fed the same tensors, the two models agree on {share:.0%}, {verdict}.")
    # The labels may show that it is the reference that is fed wrongly.
    if share < _SAME or case.judge.gain(case.recipe, borrowed, images).steady < -LEAST_GAIN:
        return []
    case.settle({**case.changes, **{change.slot: change for change in changes}})
    return findings_for(case, case.agreement, changes)


def _on_our_tensors(case: Case, agreement: ReferenceJudge) -> list[Finding]:
    """For an export of a fixed size, whose reference takes each image at a size of its own."""
    judge, native, images = case.judge, agreement.reference, case.sample.usual
    resized = replace(native.recipe, resize=case.recipe.resize)

    def lost(indices: Sequence[int]) -> Gain:
        evidence = (judge.evidence(native, recipe, indices) for recipe in (resized, native.recipe))
        before, after = map(judge.score_of, evidence)
        return Gain(before, after, judge.info)

    try:
        judge.evidence(native, resized, images[:1])
    except DeployvalError as error:
        case.notes.append(f"The two models cannot be given the same tensor: {error}")
        return []
    loss = confirmed_by(lost, case.sample.blocks)
    agreement.reference = dataclasses.replace(native, recipe=resized)
    case.notes.append("The model cannot take the reference's size, so the reference took its.")
    if loss is None:
        return []
    before, after = loss.before.value, loss.after.value
    evidence = (
        f"The reference's own {short_key(judge.key)} falls from {after:.3f} to {before:.3f} when "
        "its images are resized as the export's fixed input requires."
    )
    fix = "Export with free sides, or at a size nearer to the one that the reference is given."
    figures = {"before": before, "after": after}
    return [Finding(cause="resize", evidence=evidence, fix=fix, figures=figures)]


def suggest(case: Case) -> Iterator[Change]:
    if case.agreement is None:
        return
    ours, theirs = case.subject.recipe, case.agreement.reference.recipe
    order = theirs.pixels.order
    if order != ours.pixels.order:
        words = f"channels in {order.upper()} order, as the reference has them"
        yield Change("channel_order", words, partial(_with_pixels, order=order))
    scale = {name: getattr(theirs.pixels, name) for name in ("divisor", "mean", "std")}
    if _with_pixels(ours, **scale) != ours:
        yield Change("pixel_scale", "the reference's pixel scale", partial(_with_pixels, **scale))
    if theirs.resize != ours.resize:
        kind = f"{theirs.resize.__struct_config__.tag}, {theirs.resize.filter}"
        words = f"the reference's way of resizing ({kind})"
        yield Change("resize", words, lambda recipe: replace(recipe, resize=theirs.resize), "rule")


def _with_pixels(recipe: Recipe, **settings: object) -> Recipe:
    return replace(recipe, pixels=replace(recipe.pixels, **settings))


PROBE = Probe("both models on the same tensors", Stage.SAME_TENSOR, examine, suggest)
