"""LibreYOLO's checkpoints and live models, set up by LibreYOLO's own ONNX exporter.

Each family has its own wrapper, output names and metadata, and no public call returns them. So an
export is started, and stopped at the point where it has settled all three and would trace.
"""

from __future__ import annotations

import copy
import logging
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from types import FunctionType
from typing import Any
from unittest import mock

from deployval_engines.checkpoints.checkpoint import Checkpoint, Source
from deployval_engines.errors import EngineError
from deployval_engines.packages import require
from deployval_engines.protocol import TensorSpec


class _ReadyToTrace(BaseException):
    """Not an Exception, which the exporter might catch."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint


def recognizes(source: Source) -> bool:
    if source.module is not None:
        return hasattr(source.module, "FAMILY") and "libreyolo" in source.packages
    if source.file is None or not isinstance(source.contents, dict):
        return False
    return "model_family" in source.contents or source.file.name.lower().startswith("libre")


def load(source: Source) -> Checkpoint:
    with _quiet():
        package = require("libreyolo", purpose=f"Opening {source}", install="libreyolo")
        if source.file is None:
            model = copy.copy(source.module)
            model.model = copy.deepcopy(model.model)  # exporting merges and fuses layers
        else:
            model = package.LibreYOLO(str(source.file.absolute()), device="cpu")
        return _as_exported(model, source)


def _as_exported(model: Any, source: Source) -> Checkpoint:
    def stop(network: Any, example: Any, **export: Any) -> None:
        raise _ReadyToTrace(_checkpoint(network, example, export, source))

    size = {"imgsz": source.image_size} if source.image_size else {}
    if source.image_size and len(set(source.image_size)) == 1:
        size = {"imgsz": source.image_size[0]}  # type: ignore[dict-item]
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            mock.patch("libreyolo.export.onnx._export_onnx_graph", stop),
        ):
            model.export(format="onnx", output_path=f"{folder}/model.onnx", simplify=False, **size)
    except _ReadyToTrace as ready:
        return ready.checkpoint
    except NotImplementedError as error:
        reason = f"LibreYOLO cannot export it ({error})"
    else:
        reason = "it has an exporter of its own; validate its ONNX export"
    raise EngineError(
        f"LibreYOLO's family {model.FAMILY!r} is not supported as a PyTorch model for the task "
        f"{model.task}: {reason}."
    )


def _checkpoint(
    network: Any, example: Any, export: Mapping[str, Any], source: Source
) -> Checkpoint:
    network = copy.deepcopy(network)  # the exporter undoes its changes as it unwinds
    for layer in network.modules():
        # Put there only for tracing, and tied to the original's weights.
        if isinstance(vars(layer).get("forward"), FunctionType):
            del layer.forward
    name = export["input_names"][0]
    free = (export["dynamic_axes"] or {}).get(name, {})
    shape = tuple(None if axis in free else side for axis, side in enumerate(example.shape))
    return Checkpoint(
        network,
        (TensorSpec(name, "float32", shape),),
        output_names=tuple(export["output_names"]),
        metadata=dict(export["metadata"]),
        files=source.files,
    )


@contextmanager
def _quiet() -> Iterator[None]:
    """Nothing is being exported, and standard output may be holding a JSON document."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.INFO))
    try:
        with redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*forcing dynamic")
            yield
    finally:
        logging.disable(before)
