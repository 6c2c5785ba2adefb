"""What a diagnosis says, and its file."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from deployval.core.errors import RunError
from deployval.core.files import read_json
from deployval.runs.chunks import atomic_file
from deployval.runs.stored_files import holds, stored_file

DIAGNOSIS_FILE = "diagnosis.json"


class Finding(Struct, frozen=True, kw_only=True):
    cause: str
    evidence: str
    fix: str
    figures: dict[str, float] = {}  # the evidence's numbers, by name
    tensor: str | None = None
    nodes: tuple[str, ...] = ()  # to leave in float, or where NaN starts
    images: tuple[str, ...] = ()  # on which the fault shows, if not on all
    class_map: dict[int, str] = {}  # the model's ids that stand for another class than is thought


class Diagnosis(Struct, frozen=True, kw_only=True):
    findings: tuple[Finding, ...]  # likeliest first; empty for a sound model
    model: str
    model_sha256: str | None = None  # as in a run's record, to pair the two
    reference: str | None = None
    data: str
    images: int  # in the sample
    key: str  # the task's main key, or "agreement" without labels
    value: float  # on the sample, as the model is
    recipe: str | None = None  # the corrected recipe's file, with every confirmed change
    notes: tuple[str, ...] = ()  # what else was seen, and what could not be checked
    inferences: int = 0
    folder: str = ""

    @property
    def document(self) -> dict[str, Any]:
        """What --json prints."""
        return msgspec.json.decode(msgspec.json.encode(self))


def write_diagnosis(diagnosis: Diagnosis, folder: Path) -> None:
    with atomic_file(folder / DIAGNOSIS_FILE) as file:
        file.write(msgspec.json.format(msgspec.json.encode(diagnosis)))


def is_diagnosis(path: Path) -> bool:
    return holds(path, DIAGNOSIS_FILE)


def read_diagnosis(path: Path) -> Diagnosis:
    """`path` is the file or its folder."""
    return read_json(stored_file(path, DIAGNOSIS_FILE), RunError, Diagnosis)
