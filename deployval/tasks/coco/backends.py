"""The three scorers behind one call."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import io
import os
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from deployval.core.arrays import Array
from deployval.core.errors import OptionError
from deployval.core.predictions import Rows
from deployval_engines.packages import require

BACKENDS = ("hotcoco", "faster-coco-eval", "pycocotools")
_PAIRS_AT_ONCE = 40_000_000  # 8 bytes each


@dataclass(frozen=True)
class Objects(Rows):
    """Truths or detections. Images and classes are places, counted from 0."""

    images: Array
    classes: Array
    xywh: Array
    areas: Array | None = None  # truths
    crowd: Array | None = None  # truths
    scores: Array | None = None  # detections
    masks: Array | None = None  # compressed RLE bytes
    keypoints: Array | None = None  # n x k x 3


@dataclass(frozen=True)
class Protocol:
    iou_type: str  # "bbox", "segm" or "keypoints"
    caps: tuple[int, ...]  # rising
    image_sizes: Sequence[tuple[int, int]]
    sigmas: Sequence[float] | None = None


def choose_backend(eval_backend: str | None, faster_coco_eval: bool | None) -> str:
    """The environment overrides the options."""
    chosen = os.environ.get("DEPLOYVAL_EVAL_BACKEND")
    switch = os.environ.get("LIBREYOLO_FASTER_COCO_EVAL")
    if not chosen and switch is not None:
        eval_backend, faster_coco_eval = None, switch.strip().lower() in ("1", "true", "yes", "on")
    chosen = chosen or eval_backend
    if chosen and chosen not in BACKENDS:
        raise OptionError(f"The scorer {chosen!r} is not one of: {', '.join(BACKENDS)}.")
    if chosen or faster_coco_eval is None:
        return chosen or "hotcoco"
    if faster_coco_eval and importlib.util.find_spec("faster_coco_eval"):
        return "faster-coco-eval"
    if faster_coco_eval:
        _warn_of_slow_scorer()
    return "pycocotools"


@cache
def _warn_of_slow_scorer() -> None:
    message = (
        "faster-coco-eval is missing, so pycocotools scores. Run: pip install faster-coco-eval"
    )
    warnings.warn(message, stacklevel=1)


def describe_backend(backend: str) -> str:
    return f"{backend} {importlib.metadata.version(backend)}"


def accumulate(
    backend: str, truths: Objects, detections: Objects, protocol: Protocol
) -> tuple[Array, Array]:
    """COCOeval's precision and recall arrays, for the classes in `truths` in rising order."""
    # Ids count from 1 throughout, since the scorers read an id of 0 as "unmatched".
    images = [
        dict(id=i + 1, height=protocol.image_sizes[i][0], width=protocol.image_sizes[i][1])
        for i in np.union1d(truths.images, detections.images).tolist()
    ]
    categories = [dict(id=c + 1, name=str(c)) for c in np.unique(truths.classes).tolist()]
    coco, evaluator = _classes_of(backend)

    def dataset(objects: Objects) -> Any:
        annotations = coco_annotations(objects, protocol)
        loaded = coco()
        loaded.dataset = dict(images=images, categories=categories, annotations=annotations)
        loaded.createIndex()
        return loaded

    def evaluated(labeled: Any, found: Any) -> Any:
        evaluation = evaluator(labeled, found, protocol.iou_type)
        evaluation.params.maxDets = list(protocol.caps)
        if protocol.sigmas is not None:
            evaluation.params.kpt_oks_sigmas = np.array(protocol.sigmas)
        evaluation.evaluate()
        return evaluation

    with redirect_stdout(io.StringIO()):
        if (backend, protocol.iou_type) != ("hotcoco", "bbox"):
            evaluation = evaluated(dataset(truths), dataset(detections))
        elif _pair_count(truths, detections) > _PAIRS_AT_ONCE:
            evaluation = _streamed(images, categories, truths, detections, protocol)
        else:
            evaluation = evaluated(*_from_arrays(coco, images, categories, truths, detections))
        evaluation.accumulate()
    arrays = evaluation.eval
    return np.asarray(arrays["precision"]), np.asarray(arrays["recall"])


def _classes_of(backend: str) -> tuple[Any, Any]:
    def module(name: str) -> Any:
        return require(name, purpose="This scorer", install=backend)

    if backend == "pycocotools":
        return module("pycocotools.coco").COCO, module("pycocotools.cocoeval").COCOeval
    if backend == "faster-coco-eval":
        return module("faster_coco_eval").COCO, module("faster_coco_eval").COCOeval_faster
    return module("hotcoco").COCO, module("hotcoco").COCOeval


def _from_arrays(
    coco: Any, images: list[Any], categories: list[Any], truths: Objects, found: Objects
) -> tuple[Any, Any]:
    ids = (truths.images + 1, truths.classes + 1)
    labeled = coco.from_arrays(
        images, categories, *ids, truths.xywh, area=truths.areas, iscrowd=truths.crowd
    )
    return labeled, labeled.load_res(_results_table(found))


def _results_table(found: Objects) -> Array:
    assert found.scores is not None
    return np.column_stack([found.images + 1, found.xywh, found.scores, found.classes + 1])


def _pair_count(truths: Objects, found: Objects) -> int:
    """Of a truth and a detection in one image and class."""
    width = int(truths.classes.max()) + 1
    labeled, wanted = (
        side.images.astype(np.int64) * width + side.classes for side in (truths, found)
    )
    labeled.sort()
    return int((labeled.searchsorted(wanted, "right") - labeled.searchsorted(wanted)).sum())


def _streamed(
    images: list[Any], categories: list[Any], truths: Objects, found: Objects, protocol: Protocol
) -> Any:
    """hotcoco a few images at a time, since otherwise it keeps the overlap of every pair."""
    import hotcoco

    settings = hotcoco.Params("bbox")
    settings.max_dets = list(protocol.caps)
    stream = hotcoco.StreamingEval(categories, "bbox", params=settings)
    step = max(len(images) * _PAIRS_AT_ONCE // (4 * _pair_count(truths, found)), 1)
    for start in range(0, len(images), step):
        some = images[start : start + step]
        labeled, predicted = (
            side.take((side.images >= some[0]["id"] - 1) & (side.images < some[-1]["id"]))
            for side in (truths, found)
        )
        stream.update(some, coco_annotations(labeled, protocol), _results_table(predicted))
    return stream.finalize()


def coco_annotations(objects: Objects, protocol: Protocol) -> list[dict[str, Any]]:
    count = len(objects.images)
    areas = objects.xywh[:, 2] * objects.xywh[:, 3] if objects.areas is None else objects.areas
    columns: dict[str, Any] = {
        "id": range(1, count + 1),
        "image_id": (objects.images + 1).tolist(),
        "category_id": (objects.classes + 1).tolist(),
        "bbox": objects.xywh.tolist(),
        "area": areas.tolist(),
        "iscrowd": [0] * count if objects.crowd is None else objects.crowd.astype(int).tolist(),
    }
    if objects.scores is not None:
        columns["score"] = objects.scores.tolist()
    if objects.masks is not None:
        columns["segmentation"] = [
            dict(size=list(protocol.image_sizes[image]), counts=counts)
            for image, counts in zip(objects.images.tolist(), objects.masks, strict=True)
        ]
    if objects.keypoints is not None and count:
        columns["keypoints"] = objects.keypoints.reshape(count, -1).tolist()
        columns["num_keypoints"] = (objects.keypoints[..., 2] > 0).sum(axis=1).tolist()
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
