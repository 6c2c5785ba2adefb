"""LibreYOLO's models for edges, restoration, albedo and mattes."""

from __future__ import annotations

from msgspec.structs import replace

from deployval.recipes.heads.dense_map import DenseMapHead
from deployval.recipes.heads.restored import Pad, Restored
from deployval.recipes.makers.libreyolo import (
    family_of,
    for_family,
    reason,
    scale_of,
    size_of,
    task_of,
)
from deployval.recipes.pixels import IMAGENET
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import Stretch
from deployval.recipes.subject import Match, Subject

EDGE = Recipe(
    name="edge",
    task="edge",
    resize=Stretch(size=(352, 352), filter="pil-bilinear"),
    head=DenseMapHead(),
)
RESTORE = Recipe(name="restore", task="restore", resize=Pad(), head=Restored())
ALBEDO = Recipe(
    name="albedo",
    task="albedo",
    resize=Stretch(filter="cv-lanczos4"),
    head=DenseMapHead(channels=3),
)
BIREFNET = Recipe(
    name="birefnet",
    task="matte",
    resize=Stretch(size=(1024, 1024), filter="pil-bilinear"),
    pixels=IMAGENET,
    head=DenseMapHead(output=-1, activation="sigmoid"),
)
BEN2 = replace(BIREFNET, name="ben2", resize=replace(BIREFNET.resize, filter="pil-lanczos"))
NAMED = {recipe.name: recipe for recipe in (EDGE, RESTORE, ALBEDO, BIREFNET, BEN2)}

# The families that LibreYOLO exports. Its others need further inputs or steps of their own.
_FAMILIES: dict[str, dict[str, Recipe]] = {
    "edge": {"teed": EDGE, "dexined": EDGE},
    "restore": dict.fromkeys(("nafnet", "quicksrnet", "realesrgan", "swinir"), RESTORE),
    "matte": {"birefnet": BIREFNET, "feynobg": BIREFNET, "ben2": BEN2},
    "albedo": {},
    "ocr": {},
}


def from_metadata(model: Subject) -> list[Match]:
    task, family = task_of(model), family_of(model)
    if task not in _FAMILIES:
        return []
    recipe = for_family(model, _FAMILIES[task])
    if recipe is not RESTORE:
        resize = replace(recipe.resize, size=size_of(model))
    else:  # Real-ESRGAN's 2x model folds each 2x2 block of pixels into channels
        folds = (family, scale_of(model)) == ("realesrgan", "x2")
        resize = Pad(multiple=2 if folds else 1)
    return [Match(replace(recipe, resize=resize), reason(model))]
