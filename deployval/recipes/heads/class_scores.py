"""One score for each class."""

from __future__ import annotations

from typing import Literal

import numpy as np

from deployval.core.arrays import Array
from deployval.core.errors import RecipeError
from deployval.core.limits import Limits
from deployval.core.predictions import ClassScores
from deployval.recipes.head import Head, Outputs, output_of, softmax
from deployval.recipes.placement import Placement


class Classifier(Head, frozen=True, kw_only=True, tag="class_scores"):
    output: str | int = 0
    values: Literal["logits", "probabilities"] = "logits"

    def class_count(self, outputs: Outputs) -> int:
        return len(self._scores(outputs))

    def decode(self, outputs: Outputs, placement: Placement, limits: Limits) -> ClassScores:
        # In single precision, the runners-up of a sure answer would all round to 0 and tie.
        scores = self._scores(outputs).astype(np.float64)
        classes = np.arange(len(scores), dtype=np.int32)
        return ClassScores(softmax(scores) if self.values == "logits" else scores, classes)

    def _scores(self, outputs: Outputs) -> Array:
        output = output_of(outputs, self.output)
        if output.size < 2 or output.size != max(output.shape):
            raise RecipeError(
                "A classifier gives one score for each of two or more classes, but this output's "
                f"shape is {list(output.shape)} for one image. The recipe does not fit this model."
            )
        return output.reshape(-1)
