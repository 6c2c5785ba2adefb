"""A diagnosis on the terminal."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager

from deployval.diagnosis.findings import Diagnosis
from deployval.parity.figures import short_key
from deployval.pipeline.progress import Advance, Progress, no_progress
from deployval.report.console import figure, progress_for, say


def print_diagnosis(diagnosis: Diagnosis) -> None:
    key = short_key(diagnosis.key)
    say(f"{diagnosis.model}: {key} {figure(diagnosis.value)} on {diagnosis.images} images")
    if not diagnosis.findings:
        say("No findings: no probe shows a fault beyond the noise.", style="bold green")
    for number, finding in enumerate(diagnosis.findings, 1):
        say(f"\n{number}. {finding.cause}", style="bold red")
        say(f"   {finding.evidence}", f"   Fix: {finding.fix}")
    say("")
    say(*(f"Note: {note}" for note in diagnosis.notes), style="yellow")
    say(f"Saved to {diagnosis.folder}")


def probe_progress(verbose: bool) -> Progress:
    """A bar for each probe; in a log, where bars are not drawn, a line."""
    return _line if verbose and not sys.stderr.isatty() else progress_for(verbose)


def _line(label: str, total: int | None) -> AbstractContextManager[Advance]:
    print(f"{label} ...", file=sys.stderr, flush=True)
    return no_progress(label, total)
