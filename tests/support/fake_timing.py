"""A clock that moves only when told to, and engines that take a planned time by it."""

from pathlib import Path

import numpy as np

from deployval.benchmark.case import Case
from deployval.benchmark.loop import Budget
from deployval.benchmark.measuring import time_case
from deployval.benchmark.watch import Machine
from deployval.core.options import Options
from deployval_engines.protocol import EngineInfo, TensorSpec


class PlannedEngine:
    """Call number n takes `milliseconds(n)`."""

    def __init__(self, milliseconds=lambda number: 10, device="cpu"):
        self.info = EngineInfo(
            "planned", "1", device, "fp32", (TensorSpec("x", "float32", (None, 8)),), ()
        )
        self.seconds, self.calls, self.milliseconds = 0.0, 0, milliseconds

    def now(self):
        return self.seconds

    def work(self):
        self.seconds += self.milliseconds(self.calls) / 1000
        self.calls += 1
        return np.ones(3)

    def infer(self, feed):
        return {"y": self.work()}

    def close(self):
        raise AssertionError("An engine that the caller opened stays open.")


def timed(engine, samples=None, seconds=None, other_cores=0.0, **options):
    """Sensor files are looked for in the working folder."""
    machine = Machine(engine.now, Path.cwd(), lambda: other_cores * engine.now())
    return time_case(Case(engine, Options(**options), Budget(samples, seconds)), machine)
