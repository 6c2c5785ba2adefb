"""A verdict laid out once, for the terminal and for Markdown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from deployval.report.console import say, table

_STYLES = {"heading": "bold", "pass": "bold green", "fail": "bold red", "note": "yellow"}


@dataclass(frozen=True)
class Line:
    text: str
    kind: Literal["text", "heading", "pass", "fail", "note"] = "text"


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    folded: str | None = None  # the caption under which Markdown folds a long table away


@dataclass(frozen=True)
class Command:
    purpose: str
    line: str


Block = Line | Table


@dataclass(frozen=True)
class Page:
    """The terminal is read from its end, and a pull request from its top."""

    title: str
    verdicts: Sequence[Line]
    details: Sequence[Block] = ()
    commands: Sequence[Command] = ()


def print_page(page: Page) -> None:
    for block in (Line(page.title, "heading"), *page.details, Line(""), *page.verdicts):
        if isinstance(block, Table):
            say(table(block.columns, block.rows, block.text_columns))
        else:
            say(block.text, style=_STYLES.get(block.kind))
    say(*(f"{command.purpose}: {command.line}" for command in page.commands))
