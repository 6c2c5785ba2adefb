"""Join the shards of one validation."""

from __future__ import annotations

import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from deployval.core.errors import RunError, abridged
from deployval.core.options import Options
from deployval.core.yaml_files import read_yaml
from deployval.runs.folders import locked
from deployval.runs.likeness import differences
from deployval.runs.predictions_file import write_predictions
from deployval.runs.run import Run
from deployval.runs.worst import gallery_paths
from deployval.runs.writer import CONFIG_FILE, RunWriter
from deployval.tasks.coco.backends import choose_backend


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


def merge_shards(runs: Sequence[Run], folder: Path, options: Options) -> Run:
    if any(folder.resolve() == run.folder.resolve() for run in runs):
        raise RunError(f"{folder} holds one of the shards. Choose another save_dir.")
    backend = choose_backend(options.eval_backend, options.faster_coco_eval)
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
    if options.save_json:
        first.task.require("write_results", "save_json")
    chunks = [run.chunk() for run in runs]
    config = {**read_yaml(first.folder / CONFIG_FILE, RunError), "shard": None}
    with locked(folder):
        writer = RunWriter.start(folder, record, config, options.exist_ok)
        writer.chunks = chunks
        merged = writer.finish(type(first.task)(record.scoring, backend))
        write_predictions(merged, options.save_json)
        if merged.task.has_gallery and record.dataset.labeled:
            _copy_gallery(runs, merged, record.options.get("plot_samples", Options().plot_samples))
    return merged


def _copy_gallery(shards: Sequence[Run], merged: Run, count: int) -> None:
    """The worst of all are among each shard's worst."""
    drawn = {image: path for run in shards for image, path in gallery_paths(run, count).items()}
    for image, path in gallery_paths(merged, count).items():
        if image in drawn and drawn[image].is_file():
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(drawn[image], path)
