"""One network and its recipe, for work that only feeds it."""

from __future__ import annotations

from deployval.core.options import Options
from deployval.pipeline.loading import LoadedModel
from deployval.recipes.recognition import choose_recipe
from deployval_engines.protocol import Engine


def first_stage(engine: Engine, options: Options) -> LoadedModel:
    """Unlike `load_model`, it neither needs nor opens a second stage."""
    match = choose_recipe(engine, options.recipe, size=options.imgsz, crop_pct=options.crop_pct)
    return LoadedModel(engine, options, engine, match)
