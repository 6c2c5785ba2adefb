"""An optional capability of engines on a GPU: time the copies and the computing apart."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar, runtime_checkable

from deployval_engines.protocol import Arrays

Uploaded = TypeVar("Uploaded")
Computed = TypeVar("Computed")


@dataclass(frozen=True)
class DeviceTimes:
    upload_ms: float
    compute_ms: float
    download_ms: float


@runtime_checkable
class DeviceTimed(Protocol):
    """Only an engine that runs on a GPU has this method, so `isinstance` is the whole test."""

    def timed_infer(self, feed: Arrays) -> DeviceTimes:
        """Run one whole call, with the device synchronized, and discard its outputs."""


def time_stages(
    upload: Callable[[], Uploaded],
    compute: Callable[[Uploaded], Computed],
    download: Callable[[Computed], object],
) -> DeviceTimes:
    """By the host's clock, so each stage must return only once the device is idle."""
    start = time.perf_counter()
    inputs = upload()
    uploaded = time.perf_counter()
    outputs = compute(inputs)
    computed = time.perf_counter()
    download(outputs)
    end = time.perf_counter()
    return DeviceTimes(
        (uploaded - start) * 1000, (computed - uploaded) * 1000, (end - computed) * 1000
    )
