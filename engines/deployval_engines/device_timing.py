"""An optional capability of engines on a GPU: time the copies and the computing apart."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from deployval_engines.protocol import Arrays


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
