"""Find the recipe changes that help, by successive halving, and confirm each on other images."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from deployval.core.errors import DeployvalError
from deployval.core.predictions import Instances
from deployval.diagnosis.case import Case, Change
from deployval.diagnosis.findings import Finding
from deployval.diagnosis.judges import LEAST_GAIN, Gain, Judge
from deployval.diagnosis.trials import feed_key
from deployval.parity.figures import short_key
from deployval.recipes.recipe import Recipe

# Images in a round, and how many changes go on from it. An image with one label says less.
_ROUNDS_FOR_OBJECTS = ((4, 5), (12, 2))
_ROUNDS = ((10, 8), (20, 4))
_HOPELESS = -0.3
_MOST_STEPS = 6
# In standard errors. Several looks at the same images need a higher bar than the last one.
_CERTAIN_EARLY, _CERTAIN_AT_LAST = 3.0, 2.5
_WORTH_MORE_IMAGES = (0.75, 1.5)
_REVIVED = 0.75  # a gain that even two images can show: from a quarter of the figure, or less

Suggest = Callable[[Case], Iterable[Change]]
Step = tuple[Change, ...]
RECIPE_FIX = "Use the corrected recipe: --recipe {recipe}"


def search(case: Case, judge: Judge, suggest: Suggest) -> list[Finding]:
    """Adopts the best change for as long as one helps, so that faults can hide each other."""
    earlier = dict(case.changes)
    for _ in range(_MOST_STEPS):
        changes = list(suggest(case))
        steps = _promising(case, judge, [(change,) for change in changes] + _swaps(case, changes))
        pairs = _pairs(case, judge, suggest, changes)
        helpful = (s for s in chain(steps, pairs) if confirmed(judge, case.recipe, case.trying(*s)))
        step = next(helpful, None)
        if step is None:
            break
        case.settle({**case.changes, **{change.slot: change for change in step}})
    return findings_for(
        case, judge, [c for s, c in case.changes.items() if earlier.get(s) is not c]
    )


def findings_for(case: Case, judge: Judge, adopted: Sequence[Change]) -> list[Finding]:
    """Drops each change that the others make needless. The rest are listed by their gain."""

    def gain_of(change: Change) -> Gain | None:
        others = {slot: c for slot, c in case.changes.items() if c is not change}
        gain = confirmed(judge, case.recipe_with(others), case.recipe)
        if gain is None:
            case.settle(others)
        return gain

    needed = [change for change in adopted if gain_of(change)]
    gains = [(change, gain) for change in needed if (gain := gain_of(change))]
    gains.sort(key=lambda pair: -pair[1].of_key)
    return [_finding(case, judge, change, gain) for change, gain in gains]


def confirmed(judge: Judge, before: Recipe, after: Recipe) -> Gain | None:
    return confirmed_by(lambda indices: judge.gain(before, after, indices), judge.sample.blocks)


def confirmed_by(
    gain_on: Callable[[Sequence[int]], Gain], blocks: Sequence[Sequence[int]]
) -> Gain | None:
    """The gain on as many images as it takes to be sure of it; None if it is not real."""
    for block, worth_more in zip(blocks, (*_WORTH_MORE_IMAGES, 0), strict=False):
        try:
            gain = gain_on(block)
        except DeployvalError:
            return None
        if gain.steady < LEAST_GAIN / 2:
            return None
        if min(gain.of_key, gain.steady) >= _REVIVED:
            return gain
        certain = _CERTAIN_AT_LAST if block is blocks[-1] else _CERTAIN_EARLY
        if min(gain.of_key, gain.steady) >= LEAST_GAIN and gain.certainty >= certain:
            return gain
        if gain.certainty < worth_more:
            return None
    return None


def _promising(case: Case, judge: Judge, steps: list[Step]) -> list[Step]:
    """Those that gain on all the search images, best first."""
    current, images = case.recipe, case.sample.search
    steps = [step for step in steps if case.trying(*step) != current]

    def ranked(count: int) -> list[tuple[float, Step]]:
        before, gains = judge.score(current, images[:count]), []
        for step in steps:
            try:
                after = judge.score(case.trying(*step), images[:count])
            except DeployvalError:  # the model refuses this feed, or the head these outputs
                continue
            gains.append((Gain(before, after, judge.info).steady, step))
        return sorted(gains, key=lambda pair: -pair[0])

    for count, most in _ROUNDS_FOR_OBJECTS if case.predicts(Instances) else _ROUNDS:
        alive = [step for gain, step in ranked(count) if gain > _HOPELESS]
        steps = alive[:most] + [step for step in alive[most:] if step[0].subtle]
    return [
        step
        for gain, step in ranked(len(images))
        if gain >= (0 if step[0].subtle else LEAST_GAIN) and gain > 0
    ][:3]


def _swaps(case: Case, changes: list[Change]) -> list[Step]:
    """Each subtle change in place of an adopted one that may only mimic it."""
    mimics = (change for change in case.changes.values() if change.mimics)
    undone = [Change(mimic.cause, "", lambda recipe: recipe, mimic.part) for mimic in mimics]
    return [(change, undo) for undo in undone for change in changes if change.subtle]


def _pairs(case: Case, judge: Judge, suggest: Suggest, changes: list[Change]) -> Iterable[Step]:
    """A wrong feed and a wrong reading each leave nothing, so neither cure shows on its own."""
    if not judge.is_near_zero(case.recipe):
        return
    settled, images, pairs = case.changes, case.sample.search[:4], []
    current = feed_key(case.recipe)
    for first in (change for change in changes if feed_key(case.trying(change)) != current):
        case.settle({**settled, first.slot: first})
        try:
            readings = [
                c for c in suggest(case) if feed_key(case.trying(c)) == feed_key(case.recipe)
            ]
            pairs += [(_steady(judge, case.trying(c), images), (first, c)) for c in readings]
        except DeployvalError:
            continue
        finally:
            case.settle(settled)
    pairs.sort(key=lambda pair: -pair[0])
    yield from _promising(case, judge, [step for value, step in pairs[:3] if value > 0])


def _steady(judge: Judge, recipe: Recipe, images: Sequence[int]) -> float:
    try:
        return judge.score(recipe, images).steady_value
    except DeployvalError:
        return 0.0


def _finding(case: Case, judge: Judge, change: Change, gain: Gain) -> Finding:
    before, after = gain.before.value, gain.after.value
    state = "as is" if len(case.changes) == 1 else "with only the other changes"
    return Finding(
        cause=change.cause,
        evidence=(
            f"{short_key(judge.key)} {before:.3f} {state}, {after:.3f} with {change.words} "
            f"({gain.after.images} images that the search did not use)."
        ),
        fix=f"{change.advice} {RECIPE_FIX}".strip(),
        figures={"before": before, "after": after, "images": gain.after.images},
        **change.details,
    )
