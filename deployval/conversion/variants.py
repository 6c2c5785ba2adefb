"""From a model file and options to a converted file."""

from __future__ import annotations

import json
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

from msgspec import structs

from deployval.conversion.fp16 import to_fp16
from deployval.conversion.graphs import float_nodes, quiet_logging
from deployval.conversion.int8 import to_int8
from deployval.conversion.request import Request
from deployval.core.errors import DeployvalError, OptionError, OutputError, RecipeError
from deployval.pipeline.first_stage import first_stage
from deployval.pipeline.loading import LoadedModel, engine_settings
from deployval.pipeline.plan import open_data
from deployval.pipeline.progress import Progress, no_progress
from deployval.pipeline.samples import plan_sample, sample_images
from deployval.recipes.feed import Feeder, fixed_batch
from deployval.recipes.makers.embedded import RECIPE_KEY
from deployval.recipes.recognition import choose_recipe
from deployval.recipes.serialization import recipe_to_yaml
from deployval.runs.chunks import atomic_file
from deployval_engines.failures import as_engine_error
from deployval_engines.onnx_graph import read_onnx
from deployval_engines.onnx_precision import graph_precision
from deployval_engines.onnxruntime_engine.opening import import_onnxruntime
from deployval_engines.protocol import Arrays, Engine, EngineSettings
from deployval_engines.registry import open_engine

CONVERSION_KEY = "deployval_conversion"
CALIBRATION_IMAGES = 128
_LARGEST_MODEL = 2**31 - 2**24  # bytes: protobuf's limit, less room for the added nodes


@dataclass(frozen=True)
class Converted:
    path: Path
    float_nodes: int = 0
    calibration_images: int = 0
    embedded_recipe: str | None = None  # its name
    assumptions: tuple[str, ...] = ()  # that went into that recipe


def make_variant(request: Request, progress: Progress = no_progress) -> Converted:
    added, name, assumptions = _recipe_metadata(request)
    if request.to == "tensorrt":
        _write_plan(request, added)
        return Converted(request.output, embedded_recipe=name, assumptions=assumptions)
    import onnx

    import_onnxruntime()
    metadata = _convertible(request.source)
    with as_engine_error(f"{request.source} cannot be made {request.to}"), quiet_logging():
        model = onnx.load(request.source)
        kept = float_nodes(model.graph, request.keep_float, request.source.name)
        calibration = _Calibration(request, progress)
        if request.to == "int8":
            with closing(calibration.feeds()) as feeds:
                model = to_int8(model, kept, feeds)
        else:
            model = to_fp16(model, kept)
    origin = {"source": request.source.name, "to": request.to, "keep_float": request.keep_float}
    added[CONVERSION_KEY] = json.dumps({**origin, **calibration.facts()})
    onnx.helper.set_model_props(model, {**metadata, **added})
    _write_checked(model.SerializeToString(), request, calibration.last_feed)
    return Converted(request.output, len(kept), calibration.images, name, assumptions)


class _Calibration:
    def __init__(self, request: Request, progress: Progress) -> None:
        self._request, self._progress = request, progress
        self.images = 0
        self.last_feed: Arrays | None = None

    def feeds(self) -> Generator[Arrays, None, None]:
        """The images are prepared exactly as a validation prepares them."""
        options = self._request.options
        with _on_cpu(self._request) as model:
            dataset = open_data(model.recipe.task, options, allow_unlabeled=True)
            plan = plan_sample(model, dataset, options, options.limit or CALIBRATION_IMAGES)
            inputs = model.engine.info.inputs
        feeder, slots = Feeder(model.recipe, inputs), fixed_batch(inputs) or 1
        images = sample_images(plan)
        with self._progress("Calibrating", len(plan.indices)) as advance:
            while batch := list(islice(images, slots)):
                self.last_feed = feeder(batch, slots)[0]
                yield self.last_feed
                self.images += len(batch)
                advance(len(batch))

    def facts(self) -> dict[str, Any]:
        options = self._request.options
        facts = {"images": self.images, "split": options.split, "seed": options.seed}
        return {"calibration": facts} if self.images else {}


@contextmanager
def _on_cpu(request: Request) -> Iterator[LoadedModel]:
    with closing(_opened(request.source, request)) as engine:
        yield first_stage(engine, request.options)


def _opened(path: Path, request: Request) -> Engine:
    return open_engine(path, "onnxruntime", EngineSettings(plugins=request.options.plugins))


def _recipe_metadata(request: Request) -> tuple[dict[str, str], str | None, tuple[str, ...]]:
    """Conversion hides what a recipe was recognized by, unless that was the metadata."""
    options = request.options
    asked = bool(options.given(("recipe", "crop_pct")))
    # Any ONNX model can become FP16 or a plan, whether or not a recipe is known for it.
    optional = () if asked or request.to == "int8" else (DeployvalError,)
    with suppress(*optional), _on_cpu(request) as model:
        if asked or not _described_by_metadata(model):
            recipe = model.recipe
            return {RECIPE_KEY: recipe_to_yaml(recipe)}, recipe.name, model.match.assumptions
    return {}, None, ()


def _described_by_metadata(model: LoadedModel) -> bool:
    """Without the files beside it, which stay behind. A fallback shows that nothing was found."""
    alone: Any = SimpleNamespace(
        info=replace(model.engine.info, files=()), infer=model.engine.infer
    )
    marked = structs.replace(model.recipe, name="")
    try:
        match = choose_recipe(alone, size=model.options.imgsz, fallback=marked)
    except RecipeError:
        return False
    return match.recipe.name != marked.name


def _convertible(source: Path) -> Mapping[str, str]:
    """The metadata of a model that can be converted."""
    graph = read_onnx(source)
    if (precision := graph_precision(graph)) != "fp32":
        raise OptionError(f"{source.name} is {precision}. Convert the FP32 export instead.")
    if sum(Path(name).stat().st_size for name in graph.files) > _LARGEST_MODEL:
        raise OptionError(f"{source.name} is past the limit of 2 GB for a converted model.")
    return graph.metadata


def _write_checked(content: bytes, request: Request, feed: Arrays | None) -> None:
    """Nothing is written that does not load or run, or that is not what was asked for."""
    with TemporaryDirectory() as folder:
        trial = Path(folder, request.output.name)
        trial.write_bytes(content)
        if graph_precision(read_onnx(trial)) != request.to:
            raise OutputError(
                f"No layer of {request.source.name} became {request.to}: it has no convolution "
                "or matrix product outside its decoding and keep_float."
            )
        with closing(_opened(trial, request)) as engine:
            if feed:
                engine.infer(feed)
    with atomic_file(request.prepared_output()) as file:
        file.write(content)


def _write_plan(request: Request, added: Mapping[str, str]) -> None:
    from deployval_engines.tensorrt_engine import build_plan
    from deployval_engines.tensorrt_engine.plan_file import read_plan_file, write_plan_file

    build_plan(request.source, request.output, engine_settings(request.source, request.options))
    if added:
        file = read_plan_file(request.output)
        write_plan_file(request.output, file.plan, {**file.metadata, **added})
