"""A comparison as people read it."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Sequence

from deployval.parity.figures import is_defined, percent, short_key
from deployval.parity.results import Change, Comparison, Difference, Result
from deployval.report.console import figure
from deployval.report.page import Block, Command, Line, Page, Table
from deployval.report.run_summary import describe_setup
from deployval.runs.run import Run

_LOSSES_SHOWN = 5
_IMAGES_SHOWN = 3


def comparison_page(result: Comparison, reference: Run, runs: Sequence[Run]) -> Page:
    candidates = result.candidates
    names = [result.reference.model, *(candidate.model for candidate in candidates)]
    details: list[Block] = [keys_table(names, candidates)]
    for name, run in zip(names, (reference, *runs), strict=True):
        details += setup_lines(name, run)
    for candidate in candidates:
        details += [Line(candidate.model, "heading"), *difference_lines(candidate)]
    notes = [note for candidate in candidates for note in candidate.notes]
    return Page(
        f"Comparison with {names[0]} on {result.images} images ({result.task})",
        [Line(candidate.sentence, candidate.verdict) for candidate in candidates],
        [*details, *note_lines(notes, [reference, *runs])],
        next_steps(result, (candidate.diagnose for candidate in candidates)),
    )


def keys_table(names: Sequence[str], differences: Sequence[Difference]) -> Table:
    """`names` has the reference's first."""
    tables = [{change.name: change for change in each.keys} for each in differences]
    rows = []
    for key, first in {key: change for table in tables for key, change in table.items()}.items():
        cells = [key, figure(first.reference)]
        for change in (table.get(key) for table in tables):
            cells += [figure(change.value), _signed(change.delta)] if change else ["n/a", ""]
        rows.append(cells)
    columns = ["Key", names[0], *(title for name in names[1:] for title in (name, "Difference"))]
    return Table(columns, rows, folded="Every key")


def setup_lines(name: str, run: Run) -> list[Line]:
    return [Line(f"{name} ran on: {describe_setup(t.setup)}") for t in run.record.timings]


def difference_lines(difference: Difference) -> Iterator[Line]:
    agreement = difference.agreement
    if difference.speedup:
        yield Line(f"Speed-up: {difference.speedup:.2f}x, in the engine's time an image")
    if is_defined(agreement.share):
        figures = ", ".join(
            f"{name.replace('_', ' ')} {value:.{'0f' if value >= 1000 else '3g'}}"
            for name, value in agreement.figures.items()
            if is_defined(value)
        )
        told = f"{percent(agreement.share)} {agreement.meaning}"
        yield Line(f"Agreement: {told}" + (f" ({figures})" if figures else ""))
    for title, changes in (("Classes", difference.classes), ("Sizes", difference.sizes)):
        # A loss that would be shown as zero is none.
        lost = [_loss(change) for change in changes if (change.loss or 0) >= 5e-5]
        if lost:
            yield Line(f"{title} that lost most: {', '.join(lost[:_LOSSES_SHOWN])}")
    if images := [image.name for image in agreement.images[:_IMAGES_SHOWN]]:
        yield Line(f"Images that differ most: {', '.join(images)}")


def note_lines(notes: Iterable[str], runs: Iterable[Run]) -> list[Line]:
    own = (f"{run.record.model.name}: {note}" for run in runs for note in run.record.notes)
    return [Line(f"Note: {note}", "note") for note in dict.fromkeys((*own, *notes))]


def next_steps(result: Result, diagnoses: Iterable[str | None]) -> list[Command]:
    return [
        Command("For the report", shlex.join(["deployval", "report", result.folder])),
        *(Command("For the cause", line) for line in dict.fromkeys(diagnoses) if line),
    ]


def _loss(change: Change) -> str:
    labels = "" if change.instances is None else f" ({change.instances} labeled)"
    return f"{short_key(change.name)} {_signed(change.delta)}{labels}"


def _signed(delta: float | None) -> str:
    if delta is None:
        return ""
    return f"{round(delta, 4) or 0.0:+.{4 if abs(delta) < 10 else 2}f}"
