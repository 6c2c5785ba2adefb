"""Call something again and again, and time each call. The clock can be replaced."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from deployval.tasks.task import UNDEFINED

Now = Callable[[], float]  # seconds

SETTLED = 0.05  # two windows of warm-up calls whose medians are this close
_WINDOW_CALLS = 3
_WINDOW_S = 0.2
_LONGEST_WARM_UP_S = 10.0
_USUAL_SAMPLES = 100  # the fewest that have a 99th percentile of their own
_FEWEST_SAMPLES = 10
_SHORTEST_S = 1.0
_LONGEST_S = 30.0
_PAUSE_EVERY_S = 0.5
_PERCENTILES = (50, 90, 95, 99)


@dataclass(frozen=True)
class Budget:
    """With both given, both are reached."""

    samples: int | None = None
    seconds: float | None = None

    def is_spent(self, samples: int, seconds: float) -> bool:
        if self.samples or self.seconds:
            return samples >= (self.samples or 1) and seconds >= (self.seconds or 0)
        if seconds >= _LONGEST_S:
            return samples >= _FEWEST_SAMPLES
        return samples >= _USUAL_SAMPLES and seconds >= _SHORTEST_S


@dataclass(frozen=True)
class WarmUp:
    calls: int
    settled: bool


def warm_up(call: Callable[[], object], now: Now) -> WarmUp:
    """Until two windows in a row take equally long a call."""
    started, calls = now(), 0
    medians: list[float] = []
    while True:
        window = time_calls(lambda _: call(), Budget(_WINDOW_CALLS, _WINDOW_S), now)
        calls += len(window)
        medians.append(median(window))
        if len(medians) > 1:
            settled = abs(medians[-1] - medians[-2]) <= SETTLED * medians[-2]
            if settled or now() - started >= _LONGEST_WARM_UP_S:
                return WarmUp(calls, settled)


def time_calls(
    call: Callable[[int], object],
    budget: Budget,
    now: Now,
    pause: Callable[[], None] = lambda: None,
) -> Sequence[float]:
    """Each call's milliseconds. `pause` runs now and then between calls, off the clock."""
    samples = array("d")
    started = paused = end = now()
    while not budget.is_spent(len(samples), end - started):
        number = len(samples)
        start = now()
        call(number)
        end = now()
        samples.append(1000 * (end - start))
        if end - paused >= _PAUSE_EVERY_S:
            pause()
            paused = end
    return samples


def latency_figures(samples_ms: Sequence[float], period: int = 1) -> dict[str, float]:
    """Of all samples. `period` is the number of calls after which the inputs repeat."""
    samples = np.asarray(samples_ms)
    percentiles = zip(_PERCENTILES, np.percentile(samples, _PERCENTILES), strict=True)
    return {
        **{f"latency/p{rank}_ms": float(value) for rank, value in percentiles},
        "latency/mean_ms": float(samples.mean()),
        "latency/std_ms": float(samples.std(ddof=1)) if len(samples) > 1 else UNDEFINED,
        "latency/min_ms": float(samples.min()),
        "latency/max_ms": float(samples.max()),
        "latency/samples": len(samples),
        "latency/drift_ratio": _drift(samples, period),
    }


def _drift(samples: np.ndarray, period: int) -> float:
    """The last third of the calls over the first third, each beside a call on the same input."""
    third = len(samples) // 3
    gap = (len(samples) - third) // period * period
    if third < _WINDOW_CALLS or not gap or not samples[:third].all():
        return UNDEFINED
    return float(np.median(samples[gap : gap + third] / samples[:third]))
