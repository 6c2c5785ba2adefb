"""A model as those who recognize it see it."""

from __future__ import annotations

import ast
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from deployval.core.arrays import Array, Size
from deployval.core.errors import DeployvalError, RecipeError
from deployval.recipes.feed import Feeder, fixed_batch, fixed_size, image_input
from deployval.recipes.head import Head
from deployval.recipes.maker_settings import PREPROCESSOR, PREPROCESSOR_KINDS, as_type, typed
from deployval.recipes.pixels import Pixels
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import Stretch
from deployval.recipes.serialization import names_by_id
from deployval_engines.hub_files import read_settings
from deployval_engines.onnx_graph import OnnxGraph, read_onnx
from deployval_engines.protocol import Engine, EngineInfo


@dataclass(frozen=True)
class Match:
    recipe: Recipe
    reason: str  # completes "chosen because ..."
    assumptions: tuple[str, ...] = ()  # what could not be read from the model; shown and stored
    shows_family: bool = True  # False for outputs that any detector gives once NMS is added

    def changed(self, recipe: Recipe, *assumptions: str) -> Match:
        return replace(self, recipe=recipe, assumptions=self.assumptions + assumptions)


class Subject:
    def __init__(self, engine: Engine, size: Size | None = None) -> None:
        """`size` is what the user asked for."""
        self._engine, self._size = engine, size
        self.dry_run_error: DeployvalError | None = None

    @property
    def info(self) -> EngineInfo:
        return self._engine.info

    def literal(self, key: str, default: Any = None, kind: Any = Any) -> Any:
        """A metadata value that is written as a Python literal or as JSON, as the type `kind`."""
        text, where = self.info.metadata.get(key, "null"), f"The model's metadata {key!r}"
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, RecursionError, TypeError):
                value = parse(text)
                return default if value is None else as_type(kind, value, where)
        raise RecipeError(f"{where} cannot be read: {text[:80]!r}. Correct or remove it.")

    @property
    def names(self) -> tuple[str, ...] | None:
        names = self.literal("names")
        return names_by_id(names, "The model's metadata") if names else None

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(spec.name for spec in self.info.inputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        """Takes the dry run only for a module that declares none."""
        return tuple(spec.name for spec in self.info.outputs) or tuple(self.dry_run)

    @property
    def pixels(self) -> Pixels:
        """What the input's shape and type show: its layout, gray or not, and uint8 or not."""
        spec = image_input(self.info.inputs)
        shape = spec.shape or (3, None, None)
        last = shape[-1] in (1, 3) and shape[-3] not in (1, 3)
        return Pixels(
            order="gray" if shape[-1 if last else -3] == 1 else "rgb",
            divisor=255 if np.dtype(spec.dtype).kind == "f" else 1,
            layout="nhwc" if last else "nchw",
        )

    @property
    def fixed_size(self) -> Size | None:
        return fixed_size(self.info.inputs, self.pixels.layout)

    @property
    def dry_size(self) -> Size:
        return self.fixed_size or self._size or (640, 640)

    def size_assumptions(self, recipe: Recipe) -> tuple[str, ...]:
        """For a recipe whose size is only its family's usual one."""
        size = recipe.resize.size
        if self.fixed_size or self._size or not size or recipe.resize.varies:
            return ()
        return (
            f"The model takes any size and does not record its own, so {size[0]}x{size[1]} is "
            "assumed. If it was trained at another, pass imgsz.",
        )

    @cached_property
    def dry_run(self) -> dict[str, Array]:
        """The outputs, batch axis and all, for noise of `dry_size`. Empty if that cannot run."""
        try:
            recipe = Recipe(resize=Stretch(size=self.dry_size), pixels=self.pixels, head=Head())
            noise = np.random.RandomState(0).randint(0, 256, (48, 64, 3), np.uint8)
            feed, _ = Feeder(recipe, self.info.inputs)([noise], fixed_batch(self.info.inputs) or 1)
            return self._engine.infer(feed)
        except DeployvalError as error:
            self.dry_run_error = error
            return {}

    @property
    def output_shapes(self) -> list[tuple[int, ...]]:
        """From the dry run, since declared shapes are unreliable."""
        return [output.shape for output in self.dry_run.values()]

    @property
    def output_ranks(self) -> list[int]:
        """Takes the dry run only where the model does not declare them."""
        ranks = [len(spec.shape or ()) for spec in self.info.outputs]
        return ranks if ranks and all(ranks) else [len(shape) for shape in self.output_shapes]

    @property
    def onnx_file(self) -> Path | None:
        main = Path(next(iter(self.info.files), ""))
        return main if main.suffix.lower() == ".onnx" else None

    @cached_property
    def graph(self) -> OnnxGraph | None:
        return read_onnx(self.onnx_file) if self.onnx_file else None

    @cached_property
    def hub_config(self) -> dict[str, Any]:
        """Hugging Face's config.json; empty if the model has none."""
        return self._hub_file("config.json")

    @cached_property
    def hub_preprocessor(self) -> dict[str, Any]:
        """Hugging Face's preprocessor_config.json; empty if the model has none."""
        return typed(self._hub_file(PREPROCESSOR), PREPROCESSOR_KINDS, PREPROCESSOR)

    def _hub_file(self, name: str) -> dict[str, Any]:
        if name in self.info.metadata or not self.info.files:
            return self.literal(name, {}, dict)
        # Hub repositories keep their exports in a subfolder.
        folder = Path(self.info.files[0]).absolute().parent
        places = (place for place in (folder, folder.parent) if (place / name).is_file())
        return read_settings(next(places, folder) / name)
