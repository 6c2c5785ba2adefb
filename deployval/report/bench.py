"""A benchmark laid out for the terminal and for Markdown."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from deployval.benchmark.result import TIMED, BenchResult, Row
from deployval.parity.figures import short_key
from deployval.report.console import figure, say
from deployval.report.page import Block, Command, Line, Page, Table, print_page
from deployval.tasks.task import UNDEFINED

_LATENCY = {
    **{f"latency/p{rank}_ms": f"p{rank}" for rank in (50, 90, 95, 99)},
    "latency/mean_ms": "Mean",
    "latency/std_ms": "Std",
    "latency/samples": "Samples",
    "throughput/images_per_s": "Images/s",
}
_STAGES = {
    "speed/preprocess_ms": "Preprocess",
    "speed/inference_ms": "Inference",
    "speed/postprocess_ms": "Postprocess",
    "speed/total_ms": "Total",
}
_GPU = {"gpu/upload_ms": "Upload", "gpu/compute_ms": "Compute", "gpu/download_ms": "Download"}
_COSTS = {
    "startup/load_ms": "Load ms",
    "startup/first_inference_ms": "First call ms",
    "memory/peak_host_mb": "Host MB",
    "memory/peak_gpu_mb": "GPU MB",
}
_REMARKS: dict[str, Any] = {
    "Setup": "text",
    "Sensors": "text",
    "Note": "text",
    "Warning": "note",
    "Failed": "note",
}


def bench_page(result: BenchResult) -> Page:
    """Each table is narrow enough for a terminal. The rows' numbers join them."""
    ran = [row for row in result.rows if not row.error]
    facts = [f"Hardware: {hardware}" for hardware in dict.fromkeys(map(result.hardware, ran))]
    facts += [f"Timed: {TIMED[kind]}." for kind in dict.fromkeys(r.timed for r in ran) if kind]
    facts += [f"Data: {result.data}"] if result.data else []
    staged = any(row.timed == "pipeline" for row in ran)
    tables = {
        "Latency of one call, in ms": _figures(_LATENCY, result),
        "Stages, in ms an image": _figures(_STAGES if staged else {}, result),
        "On the GPU, in ms a call": _figures(_GPU, result),
        "Start and peak memory": _figures(_COSTS, result),
    }
    details: list[Block] = [*map(Line, facts), _setups(result)]
    for title, table in tables.items():
        details += [Line(title, "heading"), table] if table.rows else []
    commands = [Command("Repeat it", result.command)] if result.command else []
    return Page("Benchmark", [], [*details, *_remarks(result)], commands)


def print_bench(result: BenchResult) -> None:
    print_page(bench_page(result))
    say(f"Saved in {result.save_dir}")


def _remarks(result: BenchResult) -> Iterator[Line]:
    """Each is said once, after the numbers of the rows that it is about."""
    about: dict[tuple[str, str], list[str]] = {}
    for number, row in enumerate(result.rows, start=1):
        said = [("Failed", row.error)] if row.error else [("Setup", _setup(row))]
        said += [("Warning", text) for text in row.warnings]
        said += [("Note", text) for text in row.notes]
        said += [] if row.error else [("Sensors", _sensors(row))]
        for remark in said:
            about.setdefault(remark, []).append(str(number))
    for wanted, style in _REMARKS.items():
        for (kind, text), numbers in about.items():
            if kind == wanted:
                rows = f"row{'s' * (len(numbers) > 1)} {', '.join(numbers)}"
                yield Line(f"{kind}, {rows}: {text}", style)


def _setups(result: BenchResult) -> Table:
    keys = list(dict.fromkeys(row.main_key for row in result.rows if row.main_key))
    columns = ["Row", "Model", "Engine", "Precision", "Batch", "Threads", "p50 ms"]
    rows = []
    for number, row in enumerate(result.rows, start=1):
        engine = " ".join(filter(None, (row.engine, row.device)))
        setup = (row.model, engine, row.precision, row.batch, row.threads)
        median = "failed" if row.error else _cell("latency/p50_ms", row) + "?" * bool(row.warnings)
        scores = ["" if row.error else figure(row.metrics.get(key, UNDEFINED)) for key in keys]
        rows.append([str(number), *(str(part or "") for part in setup), median, *scores])
    names = [short_key(key) for key in keys]
    return Table(columns + names, rows, text_columns=4)


def _figures(names: Mapping[str, str], result: BenchResult) -> Table:
    """Without the columns and rows that have nothing to show."""

    def has(row: Row, key: str) -> bool:
        return row.metrics.get(key, UNDEFINED) != UNDEFINED

    keys = [key for key in names if any(has(row, key) for row in result.rows)]
    rows = [
        [str(number), *(_cell(key, row) for key in keys)]
        for number, row in enumerate(result.rows, start=1)
        if any(has(row, key) for key in keys)
    ]
    return Table(["Row", *(names[key] for key in keys)], rows)


def _cell(key: str, row: Row) -> str:
    value = row.metrics.get(key, UNDEFINED)
    if value == UNDEFINED:
        return "n/a"
    decimals = 0 if key == "latency/samples" else sum(value < limit for limit in (1, 100, 1000))
    return f"{value:.{decimals}f}"


def _setup(row: Row) -> str:
    shapes = (f"{name} {'x'.join(map(str, shape))}" for name, shape in row.input_shapes.items())
    share = f"{row.cpu_node_share:.0%} of the nodes on the CPU" if row.cpu_node_share else None
    parts = (f"{row.engine} {row.engine_version}", row.provider, row.gpu, share, *shapes)
    return ", ".join(filter(None, parts))


def _sensors(row: Row) -> str:
    """Each clock's range, the hottest zone and the highest draw."""

    def of_kind(kind: str) -> dict[str, tuple[float, float]]:
        named = ((key.partition("/"), seen) for key, seen in row.sensors.items())
        return {
            name.rpartition("_")[0]: (seen.least, seen.most)
            for (prefix, _, name), seen in named
            if prefix == kind
        }

    clocks = [
        f"{name} clock {low:.0f} to {high:.0f} MHz"
        for name, (low, high) in of_kind("clock").items()
    ]
    parts = clocks or ["clocks unknown"]
    for kind, unit in (("temperature", "C"), ("power", "W")):
        highest = max(((high, name) for name, (_, high) in of_kind(kind).items()), default=None)
        shown = f"up to {highest[0]:.1f} {unit} ({highest[1]})" if highest else "unknown"
        parts.append(f"{kind} {shown}")
    return ", ".join([*parts, row.power_mode or "power mode unknown"])
