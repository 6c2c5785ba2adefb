"""Open a model: its engine, its recipe, and how it is best run on this machine."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from deployval.core.arrays import Image
from deployval.core.errors import OptionError
from deployval.core.limits import Limits
from deployval.core.options import Options
from deployval.pipeline.clock import Clock
from deployval.pipeline.engines import engine_digest, opened_engine
from deployval.pipeline.predictor import Predictor, RecipePredictor
from deployval.pipeline.two_stage import Recognizer, TwoStagePredictor, open_recognizer
from deployval.recipes.feed import Feeder, fixed_batch
from deployval.recipes.functions import OwnDecode
from deployval.recipes.recipe import Recipe
from deployval.recipes.recognition import choose_recipe
from deployval.recipes.subject import Match
from deployval.runs.host import this_host, usable_cores
from deployval.runs.run import is_run
from deployval.runs.timing import Setup
from deployval_engines.protocol import Engine, EngineInfo, EngineSettings
from deployval_engines.registry import engine_name_for, is_engine

# Each stream holds its own activations, so more cores widen the streams and add none.
MOST_WORKERS = 8
GPU_BATCH = 8


@dataclass(frozen=True)
class LoadedModel:
    source: Any
    options: Options
    engine: Engine
    match: Match
    recognizer: Recognizer | None = None

    @property
    def recipe(self) -> Recipe:
        return self.match.recipe

    @property
    def name(self) -> str:
        return model_name(self.source)

    @property
    def batch(self) -> int:
        info = self.engine.info
        if self.recipe.resize.varies:
            return 1
        # On a CPU, one image a stream stays in the cache and is fastest.
        wanted = self.options.batch or (1 if info.device == "cpu" else GPU_BATCH)
        limits = (wanted, info.max_batch, self.recipe.max_batch)
        return fixed_batch(info.inputs) or min(filter(None, limits))

    @property
    def setup(self) -> Setup:
        return setup_of(self.engine.info, self.batch, worker_count(self.options))

    @cached_property
    def digest(self) -> str | None:
        """SHA-256 of the model's files in order, so `sha256sum` for a model in one file."""
        own = engine_digest(self.engine.info)
        return self.recognizer.joint_digest(own) if self.recognizer else own

    @property
    def bytes(self) -> int | None:
        further = self.recognizer.engine.info.files if self.recognizer else ()
        return sum(Path(f).stat().st_size for f in (*self.engine.info.files, *further)) or None

    @cached_property
    def class_count(self) -> int | None:
        """From a dry run on a blank image, which also warms the engine up."""
        blank = _blank_image(self.recipe)
        predictor = RecipePredictor(self.engine, self.recipe, Limits())
        for _ in range(1 if self.engine.info.device == "cpu" else 3):
            outputs, _ = predictor.raw([blank] * self.batch, Clock())[0]
        return self.recipe.head.class_count(outputs)

    def predictor(self, limits: Limits) -> Predictor:
        first = RecipePredictor(self.engine, self.recipe, limits)
        return TwoStagePredictor(first, self.recognizer, limits) if self.recognizer else first


@contextmanager
def load_model(
    source: Any, options: Options, fallback: Recipe | None = None
) -> Iterator[LoadedModel]:
    """`fallback` is the recipe for a model without metadata. An open engine is left open."""
    if is_run(source):
        raise OptionError(f"{source} is a stored run, and a model is needed here.")
    settings = engine_settings(source, options)
    with opened_engine(source, options.engine, settings) as engine:
        match = fitted_recipe(engine, options, fallback)
        with open_recognizer(options.recognizer, match.recipe, options.engine, settings) as second:
            if second:
                match = replace(match, assumptions=(*match.assumptions, *second.notes(engine.info)))
            yield LoadedModel(source, options, engine, match, second)


def fitted_recipe(engine: Engine, options: Options, fallback: Recipe | None = None) -> Match:
    match = choose_recipe(
        engine, options.recipe, size=options.imgsz, crop_pct=options.crop_pct, fallback=fallback
    )
    recipe, inputs = match.recipe, engine.info.inputs
    if not isinstance(recipe.head, OwnDecode):
        return match
    slots = fixed_batch(inputs) or 1
    feed, _ = Feeder(recipe, inputs)([_blank_image(recipe)], slots)
    return match.changed(recipe.head.fitted(recipe, engine.infer(feed), slots))


def _blank_image(recipe: Recipe) -> Image:
    return np.full((*(recipe.resize.size or (256, 256)), 3), 114, np.uint8)


def engine_settings(source: Any, options: Options) -> EngineSettings:
    """One narrow stream a core beats one wide stream; on a GPU, a second overlaps the copies."""
    cores, workers = usable_cores(), max(worker_count(options), 1)
    on_gpu = asks_for_gpu(source, options)
    streams = min(workers, 2 if on_gpu else max(cores // (options.threads or 1), 1))
    return EngineSettings(
        device=options.device,
        threads=options.threads or max(cores // streams, 1),
        streams=streams,
        half=options.half,
        amp_dtype=options.amp_dtype,
        fast_math=options.fast_math,
        trust=options.trust,
        provider=options.provider,
        provider_options={k: str(v) for k, v in (options.provider_options or {}).items()},
        cuda_graph=options.cuda_graph,
        plugins=options.plugins,
        batch=options.batch,
        image_size=options.imgsz,
    )


def asks_for_gpu(source: Any, options: Options) -> bool:
    provider = (options.provider or "").lower()
    return (
        (options.device or "cpu") != "cpu"
        or provider.startswith(("cuda", "tensorrt"))
        or engine_name_for(source, options.engine) == "tensorrt"
    )


def setup_of(info: EngineInfo, batch: int, workers: int) -> Setup:
    return Setup(
        host=this_host(),
        engine=info.name,
        engine_version=info.version,
        device=info.device,
        gpu=info.device_name,
        provider=info.provider,
        cpu_node_share=info.cpu_node_share,
        precision=info.precision,
        batch=batch,
        threads=info.threads,
        streams=min(info.streams, max(workers, 1)),
        workers=workers,
    )


def worker_count(options: Options) -> int:
    return min(usable_cores(), MOST_WORKERS) if options.workers is None else options.workers


def source_text(source: Any) -> str | None:
    """The path or hub name; None for a live object."""
    return os.fspath(source) if isinstance(source, (str, os.PathLike)) else None


def model_name(source: Any) -> str:
    text = source_text(source)
    if text is None:
        files = source.info.files if is_engine(source) else ()
        return Path(files[0]).name if files else type(source).__name__
    return text if text.startswith("hf:") else Path(text).absolute().name
