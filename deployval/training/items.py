"""What loaders yield, as our images and truths."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from deployval.core.arrays import Array, Image, Size
from deployval.core.errors import DatasetError, abridged
from deployval.core.masks import object_column
from deployval.core.truths import ClassTruth, InstanceTruth
from deployval.datasets.columns import box_areas
from deployval.datasets.images import read_image

# For the tasks that a mapping can describe, what it holds besides boxes and labels.
EXTRA_FIELDS = {"detect": (), "point": (), "segment": ("masks",), "pose": ("keypoints",)}


def as_array(value: Any) -> Array:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if str(value.dtype).endswith("float16") else value
    return np.asarray(value)


def pairs_in(item: Any) -> list[tuple[Any, Any]]:
    """An item is (image, target), or a batch as (images, targets)."""
    if not isinstance(item, (tuple, list)) or len(item) != 2:
        raise DatasetError(
            f"The loader gave a {type(item).__name__}, not (image, target) or (images, targets)."
        )
    images, targets = item
    if not isinstance(images, (tuple, list)) and getattr(images, "ndim", 0) != 4:
        return [(images, targets)]
    if isinstance(targets, Mapping):  # as PyTorch's default collation stacks them
        targets = [{k: v[slot] for k, v in targets.items()} for slot in range(len(images))]
    if len(images) != len(targets):
        raise DatasetError(f"The loader gave {len(images)} images with {len(targets)} targets.")
    return list(zip(images, targets, strict=True))


def snapshot(value: Any) -> Any:
    """A loader may refill its arrays for the next item while this one waits for a worker."""
    if isinstance(value, dict):
        twin = copy.copy(value)
        twin.update({name: snapshot(field) for name, field in value.items()})
        return twin
    if hasattr(value, "clone"):
        return value.clone()
    return value.copy() if isinstance(value, (np.ndarray, list)) else value


def as_image(image: Any) -> Image:
    """From a path, a Pillow image, or RGB pixels: 0-255 as uint8, or 0-1 as floats."""
    if isinstance(image, (str, os.PathLike)):
        return read_image(Path(image), None, None)[0]
    pixels = as_array(image.convert("RGB") if hasattr(image, "convert") else image)
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3) and pixels.shape[2] not in (1, 3):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.dtype.kind == "f" and pixels.size and pixels.min() >= 0 and pixels.max() <= 1:
        pixels = np.rint(pixels * 255).astype(np.uint8)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] not in (1, 3):
        raise DatasetError(
            f"The loader gave an image of {pixels.dtype} {list(pixels.shape)}. Expected RGB as "
            "uint8, or as floats in 0-1. A batch that is already resized and normalized needs "
            "orig_size (width, height) in each target."
        )
    return np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3))[..., ::-1])


def as_truth(target: Any, size: Size, names: Sequence[str], task: str) -> Any:
    """A mapping with boxes and labels, a class, or a truth of our own types."""
    if hasattr(target, "relabeled"):
        return target
    if task not in EXTRA_FIELDS:
        return _class_truth(target, names, task)
    needed = ("boxes", "labels", *EXTRA_FIELDS[task])
    if not isinstance(target, Mapping) or not set(needed) <= target.keys():
        found = f"has {abridged(target)}" if isinstance(target, Mapping) else f"is {target!r:.80}"
        raise DatasetError(f"A target must be a mapping with {abridged(needed)}, but {found}.")
    classes = _classes(target["labels"], names)
    for name in target.keys() & {"area", "iscrowd", *EXTRA_FIELDS[task]}:
        if len(target[name]) != len(classes):
            raise DatasetError(
                f"A target has {len(classes)} labels, but {len(target[name])} {name}."
            )
    # torchvision's boxes say how they are meant.
    layout = getattr(getattr(target["boxes"], "format", None), "name", "XYXY")
    if layout != "XYXY":
        raise DatasetError(
            f"A target's boxes must be x1, y1, x2, y2, but their format is {layout}."
        )
    boxes = _corners(as_array(target["boxes"]).astype(np.float64), len(classes), size)
    return InstanceTruth(
        boxes,
        classes,
        as_array(target.get("area", box_areas(boxes))).astype(np.float64),
        as_array(target.get("iscrowd", np.zeros(len(boxes)))).astype(bool),
        masks=encoded_masks(target["masks"], size) if "masks" in target else None,
        keypoints=as_array(target["keypoints"]).astype(float) if "keypoints" in target else None,
    )


def _class_truth(target: Any, names: Sequence[str], task: str) -> ClassTruth:
    if task != "classify":
        raise DatasetError(f"A loader's labels cannot be read for the task {task}. Pass data.")
    if target is None or isinstance(target, Mapping) or as_array(target).size != 1:
        raise DatasetError(
            f"A target must be one class, as its id or name and not one-hot, but is {target!r:.80}."
        )
    return ClassTruth(int(_classes(target, names)[0]))


def encoded_masks(masks: Any, size: Size) -> Array:
    """From n x h x w or n x 1 x h x w, as probabilities or booleans."""
    from hotcoco import mask as codec

    encoded = []
    for mask in masks:
        plane = as_array(mask)
        if plane.shape[-2:] != size:
            raise DatasetError(f"A mask is {plane.shape[-2:]}, but its image is {size}.")
        encoded.append(codec.encode(np.asfortranarray(plane.reshape(size) > 0.5, np.uint8)))
    return object_column([rle["counts"] for rle in encoded])


def _classes(labels: Any, names: Sequence[str]) -> Array:
    listed = as_array(labels).reshape(-1).tolist()
    unknown = [x for x in listed if x not in (names if isinstance(x, str) else range(len(names)))]
    if unknown:
        raise DatasetError(
            f"The loader labels {abridged(unknown)}, but the classes are 0 to {len(names) - 1}: "
            f"{abridged(names)}. Give the loader, or its dataset, a list called names."
        )
    return np.array([names.index(x) if isinstance(x, str) else x for x in listed], np.int32)


def _corners(boxes: Array, count: int, size: Size) -> Array:
    if boxes.size != 4 * count:
        raise DatasetError(f"A target has {count} labels, but boxes of shape {list(boxes.shape)}.")
    boxes = boxes.reshape(-1, 4)
    in_shares = count and boxes.max() <= 1 < min(size)
    if in_shares or not (np.isfinite(boxes).all() and (boxes[:, 2:] >= boxes[:, :2]).all()):
        raise DatasetError(
            f"A target's boxes must be x1, y1, x2, y2 in pixels, but are {boxes[:2].tolist()}."
        )
    return boxes
