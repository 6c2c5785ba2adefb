"""Find a score threshold inside a model. It cuts off the end of the precision-recall curve."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import astuple

from deployval.core.limits import Limits
from deployval.recipes.functions import OwnDecode
from deployval.recipes.head import Head
from deployval.recipes.heads.final_boxes import BoxLists, FinalRows
from deployval.recipes.subject import Subject
from deployval_engines.onnx_graph import OnnxGraph

_NMS_OPS = ("NonMaxSuppression", "EfficientNMS", "BatchedNMS")
_ADVICE = "That lowers the mAP of its final boxes; to avoid it, export with conf=0.001 or no NMS."


def baked_threshold_notes(model: Subject, head: Head) -> tuple[str, ...]:
    threshold = _declared_threshold(model)
    if threshold is None and _reads_final_boxes(head):
        threshold = _graph_threshold(model)
    if threshold is not None:
        note = f"The model drops scores below {threshold:.3g} by itself. {_ADVICE}"
        return (note,) if threshold > 1.01 * Limits.conf else ()
    counts_boxes = any(spec.name.startswith("num_det") for spec in model.info.outputs)
    if counts_boxes or _declares_nms(model):
        return (f"NMS is inside the model, with a score threshold that is often 0.25. {_ADVICE}",)
    return ()


def _declared_threshold(model: Subject) -> float | None:
    values = (model.literal(key) for key in ("nms_conf", "score_threshold"))
    return next((value for value in values if isinstance(value, (int, float))), None)


def _graph_threshold(model: Subject) -> float | None:
    file = model.onnx_file
    if file and (_declares_nms(model) or _mentions_nms(file)) and model.graph:
        return max((value for value in _thresholds(model.graph) if 0 <= value < 1), default=None)
    return None


def _reads_final_boxes(head: Head) -> bool:
    inner = (part for part in astuple(head) if isinstance(part, Head))
    return isinstance(head, (FinalRows, BoxLists, OwnDecode)) or any(map(_reads_final_boxes, inner))


def _declares_nms(model: Subject) -> bool:
    metadata = model.info.metadata
    return "'nms': True" in metadata.get("args", "") or metadata.get("nms", "").lower() == "true"


def _mentions_nms(file: Path) -> bool:
    """Quicker than reading the graph."""
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return any(data.find(op.encode()) >= 0 for op in _NMS_OPS)


def _thresholds(graph: OnnxGraph) -> Iterator[float]:
    """NMS has its own, but PyTorch models filter before it, as `scores > threshold`."""
    for node in graph.nodes:
        for name in ("score_threshold", "scoreThreshold"):
            if isinstance(node.attributes.get(name), float):
                yield node.attributes[name]
        operand = {"NonMaxSuppression": 4, "Greater": 1}.get(node.op, len(node.inputs))
        for name in node.inputs[operand : operand + 1]:
            constant = graph.constants.get(name)
            if constant and constant.values and len(constant.values) == 1:
                yield constant.values[0]
