"""A small model and generated images for each dense task and OCR, and a timed call of each tool."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from tests.support import dense_peer, image_peer
from tests.support.task_cases import images, maps

IMAGES = 200
VGA = (480, 640)


def _street_scenes():
    """With 19 classes, as Cityscapes has, at a quarter of the input's resolution."""
    colors = np.concatenate([maps.COLORS, np.random.default_rng(0).integers(0, 256, (14, 3))])
    names = (*maps.REGIONS, *(f"other {index}" for index in range(14)))

    def write_data(folder, *arguments):
        maps.semantic_data(folder, *arguments)
        return maps.save_yaml(folder, names=list(names), masks_dir="masks")

    layer = maps.nearest_color(colors)
    return replace(maps.SEMANTIC, write_data=write_data, layer=layer, stride=4, names=names)


# The case, the size of its targets, and an input size that LibreYOLO's models have for the task.
WORKLOADS = {
    workload[0].name: workload
    for workload in (
        (_street_scenes(), VGA, 512),
        (replace(maps.PANOPTIC, stride=4), VGA, 640),
        (replace(maps.DEPTH, stride=1), VGA, 384),
        (replace(maps.NORMAL, stride=1), VGA, 518),
        (maps.POINT, VGA, 192),
        (images.EDGE, (321, 481), 352),  # as in BSDS500
        (images.RESTORE, VGA, 64),
        (images.ALBEDO, VGA, 512),
        (images.MATTE, VGA, 1024),
        (images.OCR, VGA, 960),
    )
}


def prepare(task, folder):
    """The model, the options that deployval needs for it, and datasets of 1 and of all images."""
    case, size, side = WORKLOADS[task]
    folder.mkdir(parents=True)
    if isinstance(case, maps.Case):
        model, options = dense_peer.shared_model(case, folder, side), {}
    else:
        model, options = image_peer.shared_model(case, folder, side)
    return model, options, [case.data(folder / str(n), n, size) for n in (1, IMAGES)]


def ours(task, model, data, options, workers):
    """The seconds outside inference and inside it."""
    from deployval import Model

    started = time.perf_counter()
    serial = {"workers": 0, "threads": 1} if workers == 0 else {}
    metrics = Model(model).val(data, verbose=False, **options, **serial)
    inference = metrics["speed/inference_ms"] * metrics["speed/images_seen"] / 1000
    return time.perf_counter() - started - inference, inference


def libreyolo(task, model, data, options, workers):
    case, _, side = WORKLOADS[task]
    if isinstance(case, maps.Case):
        return dense_peer.libreyolo_val(case, model, data, Path("peer"), side, workers)[1]
    arguments = model, data, Path("peer"), side, options.get("recognizer"), workers
    return image_peer.libreyolo_val(task, *arguments)[1]
