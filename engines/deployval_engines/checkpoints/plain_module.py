"""A module that no maker's opener knows: the caller's own, or one that was saved whole."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import torch

from deployval_engines.checkpoints.checkpoint import Checkpoint, Source
from deployval_engines.errors import EngineError
from deployval_engines.protocol import TensorSpec

IMAGES = TensorSpec("images", "float32", (None, 3, None, None))


def recognizes(source: Source) -> bool:
    return source.module is not None or source.file is not None


def load(source: Source) -> Checkpoint:
    module = _saved_module(source) if source.module is None else source.module
    per_image = any(
        cls.__module__.startswith("torchvision.models.detection") for cls in type(module).__mro__
    )
    required = [
        parameter.name
        for parameter in inspect.signature(module.forward).parameters.values()
        if parameter.default is parameter.empty
        and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    ]
    return Checkpoint(
        module,
        guessed_inputs(required),
        metadata=_torchvision_metadata(module) if per_image else {},
        files=source.files,
        max_batch=1 if per_image else None,
        inputs_known=False,
        takes_image_list=per_image,
        kind="eager" if source.module is None else "live",
    )


def guessed_inputs(parameters: Sequence[str]) -> tuple[TensorSpec, ...]:
    """Images first; further parameters keep their names."""
    return (IMAGES, *(TensorSpec(name, "float32", None) for name in parameters[1:]))


def _torchvision_metadata(module: Any) -> dict[str, str]:
    heads = getattr(module, "roi_heads", module)
    task = "pose" if getattr(heads, "keypoint_predictor", None) else "detect"
    task = "segment" if getattr(heads, "mask_predictor", None) else task
    found = {"score_threshold": getattr(heads, "score_thresh", None)}
    for name, layer in module.named_modules():
        if name.endswith("box_predictor.cls_score"):
            found["num_classes"] = getattr(layer, "out_features", None)
        elif name.endswith("classification_head"):
            found["num_classes"] = getattr(
                layer, "num_classes", getattr(layer, "num_columns", None)
            )
    known = {key: str(value) for key, value in found.items() if value is not None}
    return {"author": "torchvision", "task": task, **known}


def _saved_module(source: Source) -> Any:
    contents = source.contents
    candidates = [contents.get("ema"), contents.get("model")] if isinstance(contents, dict) else []
    for candidate in (contents, *candidates):
        if isinstance(candidate, torch.nn.Module):
            return candidate
    raise EngineError(
        f"{source} holds weights, but not a model to put them in. Build the model in Python, load "
        "the weights and pass the torch.nn.Module, or export it to ONNX."
    )
