"""Join the shards of one validation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from deployval.core.errors import RunError, abridged
from deployval.core.files import read_yaml
from deployval.runs.chunks import read_chunk
from deployval.runs.folders import locked
from deployval.runs.likeness import differences
from deployval.runs.run import EVIDENCE_FILE, Run
from deployval.runs.writer import CONFIG_FILE, RunWriter


def require_all_shards(runs: Sequence[Run]) -> None:
    """Each shard of one validation, once."""
    if not runs:
        raise RunError("There are no runs to merge.")
    first = runs[0]
    for run in runs:
        run.require_complete()
        if run.record.shard is None:
            raise RunError(f"{run.folder} is a whole run, not a shard.")
        unlike = differences(first.record, run.record, model=True, images=False)
        if unlike:
            raise RunError(
                f"{run.folder} does not belong with {first.folder}: {'; '.join(unlike)}."
            )
    shards = Counter(run.record.shard for run in runs if run.record.shard)
    counts = sorted({count for _, count in shards})
    if len(counts) > 1:
        raise RunError(f"These shards come from splits into {abridged(counts)} parts.")
    for (number, count), times in shards.items():
        if times > 1:
            raise RunError(f"Shard {number}/{count} is given {times} times.")
    missing = [f"{n}/{counts[0]}" for n in range(1, counts[0] + 1) if (n, counts[0]) not in shards]
    if missing:
        raise RunError(f"Shards are missing: {abridged(missing)}.")


def merge_shards(runs: Sequence[Run], folder: Path, backend: str, exist_ok: bool) -> Run:
    if any(folder.resolve() == run.folder.resolve() for run in runs):
        raise RunError(f"{folder} holds one of the shards. Choose another save_dir.")
    first = min(runs, key=lambda run: run.record.shard or (0, 0))
    record = replace(
        first.record,
        status="incomplete",
        metrics={},
        shard=None,
        options={name: value for name, value in first.record.options.items() if name != "shard"},
        peak_memory_mb=max(run.record.peak_memory_mb or 0 for run in runs),
        notes=tuple(dict.fromkeys(note for run in runs for note in run.record.notes)),
    )
    chunks = [read_chunk(run.folder / EVIDENCE_FILE) for run in runs]
    config = {**read_yaml(first.folder / CONFIG_FILE, RunError), "shard": None}
    with locked(folder):
        writer = RunWriter.start(folder, record, config, exist_ok)
        writer.chunks = chunks
        return writer.finish(type(first.task)(record.scoring, backend))
