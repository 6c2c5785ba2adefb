import cv2
import numpy as np

from deployval import Model
from deployval.core.evidence import Evidence
from deployval.core.maps import DenseMap
from deployval.core.truths import ImageRef
from deployval.datasets import DatasetRequest, open_dataset
from deployval.tasks import task_class
from deployval.tasks.task import Scoring
from tests.support.demo import accuracy


def make_task(name, **options):
    return task_class(name)(Scoring(task=name, options=options))


def evidence_of(task, pairs):
    """From (prediction, truth) pairs; plain arrays become dense maps."""

    def wrapped(item):
        return DenseMap(item.astype(np.float32)) if isinstance(item, np.ndarray) else item

    return Evidence.from_rows(
        (ImageRef(n, n, f"{n}.png", (1, 1), ""), task.measure(*map(wrapped, pair), (1, 1)))
        for n, pair in enumerate(pairs)
    )


def scores(name, *pairs, **options):
    task = make_task(name, **options)
    metrics = task.reduce(evidence_of(task, pairs)).metrics
    return {key.removeprefix("metrics/"): value for key, value in metrics.items()}


def smooth(rng, size, cells=6):
    """Random hills from 0 to 1."""
    coarse = rng.random((cells, cells, *size[2:]), np.float32)
    return cv2.resize(coarse, size[1::-1], interpolation=cv2.INTER_CUBIC).clip(0, 1)


def validated(model, data, folder, **options):
    settings = {"save_dir": folder / "run", "exist_ok": True, "verbose": False, "workers": 0}
    return accuracy(Model(model, **options).val(data, **settings))


def opened(task, data):
    return open_dataset(DatasetRequest(data, task))


def first_truth(task, data):
    return opened(task, data).load(0).truth
