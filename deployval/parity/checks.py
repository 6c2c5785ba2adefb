"""The default limits, and checks in words."""

from __future__ import annotations

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from deployval.core.errors import OptionError, RunError, abridged
from deployval.core.options import Share
from deployval.parity.bootstrap import RESAMPLES
from deployval.parity.difference import Pair
from deployval.parity.figures import AGREEMENT, info_of, is_defined, number, percent
from deployval.parity.results import Check
from deployval.runs.run import Run
from deployval.tasks.task import UNDEFINED

_DRIFTS = ("box_drift", "score_drift")


class Criteria(Struct, frozen=True, kw_only=True):
    keep: Share = 0.99  # of the main key: MLPerf's rule
    keep_recall: Annotated[float, Meta(ge=0, le=1)] = 0.95  # of each of the task's safeguards
    min_agreement: Share = 0.95  # decides where there are no labels
    resamples: Annotated[int, Meta(ge=100, le=100_000)] = RESAMPLES
    asked: tuple[str, ...] = ()  # the limits that were given, even at their defaults

    def require_usable(self, reference: Run) -> None:
        dataset = reference.record.dataset
        if self.asked and not dataset.labeled and "min_agreement" not in self.asked:
            raise OptionError(
                f"The limit {abridged(self.asked)} needs labels, and none were found for "
                f"{dataset.source}. Mend the dataset, or use min_agreement."
            )


def parse_criteria(**given: Any) -> Criteria:
    values = {}
    for field in msgspec.structs.fields(Criteria):
        if (value := given.get(field.name)) is not None:
            try:
                plain = value.item() if hasattr(value, "item") else value
                values[field.name] = msgspec.convert(plain, field.type, strict=False)
            except msgspec.ValidationError as error:
                raise OptionError(
                    f"{field.name}={value!r} is not valid: {error}. The default is {field.default}."
                ) from None
    return Criteria(**values, asked=tuple(name for name in values if name != "resamples"))


def bounded(
    key: str,
    value: float,
    bound: Literal["min", "max"],
    limit: float,
    reference: float | None = None,
    basis: str = "",
) -> Check:
    # A value on its limit passes, however the product or sum behind the limit was rounded.
    slack = 1e-12 * abs(limit)
    passed = value >= limit - slack if bound == "min" else value <= limit + slack
    return Check(
        key=key,
        value=value,
        limit=limit,
        passed=bool(passed),
        bound=bound,
        reference=reference,
        basis=basis,
    )


def default_checks(pair: Pair, criteria: Criteria) -> list[Check]:
    """The main key's comes first."""
    labeled = pair.reference.record.dataset.labeled
    checks = [_main_check(pair, criteria)] if labeled else []
    for guard in pair.safeguards:
        basis = f"{percent(criteria.keep_recall)} of the reference's {guard.meaning}"
        limit = criteria.keep_recall * guard.reference
        checks.append(bounded(guard.key, guard.candidate, "min", limit, guard.reference, basis))
    if not labeled or "min_agreement" in criteria.asked:
        basis = f"{percent(criteria.min_agreement)} {pair.agreement.meaning}"
        share = _candidates(pair, AGREEMENT)
        checks.append(bounded(AGREEMENT, share, "min", criteria.min_agreement, 1.0, basis))
    if not labeled:
        # Without labels, nothing else notices predictions that still pair up but have all moved.
        most = 2 * (1 - criteria.min_agreement)
        drifts = ((name, pair.agreement.figures.get(name, UNDEFINED)) for name in _DRIFTS)
        checks += [bounded(name, drift, "max", most) for name, drift in drifts if is_defined(drift)]
    return checks


def _candidates(pair: Pair, key: str) -> float:
    if not is_defined(value := pair.figures[1][key]):
        raise RunError(f"{key} is undefined in {pair.candidate.folder}, so it cannot be judged.")
    return value


def _main_check(pair: Pair, criteria: Criteria) -> Check:
    key = pair.reference.task.main_key
    reference, value = pair.figures[0][key], _candidates(pair, key)
    info = info_of(pair.reference, key)
    falls = info.better == "higher"
    share = 1 - criteria.keep if falls else 1 / criteria.keep - 1
    allowed = max(share * abs(reference), info.resolution)
    ratio = criteria.keep if falls else 1 / criteria.keep
    basis = f"{percent(ratio)} of the reference's {number(reference)}"
    if allowed > share * abs(reference):
        basis = f"the reference's {number(reference)}, give or take {number(allowed)}"
    if falls:
        return bounded(key, value, "min", reference - allowed, reference, basis)
    return bounded(key, value, "max", reference + allowed, reference, basis)


def in_words(check: Check) -> str:
    """As in "metrics/mAP50 is 0.51, below the least allowed, 0.56 (...)"."""
    value, limit = number(check.value), number(check.limit)
    if value == limit and not check.passed:
        value, limit = repr(check.value), repr(check.limit)
    relations = {
        "min": ("below the floor of", "with a floor of"),
        "max": ("above the ceiling of", "with a ceiling of"),
        "is": ("but must be", "and must be"),
    }
    basis = f" ({check.basis})" if check.basis else ""
    return f"{check.key} is {value}, {relations[check.bound][check.passed]} {limit}{basis}"
