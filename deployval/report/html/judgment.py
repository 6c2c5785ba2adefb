"""The report on a comparison or a gate."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from deployval.core.errors import RunError
from deployval.parity.figures import AGREEMENT, is_cost, percent, short_key
from deployval.parity.results import (
    Certainty,
    Change,
    Check,
    Comparison,
    Difference,
    GateResult,
    Result,
    RunLink,
)
from deployval.report.analytics.views import main_view
from deployval.report.console import figure
from deployval.report.html import run_sections
from deployval.report.html.blocks import (
    Cell,
    Part,
    Section,
    Table,
    Text,
    Verdict,
    change,
    counted,
    number,
)
from deployval.report.html.charts import Range, intervals
from deployval.report.html.disagreement import disagreement_section
from deployval.report.html.validation import validation_part, worst_section
from deployval.runs.run import Run

_BOUNDS = {"min": "at least", "max": "at most", "is": "exactly"}


def comparison_part(comparison: Comparison) -> Part:
    reference, candidates = comparison.reference.model, {c.model: c for c in comparison.candidates}
    links = [comparison.reference, *(candidate.run for candidate in candidates.values())]
    runs, missing = _open_runs(comparison, links)
    notes = [*missing, *dict.fromkeys(note for c in candidates.values() for note in c.notes)]
    sections = [
        _interval_section({k: (c, c.certainty, c.passed) for k, c in candidates.items()}),
        _checks_section({k: c.checks for k, c in candidates.items()}),
        _advice_section(notes, [candidate.diagnose for candidate in candidates.values()]),
        *_difference_sections(reference, candidates, runs, comparison.command),
    ]
    verdicts = [_verdict(c.passed, c.sentence, c.certainty) for c in candidates.values()]
    title = f"{', '.join(candidates)} against {reference}, on {counted(comparison.images, 'image')}"
    tiles = _tiles(comparison.candidates[0]) if len(candidates) == 1 else {}
    return Part(title, verdicts, sections, tiles)


def gate_part(gate: GateResult) -> Part:
    name, baseline = gate.run.model, gate.baseline
    if baseline and baseline.model == name:  # as when each build has the same file name
        baseline = replace(baseline, model=f"{name} (baseline)")
    runs, missing = _open_runs(gate, [baseline, gate.run] if baseline else [gate.run])
    sections = [
        _checks_section({name: gate.checks}),
        _advice_section([*missing, *gate.notes], [gate.diagnose]),
    ]
    tiles: dict[str, str] = {}
    if baseline and gate.difference:
        # The gate's interval is of its tightest rule on the main key.
        passed = all(check.passed for check in gate.checks if check.key == gate.difference.key)
        if gate.certainty and not _is_of_a_value(gate.certainty, gate.checks):
            sections.append(_interval_section({name: (gate.difference, gate.certainty, passed)}))
        differences, tiles = {name: gate.difference}, _tiles(gate.difference)
        sections += _difference_sections(baseline.model, differences, runs, gate.command)
    else:
        alone = validation_part(runs[name]) if runs else Part("", [], [None])
        records, tiles = {name: run.record for name, run in runs.items()}, alone.tiles
        sections += [*alone.sections[:-1], run_sections.setup_section(records, gate.command)]
    title = f"Gate for {name}, on {counted(gate.images, 'image')}"
    return Part(title, [_verdict(gate.passed, gate.sentence, gate.certainty)], sections, tiles)


def _is_of_a_value(certainty: Certainty, checks: Sequence[Check]) -> bool:
    """Such an interval is not one of the difference, and has no place on its axis."""
    return any(
        check.reference is None and check.key != AGREEMENT and check.limit == certainty.limit
        for check in checks
    )


def _open_runs(result: Result, links: Sequence[RunLink]) -> tuple[dict[str, Run], list[str]]:
    """The runs that can still be read, and a note on each of the others."""
    runs, missing = {}, []
    for link in links:
        try:
            run = result.open_run(link)
            len(run.evidence)
            runs[link.model] = run
        except RunError as error:
            missing.append(f"The curves, images and setup of {link.model} are left out: {error}")
    return runs, missing


def _verdict(passed: bool, sentence: str, certainty: Certainty | None) -> Verdict:
    unsure = certainty is not None and not certainty.conclusive
    badge = ("Pass" if passed else "Fail") + (", not conclusive" if unsure else "")
    detail = certainty.sentence if certainty else ""
    tone = "bad" if not passed else "open" if unsure else "good"
    return Verdict(badge, sentence.replace(detail, "").strip(), tone, detail)


def _tiles(difference: Difference) -> dict[str, str]:
    key, agreement = short_key(difference.key), difference.agreement
    tiles = {}
    if difference.key != AGREEMENT:
        tiles = {f"{key}, reference": figure(difference.reference), key: figure(difference.value)}
        tiles["Change"] = change(difference.delta, None).text
    if agreement.share >= 0:
        tiles["Agreement"] = percent(agreement.share)
    return tiles


def _interval_section(judged: Mapping[str, tuple[Difference, Certainty, bool]]) -> Section:
    ranges = []
    for name, (difference, certainty, passed) in judged.items():
        (low, high), delta, limit = certainty.interval, difference.delta, certainty.limit
        text = f"{delta:+.4f}, between {low:+.4f} and {high:+.4f}; the limit is {limit:+.4f}"
        tone = _verdict(passed, "", certainty).tone
        ranges.append(Range(name, low, delta, high, limit, text, tone))
    lead = (
        "The bar is the 95% interval from resampling the images, and the dashed line is the "
        "limit. If the bar crosses the line, other images could give the other verdict."
    )
    return Section(
        "Difference", lead, [intervals(f"Change in {short_key(difference.key)}", ranges)]
    )


def _checks_section(checks: Mapping[str, Sequence[Check]]) -> Section:
    several = len(checks) > 1
    rows = [
        [
            Cell("pass", tone="good") if check.passed else Cell("fail", tone="bad"),
            *[Cell(name)] * several,
            *(Cell(check.key), number(check.value)),
            Cell(f"{_BOUNDS[check.bound]} {number(check.limit).text}"),
            Cell(check.basis, tone="muted prose"),
        ]
        for name, own in checks.items()
        for check in sorted(own, key=lambda check: check.passed)
    ]
    columns = ("Result", *["Model"] * several, "Check", "Value", "Limit", "Basis")
    return Section("Checks", "", [Table(columns, rows, 2 + several)])


def _advice_section(notes: Sequence[str], commands: Sequence[str | None]) -> Section | None:
    blocks = [Text(note, "warning") for note in notes]
    if any(commands):
        blocks.append(Text("To look for the cause of the loss:"))
        blocks += [Text(command, "command") for command in commands if command]
    return Section("Notes", "", blocks) if blocks else None


def _difference_sections(
    reference: str,
    differences: Mapping[str, Difference],
    runs: Mapping[str, Run],
    command: str | None,
) -> list[Section | None]:
    opened = {name: main_view(run) for name, run in runs.items()}
    views = {name: view for name, view in opened.items() if view}
    records = {name: run.record for name, run in runs.items()}
    keys = {k: [c for c in d.keys if not is_cost(c.name)] for k, d in differences.items()}
    classes = {name: difference.classes for name, difference in differences.items()}
    main_key = short_key(next(iter(differences.values())).key)
    by_class = f"Each class's part of {main_key}, largest loss first. Click a heading to sort."
    sections = [
        _changes_section("Metrics", "", "Metric", reference, keys),
        _changes_section("Classes", by_class, "Class", reference, classes),
        run_sections.curves_section(views),
        run_sections.errors_section(views) if reference in views else None,
    ]
    for name, difference in differences.items():
        pair = {key: runs[key] for key in (reference, name) if key in runs}
        sections.append(disagreement_section(name, difference.agreement, pair))
        if name in runs and name not in views:
            sections.append(worst_section(runs[name], None, f"Worst images of {name}"))
    return [
        *sections,
        run_sections.speed_section(records),
        run_sections.setup_section(records, command),
    ]


def _changes_section(
    title: str, lead: str, kind: str, reference: str, changes: Mapping[str, Sequence[Change]]
) -> Section | None:
    """In the order of the first candidate's."""
    by_name = [_by_name(own) for own in changes.values()]
    labeled = kind == "Class"
    rows = []
    for key, first in by_name[0].items():
        row = [Cell(first.name if labeled else short_key(first.name))]
        row += [*[number(first.instances)] * labeled, number(first.reference, bar=labeled)]
        for own in by_name:
            one = own.get(key)
            row += [number(one.value if one else None, bar=labeled)]
            row += [change(one.delta, one.loss) if one else number(None)]
        rows.append(row)
    columns = [kind, *["Labels"] * labeled, reference]
    columns += [column for name in changes for column in (name, "Change")]
    return Section(title, lead, [Table(columns, rows)]) if rows else None


def _by_name(changes: Sequence[Change]) -> dict[tuple[str, float, int], Change]:
    # Two classes may have one name, as ImageNet's cranes do, and even one value.
    keyed: dict[tuple[str, float, int], Change] = {}
    for one in changes:
        keys = ((one.name, one.reference, repeat) for repeat in itertools.count())
        keyed[next(key for key in keys if key not in keyed)] = one
    return keyed
