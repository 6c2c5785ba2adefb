"""Another way to bring an image to the model's size: stretch, padding, crop or filter."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from deployval.core.predictions import ClassScores
from deployval.diagnosis.case import Case, Change
from deployval.diagnosis.probe import Probe
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import CenterCrop, Letterbox, Resize, Stretch


def suggest(case: Case) -> Iterator[Change]:
    resize = case.subject.recipe.resize
    for words, rule in _rules(resize, crops=case.predicts(ClassScores)).items():
        yield Change("resize", words, partial(_resized, rule=rule), "rule")
    # Filters differ mostly in whether they smooth an image that they shrink, as Pillow's do.
    for name in ("cv-linear", "pil-bilinear"):
        yield Change("resize", f"the filter {name}", partial(_filtered, name=name), "filter")


def _rules(resize: Resize, crops: bool) -> dict[str, Resize]:
    if resize.varies:
        return {}
    box = resize if isinstance(resize, Letterbox) else Letterbox()
    rules: dict[str, Resize] = {
        "the image stretched": Stretch(),
        "a centered letterbox": replace(box, anchor="center"),
        "a letterbox with the image at the top left": replace(box, anchor="top-left"),
    }
    if isinstance(resize, Letterbox):
        gray = resize.fill == 114
        rules["black padding" if gray else "gray padding"] = replace(box, fill=0 if gray else 114)
    if crops:
        rules |= {f"a center crop of {s:.1%}": CenterCrop(crop_pct=s) for s in (0.875, 1.0)}
    return rules


def _resized(recipe: Recipe, rule: Resize) -> Recipe:
    return replace(
        recipe, resize=replace(rule, size=recipe.resize.size, filter=recipe.resize.filter)
    )


def _filtered(recipe: Recipe, name: str) -> Recipe:
    return replace(recipe, resize=replace(recipe.resize, filter=name))


PROBE = Probe("resizing", suggest=suggest)
