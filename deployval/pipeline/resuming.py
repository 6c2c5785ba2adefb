"""Find an interrupted run, and check that it is the same work."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from deployval.core.errors import RunError
from deployval.core.options import Options
from deployval.pipeline.plan import Plan
from deployval.pipeline.recording import run_config
from deployval.runs.likeness import differences
from deployval.runs.record import RunRecord
from deployval.runs.run import Run
from deployval.runs.writer import RunWriter, newest_run, write_config


def interrupted_folder(options: Options, record: RunRecord) -> Path | None:
    """Without save_dir: the model's newest incomplete run. None if a named one is to start."""
    parent = Path(options.project or Path("runs", "val")).expanduser()
    is_named = bool(options.project or options.name)
    # A name that was taken got a number.
    stem = parent / (options.name or "exp")
    pattern = re.escape(stem.name) + r"\d*" if is_named else ".*"
    found: dict[Path, RunRecord] = {}
    for folder in stem.parent.glob("*"):
        with suppress(RunError):
            run = newest_run(folder) if re.fullmatch(pattern, folder.name) else None
            if run and run.record.status == "incomplete":
                found[folder] = run.record
    found = {f: stored for f, stored in found.items() if stored.model.name == record.model.name}
    if is_named:  # exp12 may also be a name of its own
        found = {f: r for f, r in found.items() if r.options.get("name") == options.name}
    elif not found:
        raise RunError(
            f"There is no interrupted run of {record.model.name} in {parent}. "
            "Pass its folder as save_dir, or leave resume out."
        )
    # One that can be continued comes first; any other is refused later, with the cause.
    return max(
        found, key=lambda f: (not _changes(found[f], record), found[f].created), default=None
    )


def resumed_writer(stored: Run, record: RunRecord, plan: Plan) -> RunWriter:
    """Refuses other work than the stored. `record` is the plan's."""
    writer = RunWriter.resume(stored)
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
    if not complete:  # it may have stopped before this was written
        write_config(stored.folder, run_config(plan.options, record))
    # A gate takes its settings from its baseline's, and skip_bad may have been added only now.
    writer.record = replace(stored.record, options={**stored.record.options, **record.options})
    return writer


def finished_indices(writer: RunWriter) -> set[int | None]:
    measured = {image.index for chunk in writer.chunks for image in chunk.evidence.images}
    return {*measured, *(entry.index for chunk in writer.chunks for entry in chunk.skipped)}


def _changes(stored: RunRecord, planned: RunRecord) -> list[str]:
    changes = differences(stored, planned, model=True, images=False)
    if stored.shard != planned.shard:
        changes.append(f"the shard differs ({stored.shard} and {planned.shard})")
    if stored.options.get("skip_bad") and not planned.options.get("skip_bad"):
        changes.append("it was started with skip_bad")
    return changes
