"""Inference runtimes behind one small interface: named arrays in, named arrays out."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from deployval_engines.errors import DeployvalError, EngineError, MissingPackageError

if TYPE_CHECKING:
    from deployval_engines.protocol import Arrays, Engine, EngineInfo, EngineSettings, TensorSpec
    from deployval_engines.registry import engine_name_for, open_engine

__all__ = [
    "Arrays",
    "DeployvalError",
    "Engine",
    "EngineError",
    "EngineInfo",
    "EngineSettings",
    "MissingPackageError",
    "TensorSpec",
    "engine_name_for",
    "open_engine",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that importing the errors does not import NumPy.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "registry" if name in ("engine_name_for", "open_engine") else "protocol"
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
