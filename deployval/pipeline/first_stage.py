"""One network and its recipe, for work that only feeds it."""

from __future__ import annotations

from deployval.core.options import Options
from deployval.pipeline.loading import LoadedModel, fitted_recipe
from deployval_engines.protocol import Engine


def first_stage(engine: Engine, options: Options) -> LoadedModel:
    """Unlike `load_model`, it neither needs nor opens a second stage."""
    return LoadedModel(engine, options, engine, fitted_recipe(engine, options))
