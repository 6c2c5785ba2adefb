"""All that a probe can ask about the model under diagnosis."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from deployval.core.predictions import ClassScores, Instances
from deployval.diagnosis.graphs import Graph, graph_of
from deployval.diagnosis.judges import Judge, ReferenceJudge
from deployval.diagnosis.sample import Sample
from deployval.diagnosis.subject import Subject
from deployval.diagnosis.trials import feed_key
from deployval.recipes.recipe import Recipe
from deployval.tasks.instance_agreement import CONFIDENT


@dataclass(frozen=True)
class Change:
    """A guess at what the recipe should be."""

    cause: str
    words: str  # completes "mAP 0.00 as is, 0.41 with ..."
    apply: Callable[[Recipe], Recipe]
    part: str = ""  # of the cause; a change replaces an earlier one of the same cause and part
    subtle: bool = False  # a common fault that costs little, so a few images must not rule it out
    mimics: bool = False  # it can stand in for a subtle change, which must then get to replace it
    details: Mapping[str, Any] = field(default_factory=dict)  # further fields of its Finding
    advice: str = ""  # added to the fix

    @property
    def slot(self) -> tuple[str, str]:
        return self.cause, self.part


Changes = Mapping[tuple[str, str], Change]
# These read what the others wrote: a mean belongs to a channel, and a filter to a resize.
_APPLIED_LAST = (("channel_order", ""), ("resize", "filter"))


@dataclass
class Case:
    sample: Sample
    subject: Subject
    judge: Judge  # by the labels if there are any, else by the reference
    agreement: ReferenceJudge | None
    changes: Changes = field(default_factory=dict)  # confirmed so far
    notes: list[str] = field(default_factory=list)
    causes: set[str] = field(default_factory=set)  # of the earlier probes' findings
    likeliest: str | None = None  # a cause that outranks those of earlier probes
    suspects: tuple[int, ...] = ()  # images on which something went wrong
    unreadable: bool = False  # the outputs are past judging, so most probes are skipped

    @property
    def recipe(self) -> Recipe:
        """The best that is known so far."""
        return self.recipe_with(self.changes)

    @property
    def labeled(self) -> bool:
        return self.judge is not self.agreement

    @cached_property
    def graph(self) -> Graph | None:
        return graph_of(self.subject.trials.model)

    def recipe_with(self, changes: Changes) -> Recipe:
        recipe = self.subject.recipe
        for slot in sorted(changes, key=lambda slot: slot in _APPLIED_LAST):
            recipe = changes[slot].apply(recipe)
        return recipe

    def trying(self, *changes: Change) -> Recipe:
        return self.recipe_with({**self.changes, **{change.slot: change for change in changes}})

    def without(self, cause: str) -> Recipe:
        return self.recipe_with({s: c for s, c in self.changes.items() if c.cause != cause})

    def settle(self, changes: Changes) -> None:
        self.changes = changes
        self.subject.trials.stored_feed = feed_key(self.recipe)

    def expected(self, index: int) -> Any:
        """An image's labels or, without any, what the reference is confident of."""
        if self.agreement is None or self.labeled:
            truth = self.sample.truths[index]
            return truth.take(~truth.crowd) if hasattr(truth, "crowd") else truth
        reference = self.agreement.reference
        found = reference.scored(reference.recipe, index)
        return found.take(found.scores >= CONFIDENT) if isinstance(found, Instances) else found

    def convert_command(self, target: str, keep_float: Sequence[str] = ()) -> str:
        """It starts from the float ONNX file: the reference, the model itself, or one unknown."""
        model = self.subject.trials.model
        models = [self.agreement.reference.trials.model, model] if self.agreement else [model]
        infos = (candidate.engine.info for candidate in models)
        files = [info.files[0] for info in infos if info.files and info.precision == "fp32"]
        source = next((file for file in files if file.lower().endswith(".onnx")), "FLOAT.onnx")
        words = ["deployval", "convert", source, "--to", target]
        given = model.options.given(("data", "images", "recipe") if target == "int8" else ())
        for name, value in given.items():
            words += [f"--{name}", value] if isinstance(value, str) else []
        words += ["--keep-float", ",".join(keep_float)] if keep_float else []
        return shlex.join([*words, "--output", f"{Path(model.name).stem}_mended.onnx"])

    def predicts(self, kind: type[Instances | ClassScores]) -> bool:
        return isinstance(self.subject.trials.prediction(self.recipe, self.sample.search[0]), kind)
