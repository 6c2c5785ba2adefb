"""Two runs side by side."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deployval.core.errors import RunError
from deployval.parity.bootstrap import Sample, agreement_sample, paired_sample
from deployval.parity.figures import (
    AGREEMENT,
    FILE_SIZE,
    figures_of,
    info_of,
    is_defined,
    is_of_one_size,
    is_timing,
    main_key_of,
)
from deployval.parity.results import AgreementSummary, Change, Difference, DifferingImage
from deployval.runs.likeness import differences, same_hardware
from deployval.runs.record import RunRecord
from deployval.runs.run import Run
from deployval.tasks.task import UNDEFINED, Agreement, KeyInfo, Safeguard

_IMAGES_LISTED = 10
_SPEED_KEY = "speed/inference_ms"


@dataclass(frozen=True)
class Pair:
    """Runs that measured the same thing; others are refused."""

    reference: Run
    candidate: Run

    def __post_init__(self) -> None:
        require_reference(self.reference)
        require_whole(self.candidate)
        require_alike(self.reference, self.candidate.record, images=True)

    @cached_property
    def agreement(self) -> Agreement:
        return self.reference.task.agreement(self.reference.evidence, self.candidate.evidence)

    @cached_property
    def safeguards(self) -> list[Safeguard]:
        if not self.reference.record.dataset.labeled:
            return []
        return self.reference.task.safeguards(self.reference.evidence, self.candidate.evidence)

    @cached_property
    def figures(self) -> tuple[dict[str, float], dict[str, float]]:
        """The reference's and the candidate's, with those that only a pair has."""
        before = {guard.key: guard.reference for guard in self.safeguards}
        after = {guard.key: guard.candidate for guard in self.safeguards}
        return (
            {**figures_of(self.reference), **before, AGREEMENT: 1.0},
            {**figures_of(self.candidate), **after, AGREEMENT: self.agreement.share},
        )

    @property
    def timed_alike(self) -> bool:
        return same_hardware(self.reference.record, self.candidate.record)

    def sample(self) -> Sample:
        """Of the difference in the main key."""
        both = self.reference.evidence, self.candidate.evidence
        if self.reference.record.dataset.labeled:
            return paired_sample(self.reference.task, *both, self.agreement)
        return agreement_sample(*both, self.agreement)

    def difference(self) -> Difference:
        key, (before, after) = main_key_of(self.reference), self.figures
        keys = tuple(self._key_changes())
        timed = self.timed_alike and min(f.get(_SPEED_KEY, 0) for f in self.figures) > 0
        return Difference(
            key=key,
            reference=before[key],
            value=after[key],
            delta=after[key] - before[key],
            keys=keys,
            classes=_by_loss(self._class_changes()),
            sizes=_by_loss(change for change in keys if is_of_one_size(change.name)),
            speedup=before[_SPEED_KEY] / after[_SPEED_KEY] if timed else None,
            agreement=self._agreement_summary(),
        )

    def _key_changes(self) -> Iterable[Change]:
        before, after = self.figures
        guards = [guard.key for guard in self.safeguards]
        keys = {**self.reference.record.metrics, **self.candidate.record.metrics}
        for key in dict.fromkeys([*keys, *guards, FILE_SIZE]):
            info = info_of(self.reference, key)
            if info.alias_of is None:
                comparable = self.timed_alike or not is_timing(key)
                values = before.get(key, UNDEFINED), after.get(key, UNDEFINED)
                yield _change(key, *values, info if comparable else None)

    def _class_changes(self) -> Iterable[Change]:
        info = info_of(self.reference, main_key_of(self.reference))
        theirs = {score.index: score.values for score in self.candidate.record.per_class}
        for score in self.reference.record.per_class:
            name, value = next(iter(score.values.items()))
            other = theirs.get(score.index, {}).get(name, UNDEFINED)
            yield _change(score.name, value, other, info, score.instances)

    def _agreement_summary(self) -> AgreementSummary:
        agreement, images = self.agreement, self.reference.evidence.images
        differing = agreement.total.astype(np.float64) - agreement.agreed
        worst = np.argsort(-differing, kind="stable")[:_IMAGES_LISTED]
        listed = (
            DifferingImage(
                place=place,
                name=images[place].name,
                agreed=float(agreement.agreed[place]),
                total=float(agreement.total[place]),
            )
            for place in worst[differing[worst] > 0].tolist()
        )
        return AgreementSummary(
            share=agreement.share,
            meaning=agreement.meaning,
            figures={name: float(value) for name, value in agreement.figures.items()},
            images=tuple(listed),
        )


def require_whole(run: Run) -> None:
    run.require_complete()
    if run.record.shard and run.record.shard[1] > 1:
        raise RunError(
            "The run {} is incomplete: it is only shard {}/{}. Join the shards with "
            "`deployval merge`.".format(run.folder, *run.record.shard)
        )


def require_unedited(run: Run) -> None:
    """A verdict reads both the stored figures and the evidence, so they must say the same."""
    scored = run.task.reduce(run.evidence).metrics if run.record.dataset.labeled else {}
    key = run.task.main_key
    # Keys that a later release adds are not missed.
    for name in scored.keys() & {key, *run.record.metrics}:
        stored = run.record.metrics.get(name, math.nan)
        if not math.isclose(stored, scored[name], rel_tol=1e-6, abs_tol=1e-6):
            raise RunError(
                f"{run.folder} has {stored:g} for {name}, but its evidence gives {scored[name]:g}. "
                "Validate again. To change a limit, use keep or rules, and leave the run as it is."
            )


def require_reference(run: Run) -> None:
    """Nothing can fall short of a reference that finds nothing."""
    require_whole(run)
    if not run.record.dataset.labeled:
        if not run.task.agreement(run.evidence, run.evidence).total.any():
            raise RunError(
                f"The reference {run.record.model.name} predicts nothing confident on these "
                "images, so there is nothing to agree with. Use images that show its classes."
            )
        return
    key = run.task.main_key
    value, info = run.record.metrics.get(key, UNDEFINED), run.task.key_info(key)
    if not is_defined(value) or (info.better == "higher" and value <= info.resolution):
        scored = f"scores {value:g}" if is_defined(value) else "has no defined value"
        raise RunError(
            f"The reference {run.record.model.name} itself {scored} for {key} (in {run.folder}), "
            "so any model would pass. Check it and its dataset with `deployval diagnose`."
        )


def require_alike(reference: Run, record: RunRecord, *, images: bool) -> None:
    if unlike := differences(reference.record, record, model=False, images=images):
        raise RunError(
            f"{record.model.name} cannot be compared with {reference.folder}: "
            f"{'; '.join(unlike)}. Validate both on the same data with the same settings."
        )


def _change(
    name: str, reference: float, value: float, info: KeyInfo | None, instances: int | None = None
) -> Change:
    delta = loss = None
    if info and is_defined(reference) and is_defined(value):
        delta = value - reference
        loss = {"higher": reference - value, "lower": delta, None: None}[info.better]
    return Change(
        name=name, reference=reference, value=value, delta=delta, loss=loss, instances=instances
    )


def _by_loss(changes: Iterable[Change]) -> tuple[Change, ...]:
    defined = (change for change in changes if change.loss is not None)
    return tuple(sorted(defined, key=lambda change: -(change.loss or 0)))
