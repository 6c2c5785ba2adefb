"""A score floor or a count ceiling inside the graph, which cuts off the curve that AP is under."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from deployval.core.arrays import Array
from deployval.diagnosis.case import Case
from deployval.diagnosis.findings import Finding
from deployval.diagnosis.probe import Probe, Stage
from deployval.diagnosis.readings import plain_box_head, readings

CAUSE = "baked_threshold"
_LEAST_FLOOR = 0.009
_STILL_LIKELY = 0.05  # where the last row that fits scores this, real objects were left out
_COCO_CAP = 100
_AT_ONCE = 8


def examine(case: Case) -> Iterator[Finding]:
    if "output_quantization" in case.causes:  # a coarse step is a floor too
        return
    images, rows = case.sample.search + case.sample.held_out[:_AT_ONCE], []
    for start in range(0, len(images), _AT_ONCE):
        for reading in readings(case, images[start : start + _AT_ONCE]):
            parts = (
                reading.row_scores() if reading.boxes is not None else [reading.parts["scores"][0]]
            )
            if reading.boxes is not None or reading.activation == "none":
                rows.append([*parts, np.prod(np.maximum(parts, 0), axis=0)])
    if not rows:
        return
    by_part = [[np.where(row > 1e-12, row, 0) for row in part] for part in zip(*rows, strict=True)]
    floor = max(_floor(part) for part in by_part)
    has_floor = floor > max(_LEAST_FLOOR, 2 * case.subject.trials.limits.conf)
    ceiling = _ceiling(case, by_part[-1], has_floor)
    if ceiling:
        yield ceiling
    elif has_floor:
        yield Finding(
            cause=CAUSE,
            evidence=(
                f"On {len(rows)} images, no score lies between 0 and {floor:.3f}: the graph drops "
                "whatever is less confident, and the metric counts on those predictions too."
            ),
            fix=(
                "To validate, export with a confidence threshold of 0.001, or without NMS. To "
                f"judge this file as it will ship, pass --conf {floor:.2g} to its reference too."
            ),
            figures={"floor": floor},
        )


def _floor(scores: list[Array]) -> float:
    """The least score above zero, if rows are blanked or left out; else 0."""
    joined = np.concatenate(scores)
    is_cut = not joined.all() or len({len(row) for row in scores}) > 1
    return float(joined[joined > 0].min()) if is_cut and np.count_nonzero(joined) >= 4 else 0.0


def _ceiling(case: Case, scores: list[Array], has_floor: bool) -> Finding | None:
    head = plain_box_head(case.recipe)
    counts = np.array([np.count_nonzero(row) for row in scores])
    most = int(counts.max())
    # Before NMS, one object takes several rows.
    enough = min(_COCO_CAP, case.subject.trials.limits.max_det) * (
        4 if getattr(head, "nms", 0) else 1
    )
    if head is None or not 0 < most < enough:
        return None
    weakest = [row[row > 0].min() for row in scores if np.count_nonzero(row) == most]
    cut = [score for score in weakest if score >= _STILL_LIKELY]
    # Above a floor, a few images share the highest count by chance.
    if len(cut) < max(2, len(scores) * (0.4 if has_floor else 0.1)):
        return None
    return Finding(
        cause=CAUSE,
        evidence=(
            f"No image gets more than {most} boxes. {len(cut)} of {len(scores)} images reach that "
            f"count while their last box still scores {np.median(cut):.2f} (median), so the graph "
            "leaves likely objects out."
        ),
        fix="Export with room for 300 detections and a threshold of 0.001, or without NMS.",
        figures={"ceiling": most, "images_at_ceiling": len(cut)},
    )


PROBE = Probe("for thresholds in the graph", Stage.MENDED, examine)
