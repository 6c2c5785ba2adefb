"""The terminal. Nothing printed here is read as markup, so users' text stays text."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from deployval.pipeline.progress import Advance, Progress, no_progress
from deployval.tasks.task import UNDEFINED


def say(*things: Any, style: str | None = None) -> None:
    """Print text, unwrapped so that a path or command can be copied, or a table."""
    from rich.console import Console

    # A log has no width to fit, and folded figures are hard to read.
    width = None if sys.stdout.isatty() else 160
    console = Console(markup=False, highlight=False, emoji=False, width=width)
    for thing in things:
        console.print(thing, style=style, soft_wrap=isinstance(thing, str))


def table(columns: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> Any:
    """The first `text_columns` columns are set left, and the figures right."""
    from rich import box
    from rich.table import Table

    drawn = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for place, column in enumerate(columns):
        drawn.add_column(
            column, justify="left" if place < text_columns else "right", overflow="fold"
        )
    for row in rows:
        drawn.add_row(*(figure(cell) if isinstance(cell, float) else str(cell) for cell in row))
    return drawn


def figure(value: float) -> str:
    if value == UNDEFINED:
        return "n/a"
    return f"{value:.4f}" if abs(value) < 10 else f"{value:.2f}"


def progress_for(verbose: bool) -> Progress:
    return _bar if verbose and sys.stderr.isatty() else no_progress


@contextmanager
def _bar(label: str, total: int | None) -> Iterator[Advance]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task(label, total=total)
        yield lambda count: bar.advance(task, count)
