"""Time a paired bootstrap of mAP beside hotcoco.compare, on generated boxes of COCO's size.

python tools/benchmarks/bootstrap.py [RESAMPLES]
"""

from __future__ import annotations

import io
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout

import hotcoco
import numpy as np

from deployval.core.boxes import corners_to_xywh
from deployval.core.evidence import Evidence
from deployval.core.predictions import Instances
from deployval.core.truths import ImageRef, InstanceTruth
from deployval.parity.bootstrap import draw, paired_sample
from deployval.tasks.detect import Detect
from deployval.tasks.task import Scoring

IMAGES, CLASSES, LABELS, BOXES = 5000, 80, 7, 76
SIZE = (640, 640)
TASK = Detect(Scoring(task="detect", names=tuple(map(str, range(CLASSES)))))


def measure(resamples: int = 1000, clock: Callable[[], float] = time.perf_counter) -> dict:
    """Seconds for each tool, once the boxes are matched. Ours includes the agreement."""
    generator = np.random.default_rng(0)
    truths = [_truth(generator) for _ in range(IMAGES)]
    pair = [_evidence(truths, generator, noise) for noise in (0.07, 0.075)]

    start = clock()
    statistic = paired_sample(TASK, *pair, TASK.agreement(*pair)).statistic
    assert len(draw(statistic, IMAGES, resamples, seed=0)) == resamples
    ours = clock() - start

    with redirect_stdout(io.StringIO()):
        evaluations = [_evaluated(evidence) for evidence in pair]
        start = clock()
        hotcoco.compare(*evaluations, n_bootstrap=resamples, seed=0)
    return {"deployval": ours, "hotcoco.compare": clock() - start}


def _boxes(generator: np.random.Generator, count: int) -> np.ndarray:
    corners = generator.uniform(0, 400, (count, 2))
    return np.hstack([corners, corners + generator.uniform(12, 240, (count, 2))])


def _truth(generator: np.random.Generator) -> InstanceTruth:
    boxes = _boxes(generator, LABELS)
    # As in COCO, a few classes hold most of the labels.
    classes = (CLASSES * generator.random(LABELS) ** 3).astype(np.int32)
    areas = corners_to_xywh(boxes)[:, 2:].prod(axis=1)
    return InstanceTruth(boxes, classes, areas, generator.random(LABELS) < 0.01)


def _evidence(truths: list, generator: np.random.Generator, noise: float) -> Evidence:
    rows = []
    for index, truth in enumerate(truths):
        sides = np.tile(corners_to_xywh(truth.boxes)[:, 2:], 2)
        near = truth.boxes + generator.normal(0, noise, sides.shape) * sides
        boxes = np.vstack([near, _boxes(generator, BOXES - LABELS)])
        classes = np.append(truth.classes, generator.choice(truth.classes, BOXES - LABELS))
        scores = generator.random(BOXES) ** np.where(np.arange(BOXES) < LABELS, 1, 40)
        found = Instances(boxes=boxes, scores=scores.astype(np.float32), classes=classes)
        row = TASK.measure(found.take(np.argsort(-scores)), truth, SIZE)
        rows.append((ImageRef(index, index, f"{index}.jpg", SIZE, ""), row))
    return Evidence.from_rows(rows)


def _evaluated(evidence: Evidence) -> hotcoco.COCOeval:
    def objects(prefix: str, **columns: np.ndarray) -> list[dict]:
        columns |= {
            "image_id": evidence.owners(f"{prefix}classes"),
            "category_id": evidence[f"{prefix}classes"],
            "bbox": corners_to_xywh(evidence[f"{prefix}boxes"]),
        }
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True), id=n) for n, row in enumerate(rows, 1)]

    crowd = evidence["truth_crowd"].astype(int)
    labels = hotcoco.COCO(
        {
            "images": [{"id": n, "height": SIZE[0], "width": SIZE[1]} for n in range(IMAGES)],
            "categories": [{"id": n, "name": str(n)} for n in range(CLASSES)],
            "annotations": objects("truth_", area=evidence["truth_areas"], iscrowd=crowd),
        }
    )
    found = labels.load_res(objects("", score=evidence["scores"]))
    evaluation = hotcoco.COCOeval(labels, found, "bbox")
    evaluation.evaluate()
    return evaluation


if __name__ == "__main__":
    for tool, seconds in measure(*map(int, sys.argv[1:])).items():
        print(f"{tool}: {seconds:.1f} s")
