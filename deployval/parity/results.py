"""What `compare` and `gate` return, and keep as comparison.json and gate.json."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from deployval.core.errors import RunError
from deployval.runs.chunks import atomic_file
from deployval.runs.run import Run
from deployval.runs.stored_files import holds, read_versioned, stored_file

RESULT_VERSION = 1
Verdict = Literal["pass", "fail"]
ResultT = TypeVar("ResultT", bound="Result")


class RunLink(Struct, frozen=True, kw_only=True):
    model: str  # what tables call it; no two of a comparison are alike
    folder: str  # absolute, or relative to the result's folder if it lies in there
    created: str  # as in run.json, so that a run put in its place is noticed


class Change(Struct, frozen=True, kw_only=True):
    """A key, or a class's share of the main key, in both runs. Undefined values are -1."""

    name: str
    reference: float
    value: float
    delta: float | None  # value - reference; None if they cannot be compared
    loss: float | None  # the delta, signed so that more is worse; None if neither way is
    instances: int | None = None  # of a class


class DifferingImage(Struct, frozen=True, kw_only=True):
    place: int  # in both runs' evidence
    name: str
    agreed: float
    total: float


class AgreementSummary(Struct, frozen=True, kw_only=True):
    share: float  # -1 if there was nothing to agree on
    meaning: str  # completes "97% ..."
    figures: dict[str, float]  # the task's own, such as matched, lost, new and box_drift
    images: tuple[DifferingImage, ...]  # those that differ most, worst first


class Check(Struct, frozen=True, kw_only=True):
    key: str
    value: float | str
    limit: float | str
    passed: bool
    bound: Literal["min", "max", "is"]
    reference: float | None = None  # what the limit was derived from
    basis: str = ""  # how, as in "99% of the reference's 0.4157"


class Certainty(Struct, frozen=True, kw_only=True):
    """Whether other images of the same kind could put a key on the other side of its limit."""

    interval: tuple[float, float]  # 95%, of the difference; with no reference, of the value
    limit: float  # on the interval's scale
    conclusive: bool
    images_needed: int | None  # in all; None if conclusive, or if the value lies on the limit
    resamples: int  # as drawn: fewer than asked if they hardly differ, 0 for equal predictions
    sentence: str


class Difference(Struct, frozen=True, kw_only=True):
    """A run beside its reference."""

    key: str  # the task's main key, or "agreement" without labels
    reference: float
    value: float
    delta: float
    keys: tuple[Change, ...]
    classes: tuple[Change, ...]  # all of them, by falling loss
    sizes: tuple[Change, ...]  # the keys for object sizes, by falling loss
    speedup: float | None  # of the engine's time an image; None on unlike machines
    agreement: AgreementSummary


class Candidate(Difference, frozen=True, kw_only=True):
    run: RunLink
    verdict: Verdict
    sentence: str
    checks: tuple[Check, ...]  # the main key's comes first
    certainty: Certainty
    notes: tuple[str, ...] = ()
    diagnose: str | None = None  # after a fail, the command that looks for its cause

    @property
    def model(self) -> str:
        return self.run.model

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    @property
    def conclusive(self) -> bool:
        return self.certainty.conclusive

    @property
    def interval(self) -> tuple[float, float]:
        return self.certainty.interval

    @property
    def document(self) -> dict[str, Any]:
        names = (
            *("model", "verdict", "conclusive", "key", "reference", "value", "delta", "interval"),
            *("sentence", "speedup", "checks", "keys", "classes", "sizes", "notes"),
        )
        found = self.agreement
        return _plain(
            {
                **{name: getattr(self, name) for name in names},
                "images_needed": self.certainty.images_needed,
                "agreement": {"share": found.share, **found.figures, "images": found.images},
            }
        )


class Result(Struct, frozen=True, kw_only=True):
    FILE: ClassVar[str]

    format_version: int = RESULT_VERSION
    folder: str = ""  # where it was written or read
    command: str | None = None  # repeats it; None if a model was a live object
    task: str
    images: int

    def open_run(self, link: RunLink) -> Run:
        run = Run.open(Path(self.folder, link.folder))
        if run.record.created != link.created:
            raise RunError(f"{run.folder} is no longer the run that {self.folder} judged.")
        return run

    def write(self) -> None:
        with atomic_file(Path(self.folder, self.FILE)) as file:
            file.write(msgspec.json.format(msgspec.json.encode(self)) + b"\n")

    @classmethod
    def is_at(cls, source: Any) -> bool:
        return holds(source, cls.FILE)

    @classmethod
    def open(cls: type[ResultT], source: str | os.PathLike[str]) -> ResultT:
        """From its folder or its file."""
        path = stored_file(source, cls.FILE)
        return replace(read_versioned(path, cls, RESULT_VERSION), folder=str(path.parent))

    def __fspath__(self) -> str:
        return self.folder

    @property
    def passed(self) -> bool:
        raise NotImplementedError

    def __bool__(self) -> bool:
        """So that `assert gate(...)` cannot pass for a result that failed."""
        return self.passed


class Comparison(Result, frozen=True, kw_only=True):
    FILE: ClassVar[str] = "comparison.json"

    reference: RunLink
    candidates: tuple[Candidate, ...]

    @property
    def passed(self) -> bool:
        return all(candidate.passed for candidate in self.candidates)

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.passed)

    @property
    def sentence(self) -> str:
        return "\n".join(candidate.sentence for candidate in self.candidates)

    @property
    def document(self) -> dict[str, Any]:
        """What --json prints."""
        candidates = [candidate.document for candidate in self.candidates]
        return {"verdict": self.verdict, "candidates": candidates, "folder": self.folder}

    def __repr__(self) -> str:
        return f"<Comparison: {self.sentence}>"


class GateResult(Result, frozen=True, kw_only=True):
    FILE: ClassVar[str] = "gate.json"

    run: RunLink
    baseline: RunLink | None
    verdict: Verdict
    sentence: str
    checks: tuple[Check, ...]
    difference: Difference | None  # from the baseline
    certainty: Certainty | None  # of the main key's tightest rule
    notes: tuple[str, ...] = ()
    diagnose: str | None = None  # after a loss of accuracy, the command that looks for its cause

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    @property
    def document(self) -> dict[str, Any]:
        """What --json prints."""
        names = ("verdict", "checks", "sentence", "certainty", "notes", "folder")
        return _plain({name: getattr(self, name) for name in names})

    def __repr__(self) -> str:
        return f"<GateResult: {self.sentence}>"


def verdict_of(passed: bool) -> Verdict:
    return "pass" if passed else "fail"


def link_to(run: Run, home: Path, label: str | None = None) -> RunLink:
    """`home` is the result's folder, which can be moved with the runs inside it."""
    folder, home = run.folder.resolve(), home.resolve()
    place = folder.relative_to(home).as_posix() if folder.is_relative_to(home) else str(folder)
    return RunLink(model=label or run.record.model.name, folder=place, created=run.record.created)


def _plain(value: Any) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))
