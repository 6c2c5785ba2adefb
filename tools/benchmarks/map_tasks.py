"""Time everything but inference beside LibreYOLO, for semantic, panoptic, depth, normal and point.

    python tools/benchmarks/map_tasks.py [IMAGES] [--cpu-time]

Both tools validate the same one-layer ONNX model on the same generated 640x480 images, serially
and on one thread. Each time spans a whole call: listing and decoding files, resizing, scoring and
writing the results, which for deployval includes the gallery.
"""

import json
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from deployval import Model
from deployval_engines.protocol import EngineSettings
from deployval_engines.registry import open_engine
from tests.support.dense_peer import Stopwatch, libreyolo_val, shared_model
from tests.support.task_cases import maps

IMAGE_SIZE = (480, 640)


def street_scenes():
    """With 19 classes, as Cityscapes has, at a quarter of the input's resolution."""
    colors = np.concatenate([maps.COLORS, np.random.default_rng(0).integers(0, 256, (14, 3))])
    names = (*maps.REGIONS, *(f"other {index}" for index in range(14)))

    def write_data(folder, *arguments):
        maps.semantic_data(folder, *arguments)
        return maps.save_yaml(folder, names=list(names), masks_dir="masks")

    layer = maps.nearest_color(colors)
    return replace(maps.SEMANTIC, write_data=write_data, layer=layer, stride=4, names=names)


# Each with the input size of LibreYOLO's smallest model for the task, or for point its middle one.
WORKLOADS = [
    (street_scenes(), 512),
    (replace(maps.PANOPTIC, stride=4), 640),
    (replace(maps.DEPTH, stride=1), 384),
    (replace(maps.NORMAL, stride=1), 518),
    (maps.POINT, 192),
]


def our_seconds(model, data, folder, **options):
    """A `recognizer` among the options is a further model, whose inference is left out too."""
    watches = []
    with ExitStack() as stack:

        def watched(path):
            engine = open_engine(path, None, EngineSettings(threads=1, streams=1))
            stack.callback(engine.close)
            engine.infer = Stopwatch(engine.infer)
            watches.append(engine.infer)
            return engine

        if "recognizer" in options:
            options["recognizer"] = watched(options["recognizer"])
        options |= {"workers": 0, "save_dir": folder, "exist_ok": True, "verbose": False}
        validation = Stopwatch(partial(Model(watched(model)).val, data, **options))
        validation()
    return validation.seconds - sum(watch.seconds for watch in watches)


def use_one_thread():
    import cv2
    import torch

    torch.set_num_threads(1)
    cv2.setNumThreads(1)


def measure(images=200):
    """For each task: the seconds of deployval and of LibreYOLO, and how many times faster."""
    use_one_thread()
    results = {}
    for case, side in WORKLOADS:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            model = shared_model(case, folder, side)
            for count in (1, images):  # the first pass pays for imports
                data = case.data(folder / str(count), count, IMAGE_SIZE)
                ours = our_seconds(model, data, folder / "ours")
                peer = libreyolo_val(case, model, data, folder / "peer", side)[1]
        results[case.name] = {"deployval_s": ours, "libreyolo_s": peer, "speedup": peer / ours}
    return results


def main(measure):
    if "--cpu-time" in sys.argv:  # for a machine that is busy with other work
        sys.argv.remove("--cpu-time")
        Stopwatch.clock = staticmethod(time.thread_time)
    print(json.dumps(measure(*map(int, sys.argv[1:])), indent=2))


if __name__ == "__main__":
    main(measure)
