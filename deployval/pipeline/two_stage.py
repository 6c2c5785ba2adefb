"""A detector and the recognizer that reads what it finds, as one model."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from deployval.core.arrays import Array, Image
from deployval.core.errors import OptionError, RecipeError
from deployval.core.limits import Limits
from deployval.core.texts import Texts
from deployval.pipeline.clock import Clock
from deployval.pipeline.engines import engine_digest, opened_engine
from deployval.pipeline.predictor import NonFiniteError, OutputsHook, Predictor
from deployval.recipes.feed import fixed_batch, image_input
from deployval.recipes.head import output_of, softmax
from deployval.recipes.heads.text_regions import TextRegions
from deployval.recipes.line_reading import LineReading, characters_of, cut_line, spelled
from deployval.recipes.recipe import Recipe
from deployval_engines.protocol import Engine, EngineInfo, EngineSettings


class Recognizer:
    """Reads strips of text. Called from many threads."""

    def __init__(self, engine: Engine, reading: LineReading) -> None:
        self.engine, self._reading = engine, reading
        self._characters = characters_of(reading, engine.info)
        self._input = image_input(engine.info.inputs)
        self._slots = fixed_batch(engine.info.inputs)
        self._streams = threading.Semaphore(engine.info.streams)
        shape = self._input.shape or (None,) * 4
        self._height, self._width = shape[-2:] if reading.pixels.layout == "nchw" else shape[-3:-1]

    def joint_digest(self, detector: str | None) -> str | None:
        """Of both models and the characters."""
        own = engine_digest(self.engine.info)
        content = ascii((detector, own, self._characters)).encode()
        return hashlib.sha256(content).hexdigest() if detector and own else None

    def notes(self, detector: EngineInfo) -> tuple[str, ...]:
        """A run's setup is the detector's, so this says where the recognizer's differs."""
        own, other = (
            f"{info.name} on {info.device} in {info.precision}"
            for info in (self.engine.info, detector)
        )
        differs = (f"The recognizer ran with {own}.",) if own != other else ()
        return *differs, *(note for note in self.engine.info.notes if note not in detector.notes)

    def warm_up(self) -> None:
        """Also shows, before the first image, whether the model and its characters fit."""
        self.read([np.zeros((32, 128, 3), np.uint8)], Clock())

    def read(self, lines: Sequence[Image], clock: Clock) -> list[tuple[str, float]]:
        """Each line's text and confidence. Lines of like length are read together."""
        order = sorted(range(len(lines)), key=lambda n: lines[n].shape[1] / lines[n].shape[0])
        batch = self._slots or min(
            self._reading.batch, self.engine.info.max_batch or len(lines) + 1
        )
        results: dict[int, tuple[str, float]] = {}
        for start in range(0, len(lines), batch):
            places = order[start : start + batch]
            results.update(zip(places, self._batch([lines[n] for n in places], clock), strict=True))
        return [results[place] for place in range(len(lines))]

    def _batch(self, lines: Sequence[Image], clock: Clock) -> list[tuple[str, float]]:
        reading, slots = self._reading, self._slots or len(lines)
        with clock.stage("preprocess"):
            height = self._height or reading.height
            canvas = height, self._width or reading.width_for(lines, height)
            feed = {self._input.name: reading.tensor(lines, slots, canvas)}
        with self._streams, clock.stage("inference"):
            outputs = self.engine.infer(feed)
        with clock.stage("postprocess"):
            output = output_of(outputs, reading.output)
            self._check_shape(output, slots)
            classes, scores = self._best(output[: len(lines)])
            characters = (*self._characters, " ")
            return [spelled(*line, characters) for line in zip(classes, scores, strict=True)]

    def _check_shape(self, output: Array, slots: int) -> None:
        count = len(self._characters)
        if output.ndim != 3 or len(output) != slots or output.shape[2] - count not in (1, 2):
            raise RecipeError(
                f"For {slots} line(s) the recognizer gives {list(output.shape)}. Expected lines x "
                f"steps x classes, where the classes are a blank, its {count} characters and "
                "perhaps a space. Use the dictionary that it was trained with."
            )

    def _best(self, output: Array) -> tuple[Array, Array]:
        steps = output.astype(np.float32, copy=False)
        steps = softmax(steps) if self._reading.logits else steps
        classes = steps.argmax(axis=2)  # which picks a NaN, if there is one
        scores = np.take_along_axis(steps, classes[..., None], axis=2)[..., 0]
        if not np.isfinite(scores).all():
            raise NonFiniteError("recognizer gives NaN or infinite values")
        if scores.min() < 0 or scores.max() > 1.02:  # quantized ones can pass 1 a little
            raise RecipeError(
                f"The recognizer's best scores run from {scores.min():.3g} to {scores.max():.3g}, "
                "so they are not probabilities. In a recipe, set head: reading: logits: true."
            )
        return classes, scores


@dataclass(frozen=True)
class TwoStagePredictor:
    detector: Predictor
    recognizer: Recognizer
    limits: Limits

    def __call__(
        self, images: Sequence[Image], clock: Clock, on_outputs: OutputsHook | None = None
    ) -> list[Any]:
        if not all(isinstance(image, np.ndarray) for image in images):
            raise OptionError("A recognizer needs the pictures themselves, not prepared tensors.")
        predictions = []
        for slot, found in enumerate(self.detector(images, clock, on_outputs)):
            try:
                predictions.append(self._read(images[slot], found.quads, clock))
            except NonFiniteError as error:
                raise NonFiniteError(str(error), slot) from None
        return predictions

    def _read(self, image: Image, quads: Array, clock: Clock) -> Texts:
        with clock.stage("preprocess"):
            cut = {place: cut_line(image, quad) for place, quad in enumerate(quads)}
            lines = {place: line for place, line in cut.items() if line is not None}
        results = zip(lines, self.recognizer.read(list(lines.values()), clock), strict=True)
        texts = {place: text for place, (text, score) in results if score >= self.limits.conf}
        return Texts(quads[list(texts)], tuple(texts.values()))


@contextmanager
def open_recognizer(
    source: Any, recipe: Recipe, engine_name: str | None, settings: EngineSettings
) -> Iterator[Recognizer | None]:
    """None for a model of one stage. An open engine is left open."""
    if not isinstance(recipe.head, TextRegions):
        if source is not None:
            raise OptionError(
                f"recognizer is given, but the recipe {recipe.name!r} has no second stage. "
                "Leave it out, or pass the recipe of a text detector, such as ppocr."
            )
        yield None
        return
    if source is None:
        raise OptionError("This model only finds text. Pass the model that reads it as recognizer.")
    reading = recipe.head.reading
    largest = (reading.height, reading.max_width)
    # Lines differ in width, and a CUDA graph replays one shape.
    settings = replace(settings, batch=reading.batch, image_size=largest, cuda_graph=False)
    with opened_engine(source, engine_name, settings) as engine:
        recognizer = Recognizer(engine, reading)
        recognizer.warm_up()
        yield recognizer
