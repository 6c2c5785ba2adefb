"""Turn whatever holds a PyTorch model into a module that behaves like its maker's ONNX export.

To add a maker, write a module here with `recognizes(source) -> bool` and
`load(source) -> Checkpoint`, and list it in OPENERS. Importing that module must not import the
maker's package. Everything in this folder may import torch.
"""

from __future__ import annotations

import importlib

from deployval_engines.checkpoints.checkpoint import Checkpoint, Source
from deployval_engines.errors import EngineError

__all__ = ["OPENERS", "Checkpoint", "Source", "load_checkpoint"]

# The first that recognizes a source opens it: containers, then makers, then any other module.
OPENERS = (
    "torchscript",
    "exported_program",
    "ultralytics",
    "hugging_face",
    "libreyolo",
    "pydfine",
    "plain_module",
)


def load_checkpoint(source: Source) -> Checkpoint:
    for name in OPENERS:
        opener = importlib.import_module(f"{__name__}.{name}")
        if opener.recognizes(source):
            return opener.load(source)
    raise EngineError(
        f"{source} is not a model that the PyTorch engine knows how to build. "
        "Load it in Python and pass the torch.nn.Module, or export it to ONNX."
    )
