"""Pixels in another range than the model expects, as when an exporter folds the scaling in."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace

from deployval.core.arrays import Array
from deployval.diagnosis.case import Case, Change
from deployval.diagnosis.graphs import QUANTIZING_OPS, Graph
from deployval.diagnosis.probe import Probe
from deployval.recipes.pixels import IMAGENET, Pixels
from deployval.recipes.recipe import Recipe

_USUAL = {
    "pixels in 0-1": Pixels(),
    "pixels in 0-255": Pixels(divisor=1),
    "ImageNet's mean and deviation": IMAGENET,
    "pixels from -1 to 1": Pixels(mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5)),
    "pixels in 0-255, less ImageNet's mean": Pixels(divisor=1, mean=(123.675, 116.28, 103.53)),
}
_PASSING_OPS = ("Cast", "Identity", "Transpose", "Gather", *QUANTIZING_OPS)

Affine = tuple[Array, Array]  # value * gain + offset, for each channel


def suggest(case: Case) -> Iterator[Change]:
    pixels = case.subject.recipe.pixels
    step = -1 if pixels.order == "bgr" else 1
    guesses = {
        words: replace(
            pixels, divisor=usual.divisor, mean=usual.mean[::step], std=usual.std[::step]
        )
        for words, usual in _USUAL.items()
    }
    ones, mean, std = np.ones(3), np.array(IMAGENET.mean[::step]), np.array(IMAGENET.std[::step])
    undoing = {
        "pixels 255 times as large": (255 * ones, 0 * ones),
        "pixels divided by 255 once more": (ones / 255, 0 * ones),
        "ImageNet's mean and deviation undone": (std, mean),
        "a scaling to -1..1 undone": (ones / 2, ones / 2),
    }
    if case.graph and (folded := _leading_affine(case.graph)):
        undoing["the graph's own scaling undone"] = (1 / folded[0], -folded[1] / folded[0])
    guesses |= {words: _followed_by(pixels, affine) for words, affine in undoing.items()}
    tried = [_ends(pixels)]
    for words, guess in guesses.items():
        if not any(np.allclose(_ends(guess), ends, rtol=1e-3, atol=1e-7) for ends in tried):
            tried.append(_ends(guess))
            yield Change("pixel_scale", words, partial(_scaled, pixels=guess))


def _scaled(recipe: Recipe, pixels: Pixels) -> Recipe:
    return replace(recipe, pixels=pixels)


def _ends(pixels: Pixels) -> Array:
    """What black and white become."""
    return (np.array([[0], [255]]) / pixels.divisor - pixels.mean) / pixels.std


def _followed_by(pixels: Pixels, affine: Affine) -> Pixels:
    std = np.array(pixels.std) / affine[0]
    mean = pixels.mean - affine[1] * std
    if not mean.any() and np.ptp(std) == 0:
        return replace(pixels, divisor=_rounded(pixels.divisor * std[0]), std=(1, 1, 1))
    return replace(pixels, mean=tuple(map(_rounded, mean)), std=tuple(map(_rounded, std)))


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")


def _leading_affine(graph: Graph) -> Affine | None:
    """What the graph does to its input by constants, before anything else."""
    gain, offset = np.ones(3), np.zeros(3)
    tensor = graph.model.graph.input[0].name
    while len(readers := [n for n in graph.readers.get(tensor, ()) if n.op_type != "Shape"]) == 1:
        node = readers[0]
        if node.op_type not in _PASSING_OPS:
            others = [graph.constant(name) for name in node.input if name != tensor]
            if len(others) != 1 or others[0] is None or others[0].size not in (1, 3):
                break
            value, first = others[0].ravel().astype(np.float64), node.input[0] == tensor
            if node.op_type == "Mul" or (node.op_type == "Div" and first and value.all()):
                factor = value if node.op_type == "Mul" else 1 / value
                gain, offset = gain * factor, offset * factor
            elif node.op_type == "Add" or (node.op_type == "Sub" and first):
                offset = offset + (value if node.op_type == "Add" else -value)
            else:
                break
        tensor = node.output[0]
    return (gain, offset) if (gain > 0).all() else None


PROBE = Probe("pixel scale", suggest=suggest)
