"""What a page is made of. All of it is plain text and numbers, which the templates escape."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from deployval.report.console import figure
from deployval.tasks.task import UNDEFINED


@dataclass(frozen=True)
class Cell:
    text: str
    value: float | None = None  # what it sorts by; without one, by its text
    tone: str = ""  # good, bad or muted
    bar: float | None = None  # from 0 to 1, shaded behind the text


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]  # the most telling first: a very long table is cut
    text_columns: int = 1


@dataclass(frozen=True)
class Text:
    text: str
    style: str = ""  # note, warning or command


@dataclass(frozen=True)
class Facts:
    title: str
    facts: dict[str, str]
    command: str | None = None
    recipe: str | None = None


@dataclass(frozen=True)
class Cards:
    """Blocks that stand side by side where there is room."""

    cards: Sequence[Any]


@dataclass(frozen=True)
class Section:
    title: str
    lead: str
    blocks: Sequence[Any]


@dataclass(frozen=True)
class Verdict:
    badge: str
    sentence: str
    tone: str = ""
    detail: str = ""


@dataclass(frozen=True)
class Part:
    """All that the page says of one result."""

    title: str
    verdicts: Sequence[Verdict]
    sections: Sequence[Section | None]  # None for one that has nothing to show
    tiles: dict[str, str] = field(default_factory=dict)  # a few figures, shown large


def number(value: float | str | None, *, bar: bool = False) -> Cell:
    if isinstance(value, str):
        return Cell(value)
    if value is None or value == UNDEFINED:
        return Cell("n/a", tone="muted")
    if isinstance(value, int) or (value >= 10 and value.is_integer()):
        return Cell(f"{value:,.0f}", value)
    return Cell(figure(value), value, bar=value if bar and 0 <= value <= 1 else None)


def milliseconds(value: float | None) -> Cell:
    if value is None or value == UNDEFINED:
        return number(None)
    return Cell(f"{value:.2f}" if value >= 0.1 else f"{value:.3f}", value)


def change(delta: float | None, loss: float | None) -> Cell:
    """`loss` is signed so that more is worse."""
    if delta is None:
        return number(None)
    text = f"{delta:+,}" if isinstance(delta, int) else f"{delta:+.4f}"
    if not text.strip("+-0."):
        return Cell("0", delta, "muted")
    return Cell(text, delta, "" if not loss else "bad" if loss > 0 else "good")


def moment(iso: str) -> str:
    return iso.replace("T", " ").replace("+00:00", " UTC")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
