"""TorchScript, with the metadata that makers embed in it."""

from __future__ import annotations

import json
import warnings
import zipfile
from typing import Any

import torch

from deployval_engines.checkpoints.checkpoint import Checkpoint, Source
from deployval_engines.checkpoints.plain_module import guessed_inputs
from deployval_engines.metadata import as_onnx_metadata
from deployval_engines.protocol import TensorSpec


def recognizes(source: Source) -> bool:
    return "constants.pkl" in source.members or isinstance(source.module, torch.jit.ScriptModule)


def load(source: Source) -> Checkpoint:
    module, native = (source.module, {}) if source.file is None else _read(source)
    arguments = [a for a in module.forward.schema.arguments[1:] if not a.has_default_value()]
    per_image = bool(arguments) and str(arguments[0].type) == "List[Tensor]"
    traced = _traced_input(native) if len(arguments) == 1 else None
    return Checkpoint(
        module,
        (traced,) if traced else guessed_inputs([argument.name for argument in arguments]),
        metadata=as_onnx_metadata(native),
        files=source.files,
        max_batch=1 if per_image else None,
        inputs_known=traced is not None,
        takes_image_list=per_image,
        kind="live" if source.file is None else "script",
    )


def _read(source: Source) -> tuple[Any, dict[str, Any]]:
    if _uses_torchvision_ops(source):
        import torchvision  # noqa: F401  (registers its operators)

    embedded = {"config.txt": b"", "libreyolo_metadata.json": b""}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that TorchScript is deprecated
        module = torch.jit.load(source.file, map_location="cpu", _extra_files=embedded)
    text = next((text for text in embedded.values() if text.lstrip()[:1] == b"{"), "{}")
    return module, json.loads(text)


def _uses_torchvision_ops(source: Source) -> bool:
    with zipfile.ZipFile(source.model) as archive:
        code = (archive.read(name) for name in archive.namelist() if name.endswith(".py"))
        return any(b"ops.torchvision." in text for text in code)


def _traced_input(native: dict[str, Any]) -> TensorSpec | None:
    """Tracing freezes anchors and reshapes, so only the exported shape gives right answers."""
    if isinstance(native.get("shape"), list):  # YOLOv5
        return TensorSpec("images", "float32", tuple(native["shape"]))
    if "imgsz" not in native:
        return None
    size = native["imgsz"]
    height, width = size if isinstance(size, list) else (size, size)
    sides = (int(native.get("imgsz_h") or height), int(native.get("imgsz_w") or width))
    channels = native.get("channels", 3)
    if native.get("args", {}).get("dynamic"):
        return TensorSpec("images", "float32", (None, channels, None, None))
    return TensorSpec("images", "float32", (native.get("batch", 1), channels, *sides))
