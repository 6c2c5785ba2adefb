"""The worst images of a task whose maps are not stored: they are predicted once more."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from deployval.core.arrays import Image
from deployval.core.opencv import cv2, single_threaded
from deployval.core.truths import ImageRef
from deployval.pipeline.clock import Clock
from deployval.pipeline.plan import Plan
from deployval.pipeline.predictor import Predictor
from deployval.pipeline.workers import in_any_order
from deployval.runs.run import Run
from deployval.runs.worst import gallery_paths

_PANEL_HEIGHT = 320
_CAPTION_HEIGHT = 26


def draw_gallery(run: Run, plan: Plan, predictor: Predictor, workers: int) -> None:
    paths = gallery_paths(run, plan.options.plot_samples)

    def draw(image: ImageRef) -> None:
        example = plan.dataset.load(image.index)
        prediction = plan.scored(predictor([example.image], Clock())[0])
        panels = plan.task.panels(example.image, prediction, plan.scored_truth(example.truth))
        sheet = side_by_side({"input": example.image, **panels})
        paths[image].parent.mkdir(parents=True, exist_ok=True)
        paths[image].write_bytes(cv2.imencode(".jpg", sheet)[1].tobytes())

    with single_threaded():
        list(in_any_order(draw, paths, workers))


def side_by_side(panels: Mapping[str, Image]) -> Image:
    columns = []
    for caption, panel in panels.items():
        width = int(np.clip(round(panel.shape[1] * _PANEL_HEIGHT / panel.shape[0]), 1, 2000))
        shown = cv2.resize(panel, (width, _PANEL_HEIGHT), interpolation=cv2.INTER_AREA)
        column = cv2.copyMakeBorder(
            shown, _CAPTION_HEIGHT, 0, 2, 2, cv2.BORDER_CONSTANT, value=(255, 255, 255)
        )
        cv2.putText(column, caption, (6, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (0, 0, 0), 1, 16)
        columns.append(column)
    return np.concatenate(columns, axis=1)
