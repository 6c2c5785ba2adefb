"""Seeded bootstraps over images, and what their intervals settle."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from deployval.core.arrays import Array
from deployval.core.evidence import Evidence
from deployval.parity.figures import is_defined, number
from deployval.parity.results import Certainty, Check
from deployval.tasks.task import Agreement, Task

RESAMPLES = 1000
# With fewer, a percentile interval is far too narrow. Only a collapse is settled by them.
FEWEST_IMAGES = 30
_FEWEST_FOR_A_COLLAPSE = 4
_FIRST_LOOK = 50
_ROUNDING = 1e-9

# A figure as a function of how often each image is counted; NaN where it is undefined.
Statistic = Callable[[Array], float]


@dataclass(frozen=True)
class Sample:
    statistic: Statistic | None  # None for the difference of equal predictions
    images: int
    observations: float  # such as predictions; at least one an image


def paired_sample(
    task: Task, reference: Evidence, candidate: Evidence, agreement: Agreement
) -> Sample:
    observations = max(float(agreement.total.sum()), len(reference))
    if are_equal(reference, candidate):
        return Sample(None, len(reference), observations)
    before, after = (_main_key(task, evidence) for evidence in (reference, candidate))
    return Sample(lambda times: after(times) - before(times), len(reference), observations)


def lone_sample(task: Task, evidence: Evidence) -> Sample:
    return Sample(_main_key(task, evidence), len(evidence), len(evidence))


def agreement_sample(reference: Evidence, candidate: Evidence, agreement: Agreement) -> Sample:
    def shortfall(times: Array) -> float:
        total = times @ agreement.total
        return times @ agreement.agreed / total - 1 if total else math.nan

    observations = max(float(agreement.total.sum()), len(reference))
    equal = are_equal(reference, candidate)
    return Sample(None if equal else shortfall, len(reference), observations)


def are_equal(first: Evidence, second: Evidence) -> bool:
    return first.columns.keys() == second.columns.keys() and all(
        np.array_equal(first.counts[name], second.counts[name])
        and np.array_equal(first[name], second[name])
        for name in first.columns
    )


def draw(
    statistic: Statistic, images: int, resamples: int, seed: int, negligible: float = 0.0
) -> Array:
    """The defined values. Stops early if the first ones all lie within a `negligible` span."""
    generator = np.random.RandomState(seed)  # its stream is the same in every NumPy
    values: list[float] = []
    for _ in range(resamples):
        value = statistic(np.bincount(generator.randint(images, size=images), minlength=images))
        if not math.isnan(value):
            values.append(value)
        if len(values) == _FIRST_LOOK and max(values) - min(values) <= negligible:
            break
    return np.array(values)


def certainty_of(check: Check, sample: Sample, resamples: int, seed: int) -> Certainty:
    """The sample's statistic is the check's value, less its reference if it has one."""
    origin = check.reference or 0.0
    value, limit = float(check.value) - origin, float(check.limit) - origin
    if sample.statistic is None:
        return Certainty(
            interval=(0.0, 0.0),
            limit=limit,
            conclusive=True,
            images_needed=None,
            resamples=0,
            sentence="The predictions are identical.",
        )
    scale = abs(origin or float(check.value))
    negligible = min(scale / 1000, abs(value - limit) / 10)
    values = draw(sample.statistic, sample.images, resamples, seed, negligible)
    low, high = np.percentile(values if len(values) else [value], [2.5, 97.5]).tolist()
    # From here on, more is better.
    sign = 1 if check.bound == "min" else -1
    worst, best = sorted((sign * low, sign * high))
    ends = _Ends(worst, best, sign * value, sign * limit, scale, check.passed)
    needed = _images_needed(ends, sample)
    conclusive = needed <= sample.images
    about = _two_digits(needed) if math.isfinite(needed) and not conclusive else None
    subject = check.key if check.reference is None else f"the difference in {check.key}"
    interval = f"The 95% interval of {subject}, {number(low)} to {number(high)},"
    return Certainty(
        interval=(low, high),
        limit=limit,
        conclusive=conclusive,
        images_needed=about,
        resamples=len(values),
        sentence=f"{interval} {_reading(ends, sample, conclusive, about, number(limit))}",
    )


@dataclass(frozen=True)
class _Ends:
    worst: float
    best: float
    value: float
    limit: float
    scale: float  # the size of the figure itself
    passed: bool

    @property
    def clear(self) -> bool:
        return self.worst >= self.limit if self.passed else self.best < self.limit


def _images_needed(ends: _Ends, sample: Sample) -> float:
    """No more than there are if they settle the matter."""
    distance = abs(ends.value - ends.limit)
    if distance <= _ROUNDING:
        return math.inf
    if not ends.clear:
        # An interval narrows with the root of the number of images.
        reach = ends.value - ends.worst if ends.passed else ends.best - ends.value
        return max(sample.images * (reach / distance) ** 2, sample.images + 1, FEWEST_IMAGES)
    if ends.passed and (abs(ends.worst) <= _ROUNDING or ends.best - ends.worst <= _ROUNDING):
        # No resample shows a loss that the sample lacks. After n observations without one,
        # up to 3 in n may still have it.
        unseen = 3 * ends.scale / sample.observations
        return max(sample.images * unseen / distance, FEWEST_IMAGES)
    collapsed = ends.limit - ends.best > ends.scale / 3 and ends.best - ends.worst > _ROUNDING
    return _FEWEST_FOR_A_COLLAPSE if collapsed else FEWEST_IMAGES


def _reading(ends: _Ends, sample: Sample, conclusive: bool, about: int | None, limit: str) -> str:
    if conclusive:
        side = "within" if ends.passed else "beyond"
        return f"lies wholly {side} the limit of {limit}: this is conclusive."
    if about is None:
        return "is not conclusive: the value lies on its limit, which no more images would settle."
    why = f"spans the limit of {limit}"
    if ends.clear:
        why = f"rests on too few images ({sample.images})"
    return f"{why}, so it is not conclusive: about {about:,} images would settle it."


def _main_key(task: Task, evidence: Evidence) -> Statistic:
    resampled = task.resampler(evidence)
    return lambda times: value if is_defined(value := resampled(times)) else math.nan


def _two_digits(count: float) -> int:
    """Rounded up."""
    step = 10 ** max(len(str(int(count))) - 2, 0)
    return math.ceil(count / step) * step
