"""Write a run so that it can be interrupted at any moment."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from deployval.core.errors import DatasetError, RunError, abridged
from deployval.core.yaml_files import to_yaml
from deployval.runs.chunks import Chunk, atomic_file, read_chunk, write_chunk
from deployval.runs.folders import refuse_if_taken, remove
from deployval.runs.host import library_versions, peak_memory_mb
from deployval.runs.losses import loss_metrics
from deployval.runs.record import RunRecord
from deployval.runs.run import EVIDENCE_FILE, RECORD_FILE, Run, images_fingerprint, is_run
from deployval.runs.timing import Setup, speed_metrics
from deployval.tasks.task import Scores, Task

CONFIG_FILE = "config.yaml"
_CHUNKS = "chunks"
_REPLACEMENT = ".replacement"  # where a run is made while the one that it replaces still stands
_FINAL_RECORD = "final.json"
_CHUNK_FILES = f"{_CHUNKS}/[0-9]*.npz"
# File by file, so that whatever else a user keeps in the folder outlives exist_ok.
_RUN_FILES = (
    *(RECORD_FILE, CONFIG_FILE, EVIDENCE_FILE, _CHUNK_FILES, "analytics.json", "report.html"),
    *("predictions.json", "predictions_bbox.json", "predictions_masks.json"),
    "ground_truth_yolo_pose.json",
    *("plots/confusion_matrix*.png", "plots/*metrics.png", "plots/per_class_*.png"),
    *(f"plots/{curve}_curve*.png" for curve in ("pr", "f1", "p", "r")),
    *("plots/samples/val_sample_*.jpg", "plots/worst/[0-9]*_*.jpg"),
    *("visualize/correct/[0-9]*_*.jpg", "visualize/errors/[0-9]*_*.jpg"),
    _REPLACEMENT,
)


class RunWriter:
    """The caller holds the folder's lock. An earlier run stays until the new one is complete."""

    def __init__(self, folder: Path, record: RunRecord, chunks: list[Chunk]) -> None:
        """`folder` is where the work is kept until it is complete."""
        self._folder, self.record, self.chunks = folder, record, chunks

    @staticmethod
    def start(
        folder: Path, record: RunRecord, config: Mapping[str, Any], exist_ok: bool
    ) -> RunWriter:
        if require_room(folder, exist_ok):
            remove([folder / _REPLACEMENT], folder)
            folder /= _REPLACEMENT
            folder.mkdir()
        write_record(folder, record)
        write_config(folder, config)
        return RunWriter(folder, record, [])

    @staticmethod
    def resume(run: Run) -> RunWriter:
        paths = sorted(run.folder.glob(_CHUNK_FILES))
        return RunWriter(run.folder, run.record, [read_chunk(path) for path in paths])

    def add(self, chunk: Chunk) -> None:
        """Keep a part of the work, so that a resumed run need not redo it."""
        folder = self._folder / _CHUNKS
        folder.mkdir(exist_ok=True)
        done = [image.index for image in chunk.evidence.images]
        first = min([*done, *(entry.index or 0 for entry in chunk.skipped)])
        write_chunk(folder / f"{first:08d}.npz", chunk)
        self.chunks.append(chunk)

    def finish(self, task: Task) -> Run:
        whole = Chunk.join(self.chunks)
        self.chunks.clear()
        skipped = tuple(dict.fromkeys((*self.record.skipped, *whole.skipped)))
        # `classes` or skip_bad may leave a shard with nothing, and the whole run with enough.
        if not (len(whole.evidence) or self.record.shard):
            problems = abridged((entry.problem for entry in skipped), 3)
            raise DatasetError(f"No image is left to score. {problems}")
        write_chunk(self._folder / EVIDENCE_FILE, whole)
        is_scored = self.record.dataset.labeled and len(whole.evidence)
        scores = task.reduce(whole.evidence) if is_scored else Scores({})
        metrics = {**scores.metrics, **loss_metrics(whole.evidence), **speed_metrics(whole.timings)}
        setups: list[Setup | None] = [timing.setup for timing in whole.timings]
        setups = setups or [self.record.setup]
        record = replace(
            self.record,
            status="complete",
            metrics={key: float(value) for key, value in metrics.items()},
            per_class=scores.per_class,
            eval_backend=scores.backend,
            fingerprints=replace(
                self.record.fingerprints, images=images_fingerprint(whole.evidence)
            ),
            skipped=skipped,
            setup=setups[0] if len(setups) == 1 else None,
            timings=whole.timings,
            peak_memory_mb=self.record.peak_memory_mb or round(peak_memory_mb(), 1),
            versions={**library_versions(), **self.record.versions},
        )
        if self._folder.name == _REPLACEMENT:
            return _move_up(self._folder, record)
        write_record(self._folder, record)
        remove(self._folder.glob(_CHUNK_FILES), self._folder)
        return Run(self._folder, record)


def _move_up(replacement: Path, record: RunRecord) -> Run:
    """All is written before anything is removed. Up to the end, `replacement` can be resumed."""
    folder = replacement.parent
    write_record(replacement, record, _FINAL_RECORD)
    moves = {CONFIG_FILE: CONFIG_FILE, EVIDENCE_FILE: EVIDENCE_FILE, _FINAL_RECORD: RECORD_FILE}
    others = [pattern for pattern in _RUN_FILES if pattern not in (*moves.values(), _REPLACEMENT)]
    remove([path for pattern in others for path in folder.glob(pattern)], folder)
    for source, target in moves.items():
        (replacement / source).replace(folder / target)
    remove([replacement / RECORD_FILE, replacement], folder)
    return Run(folder, record)


def newest_run(folder: Path) -> Run | None:
    """The run in the folder, or the unfinished one that is to replace it."""
    return next(map(Run.open, filter(is_run, (folder / _REPLACEMENT, folder))), None)


def require_room(folder: Path, exist_ok: bool) -> list[Path]:
    """Fail before long work whose run could not be stored. Returns the files to be replaced."""
    if is_run(folder) and not (folder / EVIDENCE_FILE).exists():
        Run.open(folder)  # other tools write a run.json too, and theirs is not ours to replace
    if not exist_ok and is_run(folder) and Run.open(folder).record.status == "incomplete":
        raise RunError(
            f"{folder} holds a run that stopped early. Pass resume to continue it, "
            "or exist_ok to start again."
        )
    return refuse_if_taken(folder, _RUN_FILES, exist_ok)


def write_config(folder: Path, config: Mapping[str, Any]) -> None:
    with atomic_file(folder / CONFIG_FILE) as file:
        file.write(to_yaml(dict(config)).encode())


def write_record(folder: Path, record: RunRecord, name: str = RECORD_FILE) -> None:
    with atomic_file(folder / name) as file:
        file.write(msgspec.json.format(msgspec.json.encode(record)) + b"\n")
