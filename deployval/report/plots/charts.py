"""The charts, each readable from one class to thousands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from deployval.core.arrays import Array
from deployval.report.plots.canvas import (
    BLUE,
    INK,
    MUTED,
    PALETTE,
    RULE,
    Canvas,
    add_lines,
    text_width,
)
from deployval.report.plots.fonts import drawable

_MOST_NAMED = 80  # past this many classes, a chart names only the telling ones
_MOST_NUMBERED = 20  # cells hold their figures up to this many classes
_MOST_LINES = 100
_TICKS = np.linspace(0, 1, 6)


@dataclass(frozen=True)
class CurveSet:
    title: str
    note: str
    x_name: str
    y_name: str
    x: Array
    by_class: Array  # classes x len(x)
    classes: Array
    overall: Array
    overall_name: str
    point: tuple[float, float] | None = None


def curve_chart(curves: CurveSet, names: Sequence[str]) -> Canvas:
    labels = np.array(drawable(names), object)[curves.classes].tolist()
    count = len(labels)
    by_class = (
        curves.by_class[:: -(-count // _MOST_LINES) or 1] if count > 1 else curves.by_class[:0]
    )
    if count <= len(PALETTE):
        legend, colors, width = list(zip(labels, PALETTE, strict=False)), PALETTE[:count], 1.2
    else:
        which = f"each of {count}" if len(by_class) == count else f"{len(by_class)} of {count}"
        legend, colors, width = [(f"{which} classes", "#b9c4d2")], ("#b9c4d2a0",), 0.6
    legend = [(curves.overall_name, INK), *(legend if count > 1 else ())]
    texts = [text for text, _ in legend]
    canvas = Canvas((7.5 + text_width(texts, 9), 5.6), curves.title, curves.note, texts)
    axes = _unit_square(canvas, curves.x_name, curves.y_name)
    add_lines(axes, [np.column_stack([curves.x, row]) for row in by_class], colors or INK, width)
    add_lines(axes, [np.column_stack([curves.x, curves.overall])], INK, 2.6)
    for row, (text, color) in enumerate(legend):
        add_lines(axes, [[(1.03, 0.98 - row / 16), (1.08, 0.98 - row / 16)]], color, 2.6)
        canvas.text(7.4, 0.7 + 4 * (0.98 - row / 16), text)
    if curves.point:
        axes.plot(*curves.point, "o", color=INK, markerfacecolor="white", mew=2, clip_on=False)
    return canvas


def _unit_square(canvas: Canvas, x_name: str, y_name: str) -> Any:
    axes = canvas.axes(0.8, 0.7, 6, 4)
    grid = [line for at in _TICKS for line in ([(at, 0), (at, 1)], [(0, at), (1, at)])]
    add_lines(axes, grid, RULE, 0.8)
    for tick in _TICKS:
        canvas.text(0.8 + 6 * tick, 0.55, f"{tick:.1f}", ha="center", color=MUTED)
        canvas.text(0.72, 0.7 + 4 * tick, f"{tick:.1f}", ha="right", color=MUTED)
    canvas.text(3.8, 0.25, x_name, ha="center", size=10)
    canvas.text(0.25, 2.7, y_name, ha="center", rotation=90, size=10)
    return axes


def bar_chart(title: str, note: str, bars: Sequence[tuple[str, float]]) -> Canvas:
    """Values from 0 to 1, or else to the largest, in one or two columns."""
    rows = len(bars) if len(bars) <= 24 else -(-len(bars) // 2)
    columns = [bars[start : start + rows] for start in range(0, len(bars), rows)]
    labels = [label for label, _ in bars]
    step, length = (0.32, 5.0) if len(columns) == 1 else (0.2, 3.0)
    margin, top = text_width(labels, 9) + 0.3, max(1.0, *(value for _, value in bars))
    width = len(columns) * (margin + length + 0.6) + 0.1
    canvas = Canvas((width, rows * step + 1.1), title, note, labels)
    for number, column in enumerate(columns):
        left = margin + number * (margin + length + 0.6)
        axes = canvas.axes(left, 0.25, length, rows * step)
        heights = 1 - (np.arange(len(column)) + 0.5) / rows
        ends = [max(value, 0) / top for _, value in column]
        for lengths, color in (([1] * len(column), "#eef1f5"), (ends, BLUE)):
            lines = [[(0, y), (end, y)] for y, end in zip(heights, lengths, strict=True)]
            add_lines(axes, lines, color, step * 72 * 0.68, capstyle="butt")
        for y, (label, value) in zip(0.25 + heights * rows * step, column, strict=True):
            canvas.text(left - 0.08, y, label, ha="right")
            canvas.text(left + length + 0.06, y, f"{value:.3f}", color=MUTED)
    return canvas


def class_chart(title: str, values: Mapping[int, float], names: Sequence[str]) -> Canvas:
    labels = drawable(names)
    bars = sorted(((labels[i], value) for i, value in values.items()), key=lambda bar: -bar[1])
    mean = np.mean(list(values.values()))
    note = f"Mean {mean:.3f} over {len(bars)} labeled {'class' if len(bars) == 1 else 'classes'}"
    if len(bars) > _MOST_NAMED:
        half = _MOST_NAMED // 2
        bars = bars[:half] + bars[-half:]
        note += f". Left: the {half} highest. Right: the {half} lowest."
    return bar_chart(title, note, bars)


def confusion_chart(
    pairs: Array, names: Sequence[str], rule: str, no_class: str = "background"
) -> Canvas:
    """`pairs` holds a predicted and a true class for each object, with -1 for `no_class`."""
    shares, rows, columns, note = _confusions_shown(pairs, [*drawable(names), no_class])
    cell = float(np.clip(9.5 / len(rows), 0.125, 0.6 if len(rows) > 5 else 1))
    size = min(cell * 72 * 0.85, 10)
    left, bottom = (text_width(labels, size) + 0.55 for labels in (rows, columns))
    width, height = cell * len(columns), cell * len(rows)
    extent = (max(left + width + 1, 7.5), bottom + height + 0.9)
    canvas = Canvas(extent, "Confusion matrix", f"Each column sums to 1; {rule}{note}", rows)
    axes = canvas.axes(left, bottom, width, height)
    # Square-root shades, so that a rare confusion can still be seen.
    shades = {"cmap": "Blues", "vmin": 0, "vmax": 1, "edgecolors": "none"}
    edges = [np.linspace(0, 1, len(columns) + 1), np.linspace(1, 0, len(rows) + 1)]
    axes.pcolormesh(*edges, np.ma.masked_equal(np.sqrt(shares), 0), **shades)
    grid = [[(x, 0), (x, 1)] for x in edges[0]] + [[(0, y), (1, y)] for y in edges[1]]
    add_lines(axes, grid, RULE, 0.4)
    xs, ys = left + cell * (np.arange(len(columns)) + 0.5), bottom + height * edges[1] - cell / 2
    for y, label in zip(ys, rows, strict=False):
        canvas.text(left - 0.06, y, label, ha="right", size=size)
    for x, label in zip(xs, columns, strict=True):
        canvas.text(x, bottom - 0.06, label, ha="center", va="top", rotation=90, size=size)
    for row, column in np.argwhere(shares) if len(rows) <= _MOST_NUMBERED + 1 else ():
        share = shares[row, column]
        text, color = f"{share:.2f}" if share >= 0.005 else "<.01", "white" if share > 0.35 else INK
        canvas.text(xs[column], ys[row], text, ha="center", color=color)
    canvas.text(left + width / 2, 0.25, "True", ha="center", size=11)
    canvas.text(0.3, bottom + height / 2, "Predicted", ha="center", rotation=90, size=11)
    key_height = min(height, 3)
    key = canvas.axes(left + width + 0.25, bottom + height - key_height, 0.15, key_height)
    key.pcolormesh([0, 1], np.linspace(0, 1, 65), np.linspace(0, 1, 64)[:, None], **shades)
    for share in (0, 0.05, 0.25, 0.5, 1):
        y = bottom + height - key_height * (1 - share**0.5)
        canvas.text(left + width + 0.46, y, f"{share:g}", color=MUTED)
    return canvas


def _confusions_shown(pairs: Array, names: list[str]) -> tuple[Array, list[str], list[str], str]:
    """The shares, the names of their rows and columns, and a word on what was left out."""
    shown, note = np.unique(pairs[pairs >= 0]), ""
    if len(shown) > _MOST_NAMED:
        note = f"; {_MOST_NAMED // 2} of {len(shown):,} classes, the most confused"
        shown = _most_confused(pairs, _MOST_NAMED // 2)
    others, last = len(shown), len(shown) + 1
    places = np.full(len(names), others)
    places[shown], places[-1] = np.arange(others), last
    counts = np.zeros((last + 1, last + 1))
    np.add.at(counts, tuple(places[pairs].T), 1)
    labels = [*(names[index] for index in shown), "any other class", names[-1]]
    ends = [last] if names[-1] == "background" else []
    rows = [*range(others + bool(note)), *([last] if counts[last].any() else ends)]
    columns = [*range(others), *ends]
    shares = (counts / np.maximum(counts.sum(axis=0), 1))[np.ix_(rows, columns)]
    return shares, [labels[row] for row in rows], [labels[column] for column in columns], note


def _most_confused(pairs: Array, most: int) -> Array:
    """The classes of the commonest mix-ups, then of other errors, then of right answers."""
    cells, counts = np.unique(pairs, axis=0, return_counts=True)
    ranked = cells[np.lexsort((-counts, cells.min(axis=1) < 0, cells[:, 0] == cells[:, 1]))]
    return np.sort(list(dict.fromkeys(ranked[ranked >= 0].tolist()))[:most])
