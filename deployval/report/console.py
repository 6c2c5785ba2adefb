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
    console = _console()
    for thing in things:
        console.print(thing, style=style, soft_wrap=isinstance(thing, str))


def table(columns: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> Any:
    """The first `text_columns` columns are set left, and the figures right."""
    cells = [[figure(c) if isinstance(c, float) else str(c) for c in row] for row in rows]
    return _unfolded(columns, cells, text_columns) or _folded(columns, cells, text_columns)


def _unfolded(columns: Sequence[str], rows: list[list[str]], text_columns: int) -> Any:
    """None unless every row fits on a line. Rich's own table takes a millisecond or two a row."""
    from rich.segment import Segment, Segments
    from rich.style import Style

    rows = [list(columns), *rows]
    if not all(cell.isascii() and cell.isprintable() for row in rows for cell in row):
        return None
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    line = "   ".join(f"{{:{'<' if i < text_columns else '>'}{w}}}" for i, w in enumerate(widths))
    head, *body = (f" {line.format(*row)}\n" for row in rows)
    console = _console()
    if len(head) > console.width or console.options.ascii_only:
        return None
    below = f" {'─' * (len(head) - 2)}\n{''.join(body)}\n"
    return Segments([Segment("\n"), Segment(head, Style(bold=True)), Segment(below)])


def _folded(columns: Sequence[str], rows: list[list[str]], text_columns: int) -> Any:
    from rich import box
    from rich.table import Table

    drawn = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for place, column in enumerate(columns):
        drawn.add_column(
            column, justify="left" if place < text_columns else "right", overflow="fold"
        )
    for row in rows:
        drawn.add_row(*row)
    return drawn


def _console() -> Any:
    from rich.console import Console

    # A log has no width to fit, and folded figures are hard to read.
    width = None if sys.stdout.isatty() else 160
    return Console(markup=False, highlight=False, emoji=False, width=width)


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
