"""Everything but inference beside LibreYOLO, for the dense tasks and OCR.

Each tool gets a fresh process, in which it validates one image and then all of them. "The call" is
the second validation: listing and decoding files, resizing, scoring and writing the results.
"""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from tools.benchmarks.processes import program

PROGRAM = """
import pathlib
sys.path.insert(0, extra["root"])
if extra["one_thread"]:
    import cv2, torch
    cv2.setNumThreads(1), torch.set_num_threads(1)
from tools.benchmarks import dense_workloads
tool = getattr(dense_workloads, extra["tool"])
times = [tool(extra["task"], model, d, extra["options"], extra["workers"]) for d in extra["sets"]]
pathlib.Path(extra["answer"]).write_text(json.dumps(times))
"""
CLOSE = 4  # within this factor of ours, LibreYOLO also gets loader processes, and its best counts


@dataclass(frozen=True)
class Times:
    call: float
    process: float
    megabytes: float

    def __str__(self):
        return f"{self.call:.2f} s, {self.process:.1f} s, {self.megabytes:,.0f} MB"


def _timers(inputs, tasks=None):
    from tools.benchmarks.dense_workloads import WORKLOADS, prepare

    for task in tasks or WORKLOADS:
        folder = inputs.scratch / f"dense_{task}"
        yield task, _timer(inputs.peers, task, folder, *prepare(task, folder))
        shutil.rmtree(folder)


def _timer(python, task, folder, model, options, datasets):
    answer = folder / "times.json"
    given = {"root": Path(__file__).resolve().parents[2], "task": task, "answer": answer}
    given = json.loads(json.dumps({**given, "options": options, "sets": datasets}, default=str))

    def timed(tool, workers, one_thread=False):
        how = {"tool": tool, "workers": workers, "one_thread": one_thread}
        cost = program(PROGRAM, model, python=python, **given, **how)
        (_, first_inference), (call, inference) = json.loads(answer.read_text())
        return Times(call, cost.seconds - first_inference - inference, cost.megabytes)

    return timed


def dense(inputs):
    for task, timed in _timers(inputs):
        ours, peers = timed("ours", None), [timed("libreyolo", 0)]
        if peers[0].call < CLOSE * ours.call:
            peers += [timed("libreyolo", workers) for workers in (2, 4)]
        peer = Times(min(p.call for p in peers), min(p.process for p in peers), peers[0].megabytes)
        yield {
            "Task": task,
            "deployval: call, process": ours,
            "LibreYOLO": peer,
            "Call": f"{peer.call / ours.call:.2f}x",
            "Process": f"{peer.process / ours.process:.2f}x",
        }


def dense_serial(inputs):
    """The closest tasks, with both tools held to one thread."""
    for task, timed in _timers(inputs, ("depth", "point", "matte")):
        ours, peer = (timed(tool, 0, one_thread=True).call for tool in ("ours", "libreyolo"))
        yield {"Task": task, "deployval": ours, "LibreYOLO": peer, "Call": f"{peer / ours:.2f}x"}
