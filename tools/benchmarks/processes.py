"""Time whole processes: ours, the peers' and the bare engine's."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

PEER_PROGRAMS = {
    "Ultralytics": """
from ultralytics import YOLO
YOLO(model).val(data=data, conf=0.001, iou=0.6, device="cpu", plots=False, verbose=False, **extra)
""",
    "LibreYOLO": """
from libreyolo import LibreYOLO
LibreYOLO(model, device="cpu").val(data=data, conf=0.001, iou=0.6, verbose=False, **extra)
""",
}
OUR_PROGRAM = """
from deployval import Model
Model(model).val(data, verbose=False, **extra)
"""
# The fastest way found to use the runtime: one single-threaded stream a core.
ENGINE_PROGRAM = """
import os
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
from concurrent.futures import ThreadPoolExecutor
import numpy, onnxruntime
settings = onnxruntime.SessionOptions()
settings.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(model, settings)
spec = session.get_inputs()[0]
shape = [side if isinstance(side, int) else 1 for side in spec.shape]
feed = {spec.name: numpy.random.default_rng(0).random(shape, "float32")}
with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
    list(pool.map(lambda _: bool(session.run(None, feed)), range(extra["images"])))
"""
# A process's peak memory starts from its parent's, so the parent has to be small.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
seconds = time.perf_counter() - start
print([status, seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss])
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float  # the peak of the largest process

    def __str__(self):
        return f"{self.seconds:.{1 if self.seconds >= 3 else 2}f} s, {self.megabytes:,.0f} MB"

    def __truediv__(self, other):
        return self.seconds / other.seconds


def median(costs):
    """The middle one by time."""
    return sorted(costs, key=lambda cost: cost.seconds)[len(costs) // 2]


def timed(*command, statuses=(0,)):
    offline = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "PYTHONDONTWRITEBYTECODE": ""}
    launch = [sys.executable, "-S", "-c", LAUNCHER, *map(str, command)]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        answer = subprocess.check_output(launch, cwd=folder, stderr=log, env=os.environ | offline)
        status, seconds, kibibytes = json.loads(answer)
        if status not in statuses:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read()[-3000:]}")
    return Cost(seconds, kibibytes * 1024 / 1e6)


def cli(*arguments, statuses=(0,)):
    return timed(sys.executable, "-m", "deployval", *arguments, statuses=statuses)


def program(text, model, data=None, python=sys.executable, **extra):
    given = json.dumps([str(model), str(data), extra])
    opening = "import json, sys\nmodel, data, extra = json.loads(sys.argv[1])\n"
    return timed(python, "-c", opening + text, given)


def engine_alone(model, images):
    return program(ENGINE_PROGRAM, model, images=images)
