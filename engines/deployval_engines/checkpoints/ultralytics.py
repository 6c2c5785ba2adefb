"""Ultralytics checkpoints and live models, set up as their default ONNX export is."""

from __future__ import annotations

import copy
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from deployval_engines.checkpoints import pickles
from deployval_engines.checkpoints.checkpoint import Checkpoint, Source
from deployval_engines.errors import EngineError
from deployval_engines.metadata import as_onnx_metadata
from deployval_engines.packages import require
from deployval_engines.protocol import TensorSpec

_QUIET_AND_OFFLINE = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
_RENAMED = {
    "ultralytics.nn.modules.block.Silence": "torch.nn.Identity",
    "ultralytics.nn.tasks.YOLOv10DetectionModel": "ultralytics.nn.tasks.DetectionModel",
}
_MAX_DETECTIONS = 300


def recognizes(source: Source) -> bool:
    if source.module is not None:
        return _network(source.module) is not None
    return any(name.startswith("ultralytics.nn.") for name in source.pickled_names)


def load(source: Source) -> Checkpoint:
    version = _import_ultralytics().__version__
    if source.module is None:
        network, train_args = _read(source)
    else:
        network, train_args = copy.deepcopy(_network(source.module)), {}
    own_args = getattr(network, "args", None) or {}
    args = {**(own_args if isinstance(own_args, dict) else vars(own_args)), **train_args}
    stride = int(max(getattr(network, "stride", [32])))
    size = _image_size(args.get("imgsz") or 640, stride)
    network = _as_exported(network, size)
    channels = network.yaml.get("channels", 3)
    native = {
        "author": "Ultralytics",
        "version": version,
        "stride": stride,
        "batch": 1,
        "imgsz": size,
        "channels": channels,
        "args": {"batch": 1, "nms": None, "dynamic": True},
        **_head_metadata(network),
    }
    images = TensorSpec("images", "float32", (None, channels, None, None))
    return Checkpoint(network, (images,), metadata=as_onnx_metadata(native), files=source.files)


def _network(module: Any) -> Any:
    """The network itself, or the one inside a YOLO object."""
    for candidate in (module, vars(module).get("_modules", {}).get("model")):
        packages = {cls.__module__ for cls in type(candidate).__mro__}
        if "ultralytics.nn.tasks" in packages:
            return candidate
        if "ultralytics.engine.model" not in packages:
            break
    return None


def _read(source: Source) -> tuple[Any, dict[str, Any]]:
    contents = pickles.load(
        source.model,
        source.pickled_names,
        trust=source.trust,
        layers=("ultralytics.nn.modules.", "ultralytics.nn.tasks."),
        leftovers=("ultralytics.utils.", "ultralytics.yolo.utils."),
        renamed=_RENAMED,
    )
    saved = contents if isinstance(contents, dict) else {"model": contents}
    network = _network(saved.get("ema") or saved.get("model") or torch.nn.Identity())
    if network is None:
        raise EngineError(
            f"{source} has Ultralytics' layers, but no model under 'ema' or 'model'. "
            "Save it with model.save(), or pass the torch.nn.Module."
        )
    if saved.get("modelopt"):
        raise EngineError(
            f"{source} was trained with quantization, which is not restored here, so it would "
            "score as another model. Pass YOLO(path) in Python, or validate its ONNX export."
        )
    return network, saved.get("train_args") or {}


def _image_size(imgsz: Any, stride: int) -> list[int]:
    sides = list(imgsz) if isinstance(imgsz, (list, tuple)) else [imgsz]
    return [-(-int(side) // stride) * stride for side in (sides[0], sides[-1])]


def _as_exported(network: Any, size: list[int]) -> Any:
    network = network.float().eval().requires_grad_(False)
    if getattr(network, "end2end", False):
        network.end2end = False  # the default export has the raw head, if the file still holds it
    network = network.fuse(verbose=False)
    head = network.model[-1]
    head.export, head.format = True, "onnx"
    head.dynamic = head.xyxy = head.agnostic_nms = False
    head.shape = head.shapes = None  # anchors cached in training may be FP16
    anchors = sum((size[0] // int(s)) * (size[1] // int(s)) for s in getattr(head, "stride", ()))
    head.max_det = min(_MAX_DETECTIONS, anchors or _MAX_DETECTIONS)
    return network


def _head_metadata(network: Any) -> dict[str, Any]:
    from ultralytics.nn.autobackend import check_class_names
    from ultralytics.nn.tasks import guess_model_task

    head = network.model[-1]
    metadata = {
        "task": getattr(network, "task", None) or guess_model_task(network),
        "head": type(head).__name__,
        "end2end": bool(getattr(network, "end2end", False)),
    }
    for key, value in {
        "names": getattr(network, "names", None) and check_class_names(network.names),
        "kpt_shape": list(getattr(head, "kpt_shape", ())),
        "kpt_names": getattr(network, "kpt_names", None),
    }.items():
        if value:
            metadata[key] = value
    return metadata


def _import_ultralytics() -> Any:
    if "ultralytics" in sys.modules:
        return sys.modules["ultralytics"]
    with _process_left_as_found():
        os.environ.update(_QUIET_AND_OFFLINE)
        package = require(
            "ultralytics", purpose="Opening an Ultralytics checkpoint", install="ultralytics"
        )
    logging.getLogger("ultralytics").setLevel(logging.WARNING)
    for handler in logging.getLogger("ultralytics").handlers:
        if isinstance(handler, logging.StreamHandler):
            handler.setStream(sys.stderr)  # standard output may be holding a JSON document
    return package


@contextmanager
def _process_left_as_found() -> Iterator[None]:
    """Importing Ultralytics changes how the whole process prints arrays and opens images."""
    image = require("PIL.Image", purpose="Opening an Ultralytics checkpoint", install="ultralytics")
    environment, open_image = dict(os.environ), image.open
    try:
        with np.printoptions():
            yield
    finally:
        image.open = open_image
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
