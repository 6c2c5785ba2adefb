"""A recipe made of the user's own Python functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from deployval.core.arrays import Array, Image, Size
from deployval.core.errors import OutputError, RecipeError
from deployval.core.limits import Limits
from deployval.core.predictions import Instances, Prediction
from deployval.recipes.function_digest import function_label
from deployval.recipes.head import Head, Outputs, best_first
from deployval.recipes.placement import Placement
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import Resize


def recipe_from_functions(
    preprocess: Callable[[Image], Array | Mapping[str, Array]],
    decode: Callable[[Outputs, Size], Any],
    *,
    names: Sequence[str] | None = None,
    task: str = "detect",
    name: str = "custom",
    batch_axis: bool | None = None,
) -> Recipe:
    """Both functions see one image, with no batch axis, and are called from several threads.

    `preprocess(image)` takes BGR uint8 and returns the model's input, or its inputs by name.
    `decode(outputs, (height, width))` returns boxes (x1, y1, x2, y2 in the image's own pixels),
    scores and class ids; for another task than detect, that task's prediction.
    `batch_axis` says whether the model's outputs have one. By default a dry run shows it.
    """
    return Recipe(
        name=name,
        task=task,
        resize=OwnPreprocess(function=Function(preprocess)),
        head=OwnDecode(function=Function(decode), batch_axis=batch_axis),
        names=None if names is None else tuple(names),
    )


class Function:
    """Stored as its label, which names it and changes when its code or its constants do."""

    def __init__(self, call: Callable[..., Any]) -> None:
        if not callable(call):
            raise RecipeError(f"A recipe's function must be callable, but is {call!r}.")
        self.call, self.label = call, function_label(call)

    def __str__(self) -> str:
        return self.label


class OwnPreprocess(Resize, frozen=True, kw_only=True, tag="python"):
    """Takes the place of the resize and of the pixels."""

    function: Any

    @property
    def varies(self) -> bool:
        return self.size is None

    def inputs(self, image: Image, image_input: str) -> dict[str, Array]:
        # A copy, since the image may be cached, and drawn later.
        result = _callable(self.function)(image.copy())
        named = result if isinstance(result, Mapping) else {image_input: result}
        return {name: np.asarray(value) for name, value in named.items()}


class OwnDecode(Head, frozen=True, kw_only=True, tag="python"):
    function: Any
    batch_axis: bool | None = None  # as the user says
    # Settled once for a model, since one detection without a batch axis looks like a batch of one.
    unbatched: bool = False

    def fitted(self, recipe: Recipe, dry_run: Outputs, batch: int) -> Recipe:
        """`recipe`, whose head this is, for a model that gives these outputs."""
        found = all(output.shape[:1] == (batch,) for output in dry_run.values())
        unbatched = batch == 1 and not (found if self.batch_axis is None else self.batch_axis)
        head = replace(self, unbatched=unbatched)
        return replace(recipe, head=head, max_batch=1 if unbatched else recipe.max_batch)

    def split(self, outputs: Outputs, batch: int) -> list[Outputs]:
        if self.unbatched:
            return [outputs]
        try:
            return super().split(outputs, batch)
        except RecipeError as error:
            hint = "If its outputs have no batch axis, give recipe_from_functions batch_axis=False."
            raise RecipeError(f"{error} {hint}") from None

    def decode(self, outputs: Outputs, placement: Placement, limits: Limits) -> Prediction:
        result = _callable(self.function)(outputs, placement.image)
        if not hasattr(result, "relabeled"):
            result = _instances(result, self.function)
        if not isinstance(result, Instances):
            return result
        return result.take(best_first(result.scores, limits.conf, limits.max_det))


def _callable(function: Any) -> Callable[..., Any]:
    if not isinstance(function, Function):
        raise RecipeError(
            f"The recipe names the Python function {function}, and a file never runs code. "
            "Build the recipe again with deployval.recipes.functions.recipe_from_functions."
        )
    return function.call


def _instances(result: Any, function: Function) -> Instances:
    expected = f"{function} must return boxes [n, 4], scores [n] and whole class ids [n], from 0"
    try:
        boxes, scores, classes = (np.asarray(part, np.float32) for part in result)
    except (TypeError, ValueError) as error:
        raise OutputError(f"{expected}, but returned a {type(result).__name__}: {error}.") from None
    boxes = boxes if boxes.size else boxes.reshape(0, 4)
    shapes = [list(part.shape) for part in (boxes, scores, classes)]
    if shapes != [[scores.size, 4], [scores.size], [scores.size]]:
        raise OutputError(f"{expected}, but returned the shapes {shapes}.")
    if not all(np.isfinite(part).all() for part in (boxes, scores, classes)):
        raise OutputError(f"{expected}, but returned NaN or infinite values.")
    if (classes % 1).any() or (classes < 0).any():
        raise OutputError(f"{expected}, but returned the classes {classes[:5].tolist()}.")
    return Instances(boxes, scores, classes.astype(np.int32))
