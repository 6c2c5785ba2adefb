"""Evidence on disk: NumPy archives that are either whole or absent, and hold no pickles."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np

from deployval.core.errors import RunError
from deployval.core.evidence import Evidence
from deployval.core.truths import ImageRef
from deployval.runs.record import Skipped
from deployval.runs.timing import Timing, by_setup


@dataclass(frozen=True)
class Chunk:
    evidence: Evidence
    timings: tuple[Timing, ...] = ()
    skipped: tuple[Skipped, ...] = ()

    @staticmethod
    def join(chunks: list[Chunk]) -> Chunk:
        skipped = {entry for chunk in chunks for entry in chunk.skipped}
        return Chunk(
            Evidence.join([chunk.evidence for chunk in chunks]),
            by_setup(timing for chunk in chunks for timing in chunk.timings),
            tuple(sorted(skipped, key=lambda entry: (entry.index or 0, entry.problem))),
        )


class _Header(msgspec.Struct):
    images: list[ImageRef]
    timings: tuple[Timing, ...]
    skipped: tuple[Skipped, ...]


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Whatever interrupts the writing, `path` holds its old content or all of the new."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise RunError(f"{path} cannot be written: {error.strerror or error}.") from error
    finally:
        partial.unlink(missing_ok=True)


def write_chunk(path: Path, chunk: Chunk) -> None:
    evidence = chunk.evidence
    header = msgspec.json.encode(_Header(list(evidence.images), chunk.timings, chunk.skipped))
    arrays: dict[str, Any] = {
        "header": np.frombuffer(header, np.uint8),
        **{f"column/{name}": column for name, column in evidence.columns.items()},
        **{f"count/{name}": counts for name, counts in evidence.counts.items()},
    }
    with atomic_file(path) as file:
        np.savez(file, **arrays)


def read_chunk(path: Path) -> Chunk:
    try:
        with np.load(path, allow_pickle=False) as archive:
            header = msgspec.json.decode(archive["header"].tobytes(), type=_Header)
            names = [n.removeprefix("column/") for n in archive.files if n.startswith("column/")]
            columns = {name: archive[f"column/{name}"] for name in names}
            counts = {name: archive[f"count/{name}"] for name in names}
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise RunError(
            f"{path} is missing or damaged. Copy the run again; if it is kept in Git, see that "
            "this file is not ignored, and that Git LFS has fetched it."
        ) from error
    return Chunk(Evidence(header.images, columns, counts), header.timings, header.skipped)
