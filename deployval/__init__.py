"""Validate, compare, time and gate exported vision models."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from deployval.core.version import __version__

if TYPE_CHECKING:
    from deployval.api.bench import bench
    from deployval.api.compare import compare
    from deployval.api.convert import convert
    from deployval.api.diagnose import diagnose
    from deployval.api.gate import gate
    from deployval.api.inspect import inspect
    from deployval.api.merge import merge
    from deployval.api.report import write_report
    from deployval.api.score import score
    from deployval.api.training import evaluate, val_fn
    from deployval.core.errors import DeployvalError
    from deployval.model import Model
    from deployval.recipes.recipe import Recipe
    from deployval.report.analytics import ConfusionMatrix, PRCurveMetrics, WorstPredictions
    from deployval.runs.run import Run

# Loaded on first use, so that the command line starts at once.
_HOMES = {
    "ConfusionMatrix": "report.analytics",
    "DeployvalError": "core.errors",
    "Model": "model",
    "PRCurveMetrics": "report.analytics",
    "Recipe": "recipes.recipe",
    "Run": "runs.run",
    "WorstPredictions": "report.analytics",
    "bench": "api.bench",
    "compare": "api.compare",
    "convert": "api.convert",
    "diagnose": "api.diagnose",
    "evaluate": "api.training",
    "gate": "api.gate",
    "inspect": "api.inspect",
    "merge": "api.merge",
    "score": "api.score",
    "val_fn": "api.training",
    "write_report": "api.report",
}
__all__ = [
    "ConfusionMatrix",
    "DeployvalError",
    "Model",
    "PRCurveMetrics",
    "Recipe",
    "Run",
    "WorstPredictions",
    "__version__",
    "bench",
    "compare",
    "convert",
    "diagnose",
    "evaluate",
    "gate",
    "inspect",
    "merge",
    "score",
    "val_fn",
    "write_report",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
