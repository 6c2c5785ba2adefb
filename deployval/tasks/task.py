"""The contract of a task. No command knows one task from another."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from msgspec import Struct

from deployval.core.arrays import Array, Image, Size
from deployval.core.errors import OptionError
from deployval.core.evidence import Evidence, Row
from deployval.core.limits import Limits

UNDEFINED = -1.0  # a key with nothing to measure; never compared


class Scoring(Struct, frozen=True, kw_only=True):
    """All that decides a score, apart from the model and the data. Equal runs can be compared."""

    task: str
    names: tuple[str, ...] = ()  # the dataset's classes
    conf: float = 0.001
    iou: float = 0.6
    max_det: int = 300
    classes: tuple[int, ...] | None = None
    single_cls: bool = False
    options: dict[str, Any] = {}  # those of Task.options that the user set
    traits: dict[str, Any] = {}  # the dataset's, such as its keypoint count


class ClassScore(Struct, frozen=True):
    index: int
    name: str
    instances: int  # how many the labels hold
    values: dict[str, float]  # the class's share of the main key comes first


class Scores(Struct, frozen=True):
    metrics: dict[str, float]
    per_class: tuple[ClassScore, ...] = ()
    backend: str | None = None  # "<package> <version>", if another package did the scoring


@dataclass(frozen=True)
class KeyInfo:
    """How a key is to be read."""

    better: Literal["higher", "lower"] | None = "higher"  # None: a setting or a count
    # "share" is 0 to 1; "error" is 0 when perfect, in any unit.
    scale: Literal["share", "percent", "decibel", "error"] = "share"
    resolution: float = 0.0  # a change smaller than this means nothing, as for errors near zero
    alias_of: str | None = None  # a copy of that key, which no table shows
    misnamed: bool = False  # an alias that is not what its name says: no rule may use it


@dataclass(frozen=True)
class Agreement:
    """How alike two models' predictions are, with no regard to the labels."""

    agreed: Array  # for each image, how much of `total` the two models share
    total: Array
    meaning: str  # completes "97% ...", as in "of confident predictions agree"
    figures: Mapping[str, float] = field(default_factory=dict)  # further numbers, by name

    @property
    def share(self) -> float:
        total = float(self.total.sum())
        return float(self.agreed.sum()) / total if total else UNDEFINED


@dataclass(frozen=True)
class Safeguard:
    """A figure that a candidate must keep besides the main key, since that can miss its loss."""

    key: str
    meaning: str  # completes "keeps 95% of the reference's ..."
    reference: float
    candidate: float


@dataclass(frozen=True)
class ResultIds:
    """The dataset's own ids, as results files have them."""

    images: Mapping[int | str, Size]  # by id, in the dataset's order
    categories: Sequence[int]  # for each class


class Task(ABC):
    main_key: str  # ranks models, and decides a verdict
    options: ClassVar[tuple[str, ...]] = ()  # those of TASK_OPTIONS that it honors
    headline: ClassVar[tuple[str, ...]] = ()  # keys for a short table; empty for all
    has_gallery: ClassVar[bool] = False  # whether it defines `badness` and `panels`
    always_writes_results: ClassVar[bool] = False  # as if save_json were set

    def __init__(self, scoring: Scoring, backend: str = "hotcoco") -> None:
        self.scoring = scoring
        self.backend = backend

    def prepare(self) -> None:  # noqa: B027 (most tasks need nothing)
        """Import what `measure` needs, before any image is timed. Not called for stored runs."""

    @abstractmethod
    def measure(self, prediction: Any, truth: Any, size: Size) -> Row:
        """One image's evidence. `truth` is None without labels. Called from many threads."""

    @abstractmethod
    def reduce(self, evidence: Evidence) -> Scores:
        """The metric keys, from labeled evidence of any number of images."""

    @abstractmethod
    def agreement(self, reference: Evidence, candidate: Evidence) -> Agreement:
        """For evidence of the same images, labeled or not."""

    def key_info(self, key: str) -> KeyInfo:
        return KeyInfo(alias_of=self.main_key if key == "fitness" else None)

    def resampler(self, evidence: Evidence) -> Callable[[Array], float]:
        """The main key as a function of how often each image is counted. Override for speed."""
        places = np.arange(len(evidence))
        return lambda times: self.reduce(evidence.take(places.repeat(times))).metrics[self.main_key]

    def safeguards(self, reference: Evidence, candidate: Evidence) -> list[Safeguard]:
        return []

    def merge_mirrored(self, prediction: Any, mirrored: Any, size: Size, limits: Limits) -> Any:
        """One prediction from an image's and, still mirrored, its mirror image's."""
        raise self._unsupported("augment")

    def write_results(self, evidence: Evidence, categories: Sequence[int], folder: Path) -> None:
        raise self._unsupported("save_json")

    def write_truth(  # noqa: B027 (most tasks need none)
        self, evidence: Evidence, categories: Sequence[int], folder: Path
    ) -> None:
        """Beside the results, YOLO labels in a form that other scorers read."""

    def read_results(self, path: Path, ids: ResultIds) -> list[Any]:
        """A results file as one prediction for each of `ids.images`."""
        raise self._unsupported("score")

    def badness(self, row: Row) -> float:
        """Ranks images for the gallery, highest first."""
        raise NotImplementedError

    def panels(self, image: Image, prediction: Any, truth: Any) -> dict[str, Image]:
        """Pictures to set beside the input, by caption: truth, prediction and error."""
        raise NotImplementedError

    def require(self, method: str, feature: str) -> None:
        """Refuse, before any work is done, a feature that this task does not implement."""
        if getattr(type(self), method) is getattr(Task, method):
            raise self._unsupported(feature)

    def _unsupported(self, feature: str) -> OptionError:
        return OptionError(f"{feature} is not available for the task {self.scoring.task}.")
