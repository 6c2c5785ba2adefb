"""compare: do these exports match their reference?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from deployval.api.lineup import SUMMARY_FILE, Lineup
from deployval.core.errors import OptionError
from deployval.core.option_parsing import checked_values
from deployval.parity.checks import parse_criteria
from deployval.parity.commands import command_line
from deployval.parity.comparing import judge_candidate
from deployval.parity.difference import Pair, require_reference
from deployval.parity.results import Comparison, link_to
from deployval.report.comparison import comparison_page
from deployval.report.markdown import publish
from deployval.report.page import Page, print_page
from deployval.report.refusals import refusals_reported
from deployval.report.text_files import File
from deployval.runs.run import Run


def compare(
    reference: Any,
    *candidates: Any,
    data: Any = None,
    keep: float | None = None,
    keep_recall: float | None = None,
    min_agreement: float | None = None,
    resamples: int | None = None,
    markdown: File | None = None,
    **options: Any,
) -> Comparison:
    """Judge candidates against a reference. Each is a model or a stored run.

    A candidate passes if it keeps `keep` (0.99) of the reference's main metric and `keep_recall`
    (0.95) of its recall; without labels, if `min_agreement` (0.95) of the predictions agree.
    """
    if len(candidates) == 1 and isinstance(candidates[0], (list, tuple)):
        candidates = tuple(candidates[0])
    limits = dict(
        keep=keep, keep_recall=keep_recall, min_agreement=min_agreement, resamples=resamples
    )
    with refusals_reported("The models could not be compared", markdown):
        given = checked_values({"data": data, **options})
        result, page = _judge(reference, candidates, limits, given)
    if given.get("verbose", True):
        print_page(page)
    publish(page, Path(result.folder, SUMMARY_FILE), markdown)
    return result


def _judge(
    reference: Any, candidates: Sequence[Any], limits: Mapping[str, Any], given: Mapping[str, Any]
) -> tuple[Comparison, Page]:
    if reference is None or not candidates:
        raise OptionError("compare needs a reference and at least one candidate.")
    criteria = parse_criteria(**limits)
    lineup = Lineup(reference, candidates, given)
    with lineup.own_folder("compare", Comparison.FILE, ("reference", "candidate-[0-9]*")) as folder:
        first = lineup.run(0, folder / "reference")
        require_reference(first)
        criteria.require_usable(first)
        runs = [lineup.run(n, folder / f"candidate-{n}") for n in range(1, len(candidates) + 1)]
        links = [link_to(run, folder, label) for run, label in labeled_runs([first, *runs])]
        result = Comparison(
            folder=str(folder),
            command=command_line("compare", [reference, *candidates], {**given, **limits}),
            task=first.record.scoring.task,
            images=len(first.evidence),
            reference=links[0],
            candidates=tuple(
                judge_candidate(Pair(first, run), link, criteria, lineup.options.seed, lineup.notes)
                for run, link in zip(runs, links[1:], strict=True)
            ),
        )
        result.write()
    return result, comparison_page(result, first, runs)


def labeled_runs(runs: Sequence[Run]) -> list[tuple[Run, str]]:
    """Models of one name are told apart by path, by how they ran, or else by their place."""

    def label(place: int, run: Run, detail: int) -> str:
        model, setup = run.record.model, run.record.setup
        ran = f"{setup.engine} {setup.precision} {setup.device}" if setup else "results"
        role = f"candidate {place}" if place else "reference"
        near = "/".join(Path(model.source or model.name).parts[-2:])
        return (model.name, near, f"{model.name} ({ran})", f"{model.name} ({role})")[detail]

    names = Counter(run.record.model.name for run in runs)
    for detail in (1, 2, 3):
        labels = [
            label(place, run, detail if names[run.record.model.name] > 1 else 0)
            for place, run in enumerate(runs)
        ]
        if len(set(labels)) == len(labels):
            break
    return list(zip(runs, labels, strict=True))
