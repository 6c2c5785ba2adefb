"""Watch the machine while calls are timed, and say when the times are not to be trusted."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from deployval.benchmark.board_sensors import BoardSensors
from deployval.benchmark.gpu_sensors import GpuSensors
from deployval.benchmark.loop import Now, WarmUp
from deployval.benchmark.result import Range
from deployval.runs.host import usable_cores
from deployval.tasks.task import UNDEFINED

_DRIFT = 0.1
_BUSY_CORES = 0.3
_BUSY_SHARE = 0.1  # of the cores, on a large machine
_SHORTEST_FOR_LOAD_S = 0.25  # the system counts CPU time in steps of 10 ms
_SAMPLES_FOR_P99 = 100
_DEVICE_OVER_HOST = 1.5


def others_cpu_seconds() -> float:
    """A running total of what other processes, and a hypervisor, took of our cores."""
    import psutil

    cores = psutil.cpu_times(percpu=True)
    if sys.platform == "linux":
        ours = psutil.Process().cpu_affinity() or ()
        cores = [cores[core] for core in ours if core < len(cores)]
    busy = ("user", "nice", "system", "irq", "softirq", "steal")
    return sum(getattr(core, part, 0.0) for core in cores for part in busy) - time.process_time()


@dataclass(frozen=True)
class Machine:
    """All that a measurement asks of the outside world."""

    now: Now = time.perf_counter
    root: Path = Path("/")  # of the sensors' files
    others_cpu_seconds: Callable[[], float] = others_cpu_seconds


class Watch:
    def __init__(self, machine: Machine) -> None:
        self.gpu = GpuSensors()
        self.ranges: dict[str, Range] = {}
        self._machine = machine
        self._sensors = (BoardSensors(machine.root), self.gpu)
        self._throttling: set[str] = set()
        self._gpu_users = 0
        self._marks: list[tuple[float, float]] = []  # the first and the latest

    def look(self) -> None:
        for sensors in self._sensors:
            self._throttling |= sensors.throttling()
            for key, value in sensors.values().items():
                old = self.ranges.get(key, Range(value, value, value, value))
                least, most = min(old.least, value), max(old.most, value)
                self.ranges[key] = Range(old.first, value, least, most)
        self._gpu_users = max(self._gpu_users, self.gpu.other_processes())
        self._marks[1:] = [(self._machine.now(), self._machine.others_cpu_seconds())]

    def power_mode(self) -> str | None:
        return ", ".join(filter(None, (s.power_mode() for s in self._sensors))) or None

    def warnings(self) -> list[str]:
        found = []
        (start, before), (end, after) = self._marks[0], self._marks[-1]
        cores = (after - before) / (end - start) if end - start >= _SHORTEST_FOR_LOAD_S else 0
        if cores > max(_BUSY_CORES, _BUSY_SHARE * usable_cores()):
            found.append(f"The machine was busy: other work took {cores:.1f} cores.")
        if self._gpu_users:
            found.append(f"The GPU was shared: other processes on it: {self._gpu_users}.")
        if self._throttling:
            found.append(f"The machine was throttled by {', '.join(sorted(self._throttling))}.")
        return found

    def close(self) -> None:
        self.gpu.close()


def timing_warnings(metrics: Mapping[str, float], warm_up: WarmUp) -> list[str]:
    found = []
    if not warm_up.settled:
        found.append(f"The times had not settled after {warm_up.calls} warm-up calls.")
    drift = metrics["latency/drift_ratio"]
    if drift != UNDEFINED and abs(drift - 1) > _DRIFT:
        change = f"{abs(drift - 1):.0%} {'longer' if drift > 1 else 'less'}"
        found.append(f"The times drifted: late calls took {change} than early ones.")
    if (count := metrics["latency/samples"]) < _SAMPLES_FOR_P99:
        found.append(f"With {count} samples, p99 is little more than the slowest call.")
    if metrics["gpu/compute_ms"] > _DEVICE_OVER_HOST * metrics["latency/engine_p50_ms"]:
        found.append(
            "The GPU computes for longer than a call takes, so the engine is asynchronous and "
            "the latency is too low."
        )
    return found
