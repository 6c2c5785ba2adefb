"""inspect: what deployval makes of a model or a dataset."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from deployval.core.errors import DeployvalError, RecipeError
from deployval.core.option_parsing import parse_options
from deployval.core.options import DATASET_OPTIONS, ENGINE_OPTIONS, Options
from deployval.datasets.summary import summarize
from deployval.pipeline.engines import opened_engine
from deployval.pipeline.loading import engine_settings, fitted_recipe, model_name, source_text
from deployval.pipeline.plan import open_data
from deployval.recipes.serialization import recipe_to_data

INSPECT_OPTIONS = (
    *("recipe", "imgsz", "crop_pct", "trust", *ENGINE_OPTIONS),
    *("split", "images", *DATASET_OPTIONS),
)
_DATASET_SUFFIXES = (".yaml", ".yml", ".json", ".txt")


def inspect(target: Any, task: str = "detect", **options: Any) -> dict[str, Any]:
    """A model's signature, precision and recipe; or a dataset's counts and problems for `task`."""
    parsed = parse_options(options, INSPECT_OPTIONS)
    if _is_dataset(target):
        return _inspect_dataset(task, replace(parsed, data=source_text(target)))
    return _inspect_model(target, parsed)


def _is_dataset(target: Any) -> bool:
    text = source_text(target)
    if text is None or not Path(text).is_dir():
        return text is not None and text.lower().endswith(_DATASET_SUFFIXES)
    return not any(Path(text).glob("*.bin")) and not (Path(text) / "config.json").is_file()


def _inspect_dataset(task: str, options: Options) -> dict[str, Any]:
    try:
        return summarize(open_data(task, options, allow_unlabeled=True))
    except DeployvalError as error:
        if not str(options.data).lower().endswith(".json") or options.images:
            raise
        # Annotations can be checked without their images.
        summary = summarize(open_data(task, options, needs_images=False), read_images=False)
        summary["problems"].insert(0, {"file": options.data, "line": None, "message": str(error)})
        return summary


def _inspect_model(source: Any, options: Options) -> dict[str, Any]:
    with opened_engine(source, options.engine, engine_settings(source, options)) as engine:
        info = asdict(engine.info)
        shown = ("device", "precision", "inputs", "outputs", "metadata", "notes")
        facts = {"model": model_name(source), "engine": info["name"], **{k: info[k] for k in shown}}
        try:
            match = fitted_recipe(engine, options)
            found = {"recipe": recipe_to_data(match.recipe), "reason": match.reason}
            return {**facts, **found, "notes": [*match.assumptions, *info["notes"]]}
        except RecipeError as error:
            if options.recipe is not None:
                raise
            # The signature is what its owner needs in order to write a recipe.
            return {**facts, "recipe": None, "reason": str(error)}
