"""Time spent on images, never apart from what it was spent on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from deployval.runs.host import Host
from deployval.tasks.task import UNDEFINED

_SUMMED = ("images", "wall_s", "preprocess_s", "inference_s", "postprocess_s", "calls")


class Setup(Struct, frozen=True, kw_only=True):
    """What really ran, and where."""

    host: Host
    engine: str
    engine_version: str
    device: str
    gpu: str | None = None
    provider: str | None = None
    cpu_node_share: float | None = None
    precision: str
    batch: int
    threads: int | None  # inside one engine call
    streams: int  # engine calls side by side
    workers: int  # 0 is strictly serial

    @property
    def hardware(self) -> str:
        processor = f"{self.host.board or self.host.cpu}, {self.host.cores} cores"
        return f"{self.gpu} ({processor})" if self.gpu else processor


class Timing(Struct, frozen=True, kw_only=True):
    """Stage times are summed over the workers."""

    setup: Setup
    images: int = 0
    wall_s: float = 0.0
    preprocess_s: float = 0.0
    inference_s: float = 0.0
    postprocess_s: float = 0.0
    calls: int = 0

    @property
    def call_ms(self) -> float:
        return 1000 * self.inference_s / max(self.calls, 1)

    def per_image_ms(self) -> dict[str, float]:
        """A stage's time is shared over the workers that ran it side by side, one a call."""
        share, calls = 1000 / max(self.images, 1), max(self.calls, 1)
        workers, streams = min(max(self.setup.workers, 1), calls), min(self.setup.streams, calls)
        return {
            "speed/preprocess_ms": self.preprocess_s * share / workers,
            "speed/inference_ms": self.inference_s * share / streams,
            "speed/postprocess_ms": self.postprocess_s * share / workers,
            "speed/total_ms": self.wall_s * share,
        }


def by_setup(timings: Iterable[Timing]) -> tuple[Timing, ...]:
    """Timings of one setup are added up; those of unlike ones stay apart."""
    totals: dict[Setup, Timing] = {}
    for timing in timings:
        total = totals.get(timing.setup, Timing(setup=timing.setup))
        sums = {name: getattr(total, name) + getattr(timing, name) for name in _SUMMED}
        totals[timing.setup] = replace(total, **sums)
    return tuple(totals.values())


def speed_metrics(timings: Sequence[Timing]) -> dict[str, float]:
    if not timings:
        return {}
    times = {**timings[0].per_image_ms(), "speed/total_s": timings[0].wall_s}
    if len(timings) > 1:
        times = dict.fromkeys(times, UNDEFINED)
    return {**times, "speed/images_seen": sum(timing.images for timing in timings)}
