"""A stored run."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from deployval.core.errors import RunError
from deployval.core.evidence import Evidence
from deployval.runs.chunks import Chunk, read_chunk
from deployval.runs.record import FORMAT_VERSION, RunRecord, fingerprint
from deployval.runs.stored_files import holds, read_versioned, stored_file
from deployval.tasks import task_class
from deployval.tasks.task import Task

RECORD_FILE = "run.json"
EVIDENCE_FILE = "evidence.npz"


@dataclass(frozen=True)
class Run:
    folder: Path
    record: RunRecord

    @staticmethod
    def open(source: str | PathLike[str] | Run) -> Run:
        """From its folder or its run.json."""
        if isinstance(source, Run):
            return source
        if not is_run(source):
            raise RunError(f"{source} is not a run: there is no {RECORD_FILE} in it.")
        path = stored_file(source, RECORD_FILE)
        return Run(path.parent, read_versioned(path, RunRecord, FORMAT_VERSION))

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @property
    def metrics(self) -> dict[str, float]:
        return dict(self.record.metrics)

    @cached_property
    def task(self) -> Task:
        return task_class(self.record.scoring.task)(self.record.scoring)

    @cached_property
    def evidence(self) -> Evidence:
        return self.chunk().evidence

    def chunk(self) -> Chunk:
        self.require_complete()
        path, record = self.folder / EVIDENCE_FILE, self.record
        chunk = read_chunk(path)
        # No two runs take the same time, so the timings tell apart runs on the same images.
        own = (record.fingerprints.images, [timing.wall_s for timing in record.timings])
        if (images_fingerprint(chunk.evidence), [t.wall_s for t in chunk.timings]) != own:
            raise RunError(f"{path} belongs to another run than its {RECORD_FILE}. Copy both.")
        return chunk

    def require_complete(self) -> None:
        if self.record.status != "complete":
            raise RunError(f"The run {self.folder} is incomplete. Finish it with val --resume.")

    def image_path(self, place: int) -> Path | None:
        """Where the image at this place of the evidence lies, if it is on this machine."""
        root = self.record.dataset.image_root
        path = Path(root, self.evidence.images[place].name) if root else None
        return path if path and path.is_file() else None


def is_run(source: Any) -> bool:
    return holds(source, RECORD_FILE)


def images_fingerprint(evidence: Evidence) -> str:
    return fingerprint([image.digest for image in evidence.images])
