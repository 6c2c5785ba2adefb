"""bench.json: what was timed, on what, and every doubt about it."""

from __future__ import annotations

from os import PathLike
from typing import Any, Literal

import msgspec
from msgspec import Struct

from deployval.core.errors import RunError
from deployval.runs.host import Host
from deployval.runs.stored_files import holds, read_versioned, stored_file

BENCH_FILE = "bench.json"
FORMAT_VERSION = 1

TIMED = {
    "engine": "the engine alone, on made-up input: from arrays in host memory to outputs there",
    "pipeline": "preprocessing, the engine and postprocessing, on real images already decoded",
}


class Range(Struct, frozen=True):
    """A sensor's readings during the timed calls."""

    first: float
    last: float
    least: float
    most: float


class Row(Struct, frozen=True, kw_only=True):
    """One model, engine, batch and thread count. A failed row holds what was asked for."""

    model: str
    engine: str | None = None
    device: str | None = None
    precision: str | None = None
    batch: int | None = None
    threads: int | None = None
    metrics: dict[str, float] = {}  # -1 is undefined
    error: str | None = None
    warnings: tuple[str, ...] = ()  # why its times are not to be trusted
    notes: tuple[str, ...] = ()
    timed: Literal["engine", "pipeline"] | None = None  # a key of TIMED
    engine_version: str | None = None
    provider: str | None = None
    gpu: str | None = None
    cpu_node_share: float | None = None
    input_shapes: dict[str, tuple[int, ...]] = {}
    main_key: str | None = None  # the accuracy key in `metrics` that ranks models
    run: str | None = None  # the folder of the validation that gave it, below that of bench.json
    sensors: dict[str, Range] = {}  # the name ends in the unit; empty if the machine offers none
    power_mode: str | None = None
    samples_ms: tuple[float, ...] = ()  # one a call, in order
    sample_stride: int = 1  # of a long soak only every nth is stored; the metrics are of all


class BenchResult(Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    created: str  # ISO 8601, UTC
    command: str | None = None  # repeats it; None if a model or a recipe was a live object
    data: str | None = None
    save_dir: str | None = None  # where it was written
    host: Host
    rows: tuple[Row, ...] = ()

    def hardware(self, row: Row) -> str:
        processor = f"{self.host.board or self.host.cpu}, {self.host.cores} cores"
        return f"{row.gpu} ({processor})" if row.gpu else processor

    @property
    def document(self) -> dict[str, Any]:
        """What --json prints: plain values, without the single samples."""
        document = msgspec.json.decode(msgspec.json.encode(self))
        for row in document["rows"]:
            del row["samples_ms"], row["sample_stride"]
        return document


def is_bench(source: Any) -> bool:
    return holds(source, BENCH_FILE)


def read_bench(source: str | PathLike[str]) -> BenchResult:
    """From its folder or its bench.json."""
    if not is_bench(source):
        raise RunError(f"{source} is not a benchmark: there is no {BENCH_FILE} in it.")
    return read_versioned(stored_file(source, BENCH_FILE), BenchResult, FORMAT_VERSION)
