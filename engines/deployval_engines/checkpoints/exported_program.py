"""A `torch.export` program, live or in a .pt2 file."""

from __future__ import annotations

import importlib
import importlib.util
from typing import Any

import torch

from deployval_engines.checkpoints.checkpoint import Checkpoint, Source
from deployval_engines.errors import EngineError
from deployval_engines.protocol import TensorSpec

_MARKERS = {"archive_format", "serialized_exported_program.json"}


def recognizes(source: Source) -> bool:
    if source.file is None:
        return isinstance(source.module, torch.export.ExportedProgram)
    return source.file.suffix.lower() == ".pt2" or bool(source.members & _MARKERS)


def load(source: Source) -> Checkpoint:
    program = source.module if source.file is None else _read(source)
    user_inputs = program.graph_signature.user_inputs
    inputs = tuple(
        _spec(node.name, node.meta["val"])
        for node in program.graph.nodes
        if node.op == "placeholder" and node.name in user_inputs
    )
    return Checkpoint(program, inputs, files=source.files, kind="program")


def _read(source: Source) -> Any:
    if not source.trust:
        raise EngineError(
            f"{source} was not opened, because loading a .pt2 file can run code from it. "
            "If you trust the file, pass trust=True (--trust)."
        )
    if not source.members:
        raise EngineError(f"{source} is corrupt or cut short. Export or copy it again.")
    if importlib.util.find_spec("torchvision"):
        importlib.import_module("torchvision")  # registers its operators, such as NMS
    with source.model.open("rb") as file:
        return torch.export.load(file)


def _spec(name: str, example: Any) -> TensorSpec:
    dtype = str(example.dtype).removeprefix("torch.")
    shape = tuple(side if isinstance(side, int) else None for side in example.shape)
    return TensorSpec(name, "float32" if dtype == "bfloat16" else dtype, shape)
