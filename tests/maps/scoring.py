"""Score predictions that are given as arrays, with no model and no files."""

import numpy as np

from deployval.core.evidence import Evidence
from deployval.core.predictions import Instances
from deployval.core.truths import ImageRef, InstanceTruth
from deployval.tasks import task_class
from deployval.tasks.task import Scoring


def task_for(name, class_count=0, traits=None, **options):
    names = tuple(f"class {index}" for index in range(class_count))
    return task_class(name)(Scoring(task=name, names=names, options=options, traits=traits or {}))


def evidence_of(task, pairs, size=(100, 100)):
    return Evidence.from_rows(
        (ImageRef(index, index, f"{index}.jpg", size, ""), task.measure(prediction, truth, size))
        for index, (prediction, truth) in enumerate(pairs)
    )


def scored(task, pairs, size=(100, 100)):
    return task.reduce(evidence_of(task, pairs, size)).metrics


def _boxes(points):
    return np.tile(np.reshape(points, (-1, 2)).astype(float), 2)


def instances(points, scores, classes):
    return Instances(_boxes(points), np.array(scores, np.float32), np.array(classes, np.int32))


def labeled_points(points, classes):
    count = len(classes)
    classes = np.array(classes, np.int32)
    return InstanceTruth(_boxes(points), classes, np.ones(count), np.zeros(count, bool))
