"""Every figure of a run under one name, and how each is read."""

from __future__ import annotations

import math
import re
from collections import Counter
from dataclasses import replace

from deployval.runs.run import Run
from deployval.tasks.task import UNDEFINED, KeyInfo

AGREEMENT = "agreement"
PEAK_MEMORY = "memory/peak_mb"
FILE_SIZE = "model/size_mb"
CLASS_PREFIX = "class/"
LATENCY_PREFIX = "latency/"
LATENCY_BATCH = "latency/batch"
_COUNTS = ("speed/images_seen", "latency/samples", "latency/warmup_calls", LATENCY_BATCH)
_SIZE_KEY = re.compile(r"_(small|medium|large|M|L)(\(\w\))?$")


def figures_of(run: Run) -> dict[str, float]:
    record = run.record
    # Two classes may have one name, as ImageNet's cranes do.
    namesakes = Counter(score.name for score in record.per_class)
    classes = {
        f"{CLASS_PREFIX}{score.name}{f'#{score.index}' * (namesakes[score.name] > 1)}/{name}": value
        for score in record.per_class
        for name, value in score.values.items()
    }
    return {
        **record.metrics,
        **classes,
        PEAK_MEMORY: record.peak_memory_mb or UNDEFINED,
        FILE_SIZE: record.model.bytes / 1e6 if record.model.bytes else UNDEFINED,
    }


def is_timing(key: str) -> bool:
    return key.startswith(("speed/", LATENCY_PREFIX)) and key not in _COUNTS


def is_cost(key: str) -> bool:
    """Time, memory or size, as opposed to what the model predicts."""
    return is_timing(key) or key in (PEAK_MEMORY, FILE_SIZE, *_COUNTS)


def is_of_one_size(key: str) -> bool:
    """Of only the small, medium or large objects."""
    return bool(_SIZE_KEY.search(key))


def is_defined(value: float) -> bool:
    return math.isfinite(value) and value != UNDEFINED


def info_of(run: Run, key: str) -> KeyInfo:
    if key in _COUNTS:
        return KeyInfo(better=None)
    if is_cost(key) or key.startswith("metrics/loss"):
        return KeyInfo(better="lower", scale="error")
    if key.startswith(CLASS_PREFIX):
        return replace(run.task.key_info(run.task.main_key), alias_of=None)
    return KeyInfo() if key == AGREEMENT else run.task.key_info(key)


def main_key_of(run: Run) -> str:
    return run.task.main_key if run.record.dataset.labeled else AGREEMENT


def short_key(key: str) -> str:
    return key.removeprefix("metrics/")


def number(value: float | str) -> str:
    """For a sentence."""
    if isinstance(value, str):
        return value
    return f"{value:.0f}" if abs(value) >= 1e4 else f"{value:.4g}"


def percent(share: float) -> str:
    return f"{100 * share:.4g}%"
