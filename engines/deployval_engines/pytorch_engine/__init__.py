"""PyTorch modules, TorchScript, exported programs and makers' checkpoints."""

from __future__ import annotations

from typing import Any

from deployval_engines.packages import require
from deployval_engines.protocol import Engine, EngineSettings


def import_torch() -> Any:
    return require("torch", purpose="Running a PyTorch model", install="torch")


def open_pytorch(model: Any, settings: EngineSettings) -> Engine:
    import_torch()
    from deployval_engines.pytorch_engine.opening import open_model

    return open_model(model, settings)
