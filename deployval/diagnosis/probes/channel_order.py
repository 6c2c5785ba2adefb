"""RGB where BGR is expected, or the reverse."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from deployval.diagnosis.case import Case, Change
from deployval.diagnosis.probe import Probe
from deployval.recipes.recipe import Recipe


def suggest(case: Case) -> Iterator[Change]:
    pixels = case.without("channel_order").pixels
    if pixels.order == "gray":
        return
    order = "bgr" if pixels.order == "rgb" else "rgb"
    # A mean and deviation may belong to their colors, or to their places in the tensor.
    for step in (-1, 1) if pixels.mean != pixels.mean[::-1] else (-1,):
        swap = partial(_swapped, order=order, step=step)
        yield Change("channel_order", f"channels in {order.upper()} order", swap, subtle=step < 0)


def _swapped(recipe: Recipe, order: str, step: int) -> Recipe:
    old = recipe.pixels
    return replace(
        recipe, pixels=replace(old, order=order, mean=old.mean[::step], std=old.std[::step])
    )


PROBE = Probe("channel order", suggest=suggest)
