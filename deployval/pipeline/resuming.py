"""Find an interrupted run, and check that it is the same work."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from deployval.core.errors import RunError
from deployval.pipeline.plan import Plan
from deployval.runs.likeness import differences
from deployval.runs.record import RunRecord
from deployval.runs.run import RECORD_FILE, Run
from deployval.runs.writer import RunWriter


def latest_interrupted(record: RunRecord) -> Path:
    """In the default place, the newest incomplete run of a model of this name."""
    parent = Path("runs", "val")
    runs = []
    for path in parent.glob(f"*/{RECORD_FILE}"):
        with suppress(RunError):
            runs.append(Run.open(path))
    runs = [
        run
        for run in runs
        if run.record.status == "incomplete" and run.record.model.name == record.model.name
    ]
    if not runs:
        raise RunError(
            f"There is no interrupted run of {record.model.name} in {parent}. "
            "Pass its folder as save_dir, or leave resume out."
        )
    # One that can be continued comes first; any other is refused later, with the cause.
    return max(runs, key=lambda r: (not _changes(r.record, record), r.record.created)).folder


def require_same_work(stored: Run, record: RunRecord, plan: Plan, writer: RunWriter) -> None:
    changes = _changes(stored.record, record)
    complete = stored.record.status == "complete"
    parts = [stored.evidence] if complete else [chunk.evidence for chunk in writer.chunks]
    for image in (image for part in parts for image in part.images) if not changes else ():
        if plan.dataset.digest_of(image.index) != image.digest:
            changes = [f"the image {image.name} or its target has changed"]
            break
    if changes:
        raise RunError(
            f"{stored.folder} cannot be resumed: {'; '.join(changes)}. "
            "Repeat the first command with resume, or start a new run."
        )


def finished_indices(writer: RunWriter) -> set[int | None]:
    measured = {image.index for chunk in writer.chunks for image in chunk.evidence.images}
    return {*measured, *(entry.index for chunk in writer.chunks for entry in chunk.skipped)}


def _changes(stored: RunRecord, planned: RunRecord) -> list[str]:
    changes = differences(stored, planned, model=True, images=False)
    if stored.shard != planned.shard:
        changes.append(f"the shard differs ({stored.shard} and {planned.shard})")
    for name in ("val_loss", "skip_bad"):
        if stored.options.get(name) and not planned.options.get(name):
            changes.append(f"it was started with {name}")
    if planned.options.get("val_loss") and not stored.options.get("val_loss"):
        changes.append("it was started without val_loss")
    return changes
