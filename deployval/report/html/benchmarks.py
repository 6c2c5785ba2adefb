"""The report on benchmarks, of one machine or several."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from deployval.benchmark.result import TIMED, BenchResult, Row, read_bench
from deployval.parity.figures import is_defined, short_key
from deployval.report.html.blocks import (
    Cards,
    Cell,
    Facts,
    Part,
    Section,
    Table,
    Text,
    Verdict,
    counted,
    milliseconds,
    moment,
    number,
)
from deployval.report.html.charts import Plot, axis_around, plot, unit_axis
from deployval.report.html.run_sections import run_facts, stage_bar, stage_bars
from deployval.runs.run import Run, is_run

_MEDIAN = "latency/p50_ms"
_COLUMNS = {
    _MEDIAN: "p50, ms",
    "latency/p95_ms": "p95, ms",
    "latency/p99_ms": "p99, ms",
    "throughput/images_per_s": "Images/s",
    "memory/peak_host_mb": "Memory, MB",
    "memory/peak_gpu_mb": "GPU, MB",
}
_SERIES = 8  # as many as there are colors


@dataclass(frozen=True)
class _Entry:
    row: Row
    hardware: str
    data: str | None
    label: str

    @property
    def median(self) -> float:
        return self.row.metrics[_MEDIAN]


def benchmark_part(folders: Sequence[Path]) -> Part:
    results = [read_bench(folder) for folder in folders]
    entries = _entries(results)
    timed = [e for e in entries if not e.row.error and is_defined(e.row.metrics.get(_MEDIAN, -1))]
    kinds = dict.fromkeys(entry.row.timed for entry in timed if entry.row.timed)
    lead = " ".join(f"“{kind}” times {TIMED[kind]}." for kind in kinds)
    doubts = [
        Text(f"{entry.label}: {text}", "warning")
        for entry in entries
        for text in filter(None, (entry.row.error, *entry.row.warnings))
    ]
    plots = [*_accuracy_plots(timed), *_distributions(timed)]
    staged = [stage_bar(e.label, e.row.metrics) for e in timed if e.row.timed == "pipeline"]
    facts = [f for pair in zip(folders, results, strict=True) for f in _facts(*pair)]
    sections = [
        Section(
            "Timings",
            f"A latency is of one call, so of a whole batch. {lead}",
            [_table(entries), *doubts],
        ),
        Section("Latency", "", [Cards(plots)]) if plots else None,
        Section("Stages", "", [stage_bars(staged)]) if staged else None,
        Section("How to repeat it", "", [Cards(facts)]),
    ]
    machines = counted(len({entry.hardware for entry in entries}), "machine")
    title = f"Benchmark of {counted(len({e.row.model for e in entries}), 'model')} on {machines}"
    return Part(title, [_verdict(entries, timed)], sections)


def _entries(results: Sequence[BenchResult]) -> list[_Entry]:
    """Each is labeled with its model and with whatever else tells the rows apart."""
    pairs = [(result, row) for result in results for row in result.rows]
    traits = [
        (
            *(row.engine, row.device, row.precision, f"batch {row.batch}" if row.batch else None),
            *(counted(row.threads, "thread") if row.threads else None, result.hardware(row)),
        )
        for result, row in pairs
    ]
    telling = [len(set(filter(None, column))) > 1 for column in zip(*traits, strict=True)]
    entries: list[_Entry] = []
    for (result, row), own in zip(pairs, traits, strict=True):
        words = [word for word, tells in zip(own, telling, strict=True) if word and tells]
        label = ", ".join([row.model, *words])
        if any(entry.label == label for entry in entries):
            label = f"{label} (row {len(entries) + 1})"
        entries.append(_Entry(row, result.hardware(row), result.data, label))
    return entries


def _verdict(entries: Sequence[_Entry], timed: Sequence[_Entry]) -> Verdict:
    if not timed:
        return Verdict("Failed", "Nothing could be timed.", "bad")
    # The engine alone would always beat a whole pipeline.
    rivals = [entry for entry in timed if entry.row.timed == "pipeline"] or timed
    best = min(rivals, key=lambda entry: entry.median)
    row, claim = best.row, "has the lowest latency:" if len(rivals) > 1 else "takes"
    sentence = (
        f"{row.model} {claim} {best.median:.2f} ms at the median, with {row.engine} on "
        f"{row.device}, {row.precision}, batch {row.batch}, on {best.hardware}."
    )
    doubts = {
        "failed": len(entries) - len(timed),
        "with a warning on the times": sum(bool(entry.row.warnings) for entry in timed),
        "of the engine alone, not ranked": len(timed) - len(rivals),
    }
    detail = " ".join(f"{counted(count, 'row')} {what}." for what, count in doubts.items() if count)
    return Verdict("Result", sentence, "open" if detail else "", detail)


def _table(entries: Sequence[_Entry]) -> Table:
    accuracy = {e.row.main_key: short_key(e.row.main_key) for e in entries if e.row.main_key}
    columns = {
        key: name
        for key, name in (_COLUMNS | accuracy).items()
        if any(is_defined(entry.row.metrics.get(key, -1)) for entry in entries)
    }
    mixed, rows = len({entry.row.timed for entry in entries}) > 1, []
    for entry in entries:
        row = entry.row
        tone = "bad" if row.error else "open" if row.warnings else ""
        engine = (row.engine, row.device, row.threads and counted(row.threads, "thread"))
        texts = [entry.hardware, ", ".join(str(word) for word in engine if word), row.precision]
        texts += ["failed" if row.error else row.timed] * mixed
        figures = [
            (milliseconds if k.endswith("_ms") else number)(row.metrics.get(k)) for k in columns
        ]
        rows.append([Cell(row.model, tone=tone), *map(number, (*texts, row.batch)), *figures])
    titles = ("Model", "Hardware", "Engine", "Precision", *["Timed"] * mixed)
    return Table((*titles, "Batch", *columns.values()), rows, len(titles))


def _accuracy_plots(timed: Sequence[_Entry]) -> list[Plot]:
    """One for each key and dataset, since scores on unlike data cannot share an axis."""
    groups: dict[tuple[str, str], list[_Entry]] = {}
    for entry in timed:
        if (key := entry.row.main_key) and is_defined(entry.row.metrics.get(key, -1)):
            groups.setdefault((key, entry.data or ""), []).append(entry)
    plots = []
    for (key, data), group in groups.items():
        x = axis_around("Median latency, ms", [0, *(e.median for e in group)])
        y = axis_around(short_key(key), [entry.row.metrics[key] for entry in group])
        title = "Accuracy against latency" + (f", on {data}" if len(groups) > 1 else "")
        for some in _in_eights(group):
            series = {entry.label: ([entry.median], [entry.row.metrics[key]]) for entry in some}
            plots.append(plot(title, x, y, series, dots=True))
    return plots


def _distributions(timed: Sequence[_Entry]) -> list[Plot]:
    shares, plots = np.linspace(0, 1, 201), []
    for some in _in_eights([entry for entry in timed if entry.row.samples_ms]):
        series = {e.label: (np.quantile(e.row.samples_ms, shares), shares) for e in some}
        ends = [float(times[end]) for times, _ in series.values() for end in (0, -1)]
        x = axis_around("Latency, ms", ends, may_log=True)
        plots.append(plot("Latency distribution", x, unit_axis("Share of calls as fast"), series))
    return plots


def _in_eights(entries: Sequence[_Entry]) -> list[Sequence[_Entry]]:
    return [entries[start : start + _SERIES] for start in range(0, len(entries), _SERIES)]


def _facts(folder: Path, result: BenchResult) -> list[Facts]:
    host, rows = result.host, result.rows
    lines: dict[str, Sequence[str | None]] = {
        "System": [f"{host.os}, {host.machine}, {host.memory_gb:g} GB"],
        "CPU flags": [" ".join(host.cpu_flags)],
        "GPU": [row.gpu for row in rows],
        "Power mode": [row.power_mode for row in rows],
        "Engines": [f"{row.engine} {row.engine_version}" for row in rows if row.engine_version],
        "Data": [result.data],
        "Inputs": [f"{r.model}: {k} {list(v)}" for r in rows for k, v in r.input_shapes.items()],
        "Notes": [f"{row.model}: {note}" for row in rows for note in row.notes],
        "Started": [moment(result.created)],
    }
    facts = {k: "\n".join(dict.fromkeys(filter(None, v))) for k, v in lines.items() if any(v)}
    runs = {row.model: row.run for row in reversed(rows) if row.run and is_run(folder / row.run)}
    return [
        Facts(result.hardware(Row(model="")), facts, result.command),
        *(run_facts(model, Run.open(folder / run).record) for model, run in reversed(runs.items())),
    ]
