"""Ultralytics' semantic and depth models."""

from __future__ import annotations

from msgspec.structs import replace

from deployval.recipes.heads.dense_map import DenseMapHead
from deployval.recipes.heads.label_map import LabelMapHead
from deployval.recipes.makers.ultralytics import DETECT, base_recipe, reason, size_of, task_of
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import Stretch
from deployval.recipes.subject import Match, Subject

# A checkpoint gives coarser maps than its export; these settings enlarge them as the export does.
SEMANTIC = replace(
    DETECT, name="ultralytics-semantic", task="semantic", head=LabelMapHead(argmax_on_canvas=True)
)
DEPTH = Recipe(
    name="ultralytics-depth",
    task="depth",
    resize=Stretch(size=(640, 640), prefit="ceil"),
    head=DenseMapHead(encoding="depth", align_corners=True),
)
NAMED = {recipe.name: recipe for recipe in (SEMANTIC, DEPTH)}


def from_metadata(model: Subject) -> list[Match]:
    recipe = NAMED.get(f"ultralytics-{task_of(model)}")
    if recipe is None:
        return []
    resize = replace(recipe.resize, size=size_of(model))
    recipe = replace(recipe, resize=resize, pixels=base_recipe(model).pixels)
    if recipe.task == "semantic" and model.names and len(model.names) == 1:
        recipe = replace(recipe, names=("background", *model.names))
    return [Match(recipe, reason(model))]
