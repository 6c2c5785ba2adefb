"""The report on one validation."""

from __future__ import annotations

from pathlib import Path

from deployval.core.errors import abridged
from deployval.parity.figures import is_defined, short_key
from deployval.report.analytics.views import View, main_view
from deployval.report.console import figure
from deployval.report.html import run_sections
from deployval.report.html.blocks import (
    Cards,
    Cell,
    Part,
    Section,
    Table,
    Verdict,
    counted,
    number,
)
from deployval.report.html.galleries import PICTURES, Gallery, picture, stored_sheets
from deployval.report.run_summary import shown_keys
from deployval.runs.run import Run

_TILES = 4


def validation_part(run: Run, caveat: str | None = None) -> Part:
    record, view = run.record, main_view(run)
    name = record.model.name
    views = {name: view} if view else {}
    keys = shown_keys(run)
    headline = [key for key in run.task.headline or keys if key in record.metrics][:_TILES]
    sections = [
        _metrics_section(run, keys),
        _classes_section(run),
        run_sections.curves_section(views),
        run_sections.errors_section(views),
        run_sections.mix_ups_section(view),
        worst_section(run, view, "Worst images"),
        run_sections.speed_section({name: record}),
        run_sections.setup_section({name: record}),
    ]
    tiles = {short_key(key): figure(record.metrics[key]) for key in headline}
    return Part(f"Validation of {name}", [_verdict(run, caveat)], sections, tiles)


def _verdict(run: Run, caveat: str | None) -> Verdict:
    record, key = run.record, run.task.main_key
    source = "/".join(Path(record.dataset.source).parts[-2:])
    images = f"{counted(len(run.evidence), 'image')} of {source}"
    details = ["This is only shard {} of {}.".format(*record.shard)] if record.shard else []
    details += [caveat] if caveat else []
    if record.skipped:
        problems = abridged((entry.problem for entry in record.skipped), 3)
        details.append(f"{counted(len(record.skipped), 'bad file')} left out: {problems}")
    if key in record.metrics and is_defined(record.metrics[key]):
        outcome = f"scores {short_key(key)} {figure(record.metrics[key])} on {images}"
    else:
        outcome = f"has no score on {images}, which hold no labels"
    sentence = f"{record.model.name} {outcome}."
    return Verdict("Result", sentence, "open" if details else "", " ".join(details))


def _metrics_section(run: Run, keys: list[str]) -> Section | None:
    rows = [
        [Cell(short_key(key)), number(run.record.metrics[key], bar=_is_share(run, key))]
        for key in keys
    ]
    length = max(-(-len(rows) // 3), 5)
    tables = [Table(("Metric", "Value"), rows[n : n + length]) for n in range(0, len(rows), length)]
    return Section("Metrics", "", [Cards(tables)]) if rows else None


def _is_share(run: Run, key: str) -> bool:
    info = run.task.key_info(key)
    return (info.scale, info.better) == ("share", "higher") and "loss" not in key


def _classes_section(run: Run) -> Section | None:
    scores = sorted(run.record.per_class, key=lambda score: next(iter(score.values.values())))
    if not scores:
        return None
    rows = [
        [
            *(Cell(score.name), number(score.instances)),
            *(number(value, bar=not place) for place, value in enumerate(score.values.values())),
        ]
        for score in scores
    ]
    table = Table(("Class", "Labels", *scores[0].values), rows)
    return Section("Classes", "Weakest first. Click a heading to sort.", [table])


def worst_section(run: Run, view: View | None, title: str) -> Section | None:
    if view is None:
        sheets = list(stored_sheets(run))
        return Section(title, "", [Gallery(sheets, wide=True)]) if sheets else None
    errors, names = view.image_errors, run.record.scoring.names
    places = view.worst_places()[:PICTURES]
    drawn = (
        picture([run], at, counted(errors[at], "error"), {"": view.marks(at, names)})
        for at in places
    )
    if pictures := list(filter(None, drawn)):
        lead = f"Truth is green and predictions are red, at {view.cut_rule}."
        thin = " Thin lines are matches." if view.no_class == "background" else ""
        return Section(title, lead + thin, [Gallery(pictures, wide=False)])
    rows = [[Cell(run.evidence.images[at].name), number(int(errors[at]))] for at in places]
    lead = "The images are not on this machine."
    return Section(title, lead, [Table(("Image", "Errors"), rows)]) if rows else None
