"""NanoDet, NanoDet-Plus, and PaddleDetection's PicoDet without its postprocessing."""

from __future__ import annotations

from msgspec.structs import replace

from deployval.recipes.heads.dense_boxes import anchor_counts
from deployval.recipes.heads.distance_bins import DistanceBins
from deployval.recipes.pixels import IMAGENET, IMAGENET_BGR
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import Stretch
from deployval.recipes.subject import Match, Subject

NANODET_PLUS = Recipe(
    name="nanodet_plus",
    resize=Stretch(size=(416, 416), filter="cv-warp"),
    pixels=IMAGENET_BGR,
    head=DistanceBins(),
)
NANODET = replace(NANODET_PLUS, name="nanodet", head=DistanceBins(cell_offset=0.5))
PICODET = replace(
    NANODET, name="picodet", resize=Stretch(size=(416, 416), filter="cv-cubic"), pixels=IMAGENET
)
NAMED = {recipe.name: recipe for recipe in (NANODET, NANODET_PLUS, PICODET)}

_LOGITS = 4 * 8
_REASON = "it gives scores and binned distances for each cell"


def from_signature(model: Subject) -> list[Match]:
    if len(model.input_names) > 1 or set(model.output_ranks) != {3}:
        return []
    tables = [output[0] for output in model.dry_run.values()]
    strides = anchor_counts(model.dry_size).get(sum({len(table) for table in tables}))
    if not strides or len(tables) not in (1, len(strides), 2 * len(strides)):
        return []
    if len(tables) == 2 * len(strides):
        fits = sum(table.shape[1] == _LOGITS for table in tables) >= len(strides)
    else:
        fits = all(
            table.shape[1] > _LOGITS
            and 0 <= table[:, :-_LOGITS].min() <= table[:, :-_LOGITS].max() <= 1
            and (model.input_names == ("data",) or abs(table[:, -_LOGITS:] - 0.5).max() > 0.55)
            for table in tables
        )
    if not fits:
        return []
    is_apart = len(tables) == 2 * len(strides)
    if is_apart and model.input_names == ("image",):
        assumed = "PicoDet's preprocessing is assumed: stretched, RGB, with ImageNet's mean."
        return [Match(PICODET, f"{_REASON}, from PaddleDetection's input `image`", (assumed,))]
    if is_apart and 64 in strides and model.input_names != ("data",):
        return [
            Match(NANODET_PLUS, "if it takes BGR, and anchors boxes at the cells' corners"),
            Match(PICODET, "if it takes RGB, and anchors them at the cells' centers"),
        ]
    # Plus added the stride of 64, and moved the anchors to the cells' corners.
    recipe = NANODET_PLUS if 64 in strides else NANODET
    assumed = (
        "NanoDet's preprocessing is assumed: stretched, BGR, with ImageNet's mean. From its "
        f"{len(strides)} strides it is taken for {recipe.name}; nanodet and nanodet_plus place "
        "boxes half a cell apart."
    )
    return [Match(recipe, _REASON, (assumed,))]
