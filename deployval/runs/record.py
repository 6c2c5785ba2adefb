"""run.json. Once a format version is released, its files must open in every later release."""

from __future__ import annotations

import hashlib
from typing import Any, Literal

import msgspec
from msgspec import Struct

from deployval.runs.timing import Setup, Timing
from deployval.tasks.task import ClassScore, Scoring

FORMAT_VERSION = 1


class ModelRecord(Struct, frozen=True, kw_only=True):
    name: str
    source: str | None = None  # the path or hub name as given; None for a live object
    sha256: str | None = None
    bytes: int | None = None
    recipe: dict[str, Any] | None = None  # None for predictions from a results file
    recipe_reason: str = ""
    class_table: tuple[int, ...] | None = None  # each model class's place in the dataset, or -1
    augment: bool = False


class DatasetRecord(Struct, frozen=True, kw_only=True):
    source: str
    image_root: str | None
    format: str
    split: str
    labeled: bool
    category_ids: tuple[int, ...]
    images: int  # how many the whole run covers, all its shards together


class Fingerprints(Struct, frozen=True, kw_only=True):
    """Comparing needs all but `model` to be equal; merging and resuming, all but `images`."""

    dataset: str  # classes, labels, image names and the chosen subset
    scoring: str
    model: str  # weights, recipe, class mapping, engine and precision
    images: str | None = None  # the bytes of the images scored; known once the run is complete


class Skipped(Struct, frozen=True):
    index: int | None  # the image's place in the dataset
    problem: str


class RunRecord(Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    status: Literal["incomplete", "complete"] = "incomplete"
    created: str  # ISO 8601, UTC
    metrics: dict[str, float] = {}
    per_class: tuple[ClassScore, ...] = ()
    eval_backend: str | None = None
    model: ModelRecord
    dataset: DatasetRecord
    scoring: Scoring
    fingerprints: Fingerprints
    shard: tuple[int, int] | None = None
    skipped: tuple[Skipped, ...] = ()
    setup: Setup | None = None  # None if nothing was run, or if the parts ran on unlike setups
    timings: tuple[Timing, ...] = ()
    peak_memory_mb: float | None = None
    versions: dict[str, str] = {}
    options: dict[str, Any] = {}  # those that the user gave
    notes: tuple[str, ...] = ()  # assumptions, and what the engine wants known


def fingerprint(*values: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()
