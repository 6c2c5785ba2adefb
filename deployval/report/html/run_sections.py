"""Sections on one run, or on several laid over each other."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from deployval.core.arrays import Array
from deployval.core.options import OUTPUT_FOLDER_OPTIONS
from deployval.core.yaml_files import to_yaml
from deployval.parity.commands import command_line
from deployval.report.analytics.curves import RECALLS
from deployval.report.analytics.marks import name_of
from deployval.report.analytics.matches import ERROR_KINDS
from deployval.report.analytics.views import ObjectView, View
from deployval.report.html.blocks import (
    Cards,
    Cell,
    Facts,
    Section,
    Table,
    Text,
    change,
    milliseconds,
    moment,
    number,
)
from deployval.report.html.charts import Bar, Bars, axis_around, plot, unit_axis
from deployval.runs.record import RunRecord

STAGES = ("preprocess", "inference", "postprocess")
_MEANINGS = {
    "class": "right place, wrong class",
    "location": "right class, too far off",
    "duplicate": "object already found",
    "background": "nothing there",
    "missed": "object not seen",
}
_NOT_REPEATED = {*OUTPUT_FOLDER_OPTIONS, "resume"}
_MIX_UPS = 10


def curves_section(views: Mapping[str, View]) -> Section | None:
    objects = {k: v for k, v in _of_objects(views).items() if v.ranking.truths.any()}
    if not objects:
        return None
    precision = {k: (RECALLS, v.ranking.precision_by_recall().mean(0)) for k, v in objects.items()}
    pooled = {name: view.ranking.pooled().curves(201) for name, view in objects.items()}
    f1 = {name: (curves.confidence, curves.f1[0]) for name, curves in pooled.items()}
    first = next(iter(objects.values()))
    plots = [
        plot(
            f"Precision at {first.rule}",
            unit_axis("Recall"),
            unit_axis("Mean of classes"),
            precision,
        ),
        plot(f"F1 at {first.rule}", unit_axis("Confidence"), unit_axis("All classes pooled"), f1),
    ]
    # Quantization often costs only exactness, which the curves at one threshold cannot show.
    if len(thresholds := first.task.thresholds) > 1:
        ap = {name: (thresholds, view.ap_by_threshold()) for name, view in objects.items()}
        x = axis_around(f"Least {first.overlap_name} of a match", thresholds.tolist(), margin=0)
        plots.append(plot("AP as matching gets stricter", x, unit_axis("Mean of classes"), ap))
    return Section("Curves", "", [Cards(plots)])


def errors_section(views: Mapping[str, View]) -> Section | None:
    """The first view is the reference of the others."""
    objects = _of_objects(views)
    if not objects:
        return None
    counts = {name: view.errors_by_kind() for name, view in objects.items()}
    (_, first), *others = counts.items()
    longest, rows = max(np.max(list(counts.values())), 1), []
    for place, kind in enumerate(ERROR_KINDS):
        row = [Cell(f"{kind} ({_MEANINGS[kind]})")]
        for values in counts.values():
            count, growth = int(values[place]), int(values[place] - first[place])
            row.append(Cell(f"{count:,}", count, bar=count / longest))
            row += [] if values is first else [change(growth, growth)]
        rows.append(row)
    columns = [column for name in counts for column in (name, "Change")]
    del columns[1]
    growths = [Text(_growth(name, values - first)) for name, values in others]
    lead = f"Counted at {next(iter(objects.values())).cut_rule}."
    return Section("Kinds of error", lead, [*growths, Table(["Kind", *columns], rows)])


def _growth(name: str, growth: Array) -> str:
    if growth.max() <= 0:
        return f"No kind of error grew in {name}."
    return f"In {name}, “{ERROR_KINDS[growth.argmax()]}” grew most, by {growth.max():,}."


def mix_ups_section(view: View | None) -> Section | None:
    if view is None:
        return None
    pairs, names = view.confusions(), view.task.scoring.names
    wrong = pairs[(pairs[:, 0] != pairs[:, 1]) & (pairs.min(axis=1) >= 0)]
    cells, counts = np.unique(wrong, axis=0, return_counts=True)
    rows = [
        [*(Cell(name_of(index, names)) for index in cells[at][::-1]), number(int(counts[at]))]
        for at in np.argsort(-counts, kind="stable")[:_MIX_UPS]
    ]
    table = Table(("True", "Predicted", "Times"), rows, 2)
    return Section("Commonest mix-ups", f"At {view.cut_rule}.", [table]) if rows else None


def speed_section(records: Mapping[str, RunRecord]) -> Section | None:
    timings = [(name, timing) for name, record in records.items() for timing in record.timings]
    rows, bars = [], []
    for name, timing in timings:
        setup, times = timing.setup, timing.per_image_ms()
        ran = (name, setup.hardware, f"{setup.engine} on {setup.device}", setup.precision)
        costs = map(milliseconds, (timing.call_ms, times["speed/total_ms"]))
        rows.append([*map(Cell, ran), number(setup.batch), number(setup.streams), *costs])
        bars.append(stage_bar(name, times))
    columns = ("Model", "Hardware", "Engine", "Precision", "Batch", "Streams")
    lead = (
        "What the validation cost, with streams side by side. "
        "This is not a latency: deployval bench measures that."
    )
    table = Table((*columns, "One call, ms", "An image, ms"), rows, 4)
    return Section("Speed", lead, [table, stage_bars(bars)]) if rows else None


def stage_bar(label: str, metrics: Mapping[str, float]) -> Bar:
    times = [max(metrics.get(f"speed/{stage}_ms", 0), 0) for stage in STAGES]
    return Bar(label, dict(enumerate(times)), f"{sum(times):.2f} ms")


def stage_bars(bars: list[Bar]) -> Bars:
    return Bars("Time by stage, for one image", STAGES, bars)


def setup_section(records: Mapping[str, RunRecord], command: str | None = None) -> Section:
    cards = Cards([run_facts(name, record) for name, record in records.items()])
    return Section(
        "How to repeat it", "", [*([Text(command, "command")] if command else []), cards]
    )


def run_facts(title: str, record: RunRecord) -> Facts:
    model, data, scoring = record.model, record.dataset, record.scoring
    setups = [timing.setup for timing in record.timings]
    size = f"{model.bytes / 1e6:.3g} MB" if model.bytes else None
    facts = {
        "Model": _listed(model.source or model.name, size, model.sha256 and model.sha256[:12]),
        "Data": _listed(data.source, data.split, f"{data.images:,} images"),
        "Hardware": "\n".join(_listed(s.hardware, s.host.os) for s in setups),
        "Engine": "\n".join(
            _listed(f"{s.engine} {s.engine_version} on {s.device}", s.provider) for s in setups
        ),
        "Precision": _listed(*(s.precision for s in setups)),
        "Batch": _listed(*(str(s.batch) for s in setups)),
        "Recipe": f"{model.recipe['name']}, because {model.recipe_reason}" if model.recipe else "",
        "Scoring": _listed(
            f"{scoring.task}, conf {scoring.conf:g}, iou {scoring.iou:g}",
            f"max_det {scoring.max_det}",
            *(f"{name} {value}" for name, value in scoring.options.items()),
            record.eval_backend,
        ),
        "Versions": _listed(*(f"{name} {version}" for name, version in record.versions.items())),
        "Started": moment(record.created),
        "Notes": "\n".join(record.notes),
    }
    recipe = model.recipe and to_yaml(model.recipe, compact=True)
    shown = {name: value for name, value in facts.items() if value}
    return Facts(title, shown, _command(record), recipe or None)


def _command(record: RunRecord) -> str | None:
    options: dict[str, Any] = {k: v for k, v in record.options.items() if k not in _NOT_REPEATED}
    if options.get("val_loader") or options.get("loss_fn"):
        return None  # live objects
    if record.model.recipe:
        return command_line("val", [record.model.source], options)
    return command_line("score", [record.model.source], {"task": record.scoring.task, **options})


def _listed(*items: str | None) -> str:
    return ", ".join(dict.fromkeys(filter(None, items)))


def _of_objects(views: Mapping[str, View]) -> dict[str, ObjectView]:
    return {name: view for name, view in views.items() if isinstance(view, ObjectView)}
