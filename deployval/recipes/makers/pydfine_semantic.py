"""pydfine's semantic export, which holds the argmax and has no metadata."""

from __future__ import annotations

from deployval.recipes.heads.label_map import LabelMapHead
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import Stretch
from deployval.recipes.subject import Match, Subject

SEMANTIC = Recipe(
    name="dfine-semantic",
    task="semantic",
    resize=Stretch(size=(640, 640), filter="pil-bilinear"),
    head=LabelMapHead(),
)
NAMED = {SEMANTIC.name: SEMANTIC}


def from_signature(model: Subject) -> list[Match]:
    names = [spec.name for spec in (*model.info.inputs, *model.info.outputs)]
    if names != ["images", "sem_seg"]:
        return []
    return [Match(SEMANTIC, "its input `images` and output `sem_seg` are pydfine's")]
