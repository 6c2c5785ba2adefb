"""LibreYOLO's semantic, depth, normal and point models, fed as its validators feed them."""

from __future__ import annotations

from msgspec.structs import replace

from deployval.recipes.heads.dense_map import DenseMapHead
from deployval.recipes.heads.depth_with_sky import DepthWithSky
from deployval.recipes.heads.label_map import LabelMapHead
from deployval.recipes.heads.point_grid import PointGrid
from deployval.recipes.makers.libreyolo import family_of, for_family, reason, size_of, task_of
from deployval.recipes.pixels import IMAGENET, Pixels
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import Letterbox, Stretch
from deployval.recipes.subject import Match, Subject

_PADDED = Letterbox(anchor="top-left", filter="pil-bilinear")
_STRETCHED = Stretch(filter="pil-bilinear")

_SEMANTIC = Recipe(task="semantic", resize=_PADDED, head=LabelMapHead())
_DEPTH = Recipe(task="depth", resize=_PADDED, head=DenseMapHead(encoding="inverse_depth"))
_CENTERED = Pixels(mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))

# Most normalize inside the graph, and so take RGB from 0 to 1.
_RECIPES = {
    "semantic": {
        **dict.fromkeys(("pidnet", "segformer", "gtr"), _SEMANTIC),
        **dict.fromkeys(
            ("dinov2", "eomt", "fcn", "lingbotvision", "ppliteseg", "unet"),
            replace(_SEMANTIC, resize=_STRETCHED),
        ),
        "deeplabv3": replace(_SEMANTIC, resize=_STRETCHED, pixels=IMAGENET),
    },
    "depth": {
        **dict.fromkeys(("depth_anything", "midas", "zipdepth"), _DEPTH),
        "depth_anything3": replace(_DEPTH, head=DepthWithSky(encoding="inverse_depth")),
        "gtr": replace(_DEPTH, resize=_STRETCHED),
    },
    "normal": {"moge2": Recipe(task="normal", resize=_PADDED, head=DenseMapHead(channels=3))},
    "point": {"fomo": Recipe(task="point", resize=_STRETCHED, pixels=_CENTERED, head=PointGrid())},
}
NAMED = {
    f"{family}-{task}": replace(recipe, name=f"{family}-{task}")
    for task, families in _RECIPES.items()
    for family, recipe in families.items()
}


def from_metadata(model: Subject) -> list[Match]:
    task, family = task_of(model), family_of(model)
    if task not in _RECIPES:
        return []
    recipe = for_family(model, _RECIPES[task])
    sized = replace(recipe, name=f"{family}-{task}", resize=recipe.resize.at(size_of(model)))
    return [Match(sized, reason(model))]
