"""Charts as coordinates, for the templates to draw without any library."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from deployval.core.arrays import Array

# The plotting area in the 400 x 270 drawing of templates/blocks.html.
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 388, 10, 226

Series = Mapping[str, tuple[Sequence[float] | Array, Sequence[float] | Array]]


@dataclass(frozen=True)
class Axis:
    name: str
    ticks: Sequence[float]  # the first and the last are its ends
    log: bool = False

    def share(self, values: Sequence[float] | Array) -> Array:
        scaled = np.array([*self.ticks[:: len(self.ticks) - 1], *values], float)
        scaled = np.log(scaled) if self.log else scaled
        return ((scaled[2:] - scaled[0]) / (scaled[1] - scaled[0])).clip(0, 1)

    def labels(self, start: float, end: float) -> list[tuple[float, str]]:
        places = np.round(start + self.share(self.ticks) * (end - start), 1).tolist()
        return [
            (at, f"{round(tick, 9) + 0:g}") for at, tick in zip(places, self.ticks, strict=True)
        ]


def unit_axis(name: str) -> Axis:
    return Axis(name, np.linspace(0, 1, 6).tolist())


def axis_around(
    name: str, values: Sequence[float], *, may_log: bool = False, margin: float = 0.05
) -> Axis:
    """With round ticks. It is logarithmic if it may be and the values span a wide range."""
    low, high = min(values), max(values)
    if may_log and low > 0 and high > 30 * low:
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        return Axis(f"{name}, log scale", [10.0**power for power in powers], log=True)
    span = (high - low) or abs(high) * 0.1 or 1
    low, high = max(low - span * margin, 0 if low >= 0 else -math.inf), high + span * margin
    unit = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * size for size in (1, 2, 5, 10) if unit * size * 6 >= high - low)
    return Axis(name, [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)])


@dataclass(frozen=True)
class Plot:
    title: str
    x_name: str
    y_name: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    series: dict[str, list[list[float]]]
    dots: bool


def plot(title: str, x: Axis, y: Axis, series: Series, *, dots: bool = False) -> Plot:
    points = {
        name: np.column_stack(
            [_LEFT + x.share(xs) * (_RIGHT - _LEFT), _BOTTOM + y.share(ys) * (_TOP - _BOTTOM)]
        )
        for name, (xs, ys) in series.items()
    }
    ticks = x.labels(_LEFT, _RIGHT), y.labels(_BOTTOM, _TOP)
    rounded = {name: line.round(1).tolist() for name, line in points.items()}
    return Plot(title, x.name, y.name, *ticks, rounded, dots)


@dataclass(frozen=True)
class Bar:
    label: str
    lengths: Mapping[int, float]  # laid end to end, by their place in the legend
    text: str


@dataclass(frozen=True)
class Bars:
    title: str
    legend: Sequence[str]
    bars: Sequence[Bar]

    @property
    def longest(self) -> float:
        return max(sum(bar.lengths.values()) for bar in self.bars) or 1


@dataclass(frozen=True)
class Range:
    label: str
    low: float
    value: float
    high: float
    limit: float
    text: str
    tone: str


@dataclass(frozen=True)
class Intervals:
    axis: Axis
    ranges: Sequence[Range]

    def percent(self, value: float) -> str:
        return f"{100 * self.axis.share([value])[0]:.1f}%"


def intervals(name: str, ranges: Sequence[Range]) -> Intervals:
    ends = [value for one in ranges for value in (one.low, one.value, one.high, one.limit)]
    return Intervals(axis_around(name, [0, *ends], margin=0), ranges)
