"""PaddleOCR's text detectors, as paddle2onnx writes them: with no metadata."""

from __future__ import annotations

import re

from msgspec.structs import replace

from deployval.recipes.heads.text_regions import Shrink, TextRegions
from deployval.recipes.pixels import IMAGENET
from deployval.recipes.recipe import Recipe
from deployval.recipes.subject import Match, Subject

# ImageNet's constants are in RGB order, but these models were trained with them on BGR.
PPOCR = Recipe(
    name="ppocr",
    task="ocr",
    resize=Shrink(size=(960, 960)),
    pixels=replace(IMAGENET, order="bgr"),
    head=TextRegions(),
)
NAMED = {"ppocr": PPOCR}

_OUTPUT_NAME = re.compile(r"sigmoid_\d+\.tmp_0|fetch_name_0|save_infer_model/scale_0\.tmp_\d")


def from_signature(model: Subject) -> list[Match]:
    outputs = model.info.outputs
    if model.input_names != ("x",) or len(outputs) != 1:
        return []
    shape = outputs[0].shape or ()
    if not _OUTPUT_NAME.fullmatch(outputs[0].name) or len(shape) != 4 or shape[1] != 1:
        return []
    reason = "its input and its one map are named as in PaddleOCR's detectors"
    return [Match(PPOCR, reason, ("The text detector's thresholds are PaddleOCR's defaults.",))]
