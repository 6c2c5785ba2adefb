"""analytics.json: what the plots show, as data."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from deployval.report.analytics.matches import ERROR_KINDS
from deployval.report.analytics.views import ObjectView, View
from deployval.runs.chunks import atomic_file

ANALYTICS_FILE = "analytics.json"


def write_analytics(views: Sequence[View], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with atomic_file(folder / ANALYTICS_FILE) as file:
        file.write(msgspec.json.encode({view.name: _as_data(view) for view in views}) + b"\n")


def _as_data(view: View) -> dict[str, Any]:
    names = (*view.task.scoring.names, None)
    cells, counts = np.unique(view.confusions(), axis=0, return_counts=True)
    images = zip(view.evidence.images, view.image_counts.tolist(), strict=True)
    data = {
        "rule": view.cut_rule,
        "total": _rates(*view.image_counts.sum(axis=0).tolist()),
        "classes": [
            {"name": score.name, "instances": score.instances, **score.values}
            for score in view.scores.per_class
        ],
        # The background is null, since a class may be called "background".
        "confusions": [
            {"predicted": names[row], "true": names[column], "count": int(count)}
            for (row, column), count in zip(cells, counts, strict=True)
        ],
        "images": {image.name: _rates(*tally) for image, tally in images},
    }
    if isinstance(view, ObjectView):
        errors = dict(zip(ERROR_KINDS, view.errors_by_kind().tolist(), strict=True))
        return {"best_confidence": view.best_cut, "errors": errors, **data}
    return data


def _rates(tp: int, fp: int, fn: int) -> dict[str, float]:
    return {
        "tp": tp,
        "fp": fp,
        "fn": fn,
        "precision": tp / max(tp + fp, 1),
        "recall": tp / max(tp + fn, 1),
        "f1": 2 * tp / max(2 * tp + fp + fn, 1),
    }
