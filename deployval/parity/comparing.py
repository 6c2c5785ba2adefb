"""The verdict on a candidate."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import asdict

from deployval.parity.bootstrap import certainty_of
from deployval.parity.checks import Criteria, default_checks, in_words
from deployval.parity.commands import diagnose_command
from deployval.parity.difference import Pair
from deployval.parity.figures import AGREEMENT, number, percent
from deployval.parity.results import Candidate, Check, RunLink, verdict_of


def judge_candidate(
    pair: Pair, link: RunLink, criteria: Criteria, seed: int, notes: Sequence[str] = ()
) -> Candidate:
    checks = default_checks(pair, criteria)
    certainty = certainty_of(checks[0], pair.sample(), criteria.resamples, seed)
    passed = all(check.passed for check in checks)
    return Candidate(
        **asdict(pair.difference()),
        run=link,
        verdict=verdict_of(passed),
        sentence=f"{link.model} {_reason(pair, checks)}. {certainty.sentence}",
        checks=tuple(checks),
        certainty=certainty,
        notes=(*notes, *pair_notes(pair)),
        diagnose=None if passed else diagnose_command(pair.candidate, pair.reference),
    )


def pair_notes(pair: Pair) -> list[str]:
    """What limits the meaning of a difference between these runs."""
    ours, theirs = pair.reference.record, pair.candidate.record
    notes = []
    if ours.model.recipe and theirs.model.recipe:
        unlike = [
            f"{part}.{name} ({first.get(name)} and {second.get(name)})"
            for part in ("resize", "pixels")
            for first, second in [(ours.model.recipe[part], theirs.model.recipe[part])]
            for name in first
            if name in second and first[name] != second[name] and name != "layout"
        ]
        if unlike:
            notes.append(
                f"The reference and {theirs.model.name} were not fed the same pixels, so the "
                f"difference includes that of their recipes: {', '.join(unlike)}."
            )
    if ours.model.augment != theirs.model.augment:
        notes.append("Only one of the two also predicted on mirrored images.")
    names = ours.scoring.names, theirs.scoring.names
    if all(names) and names[0] != names[1]:
        notes.append("The models name their classes differently, and are compared by class id.")
    if ours.timings and theirs.timings and not pair.timed_alike:
        notes.append("The runs were timed on different hardware, so speed is not compared.")
    cores = {s.threads * s.streams for s in (ours.setup, theirs.setup) if s and s.threads}
    if pair.timed_alike and len(cores) > 1:
        notes.append("The runs used unequal numbers of threads, which the speed-up includes.")
    if theirs.skipped:
        notes.append(f"{len(theirs.skipped)} bad files were left out; run.json lists them.")
    return notes


def _reason(pair: Pair, checks: Sequence[Check]) -> str:
    main = checks[0]
    value, limit = float(main.value), float(main.limit)
    failed = [check for check in checks if not check.passed]
    if main.key == AGREEMENT and not (main.passed and failed):
        return (
            f"{'passes' if main.passed else 'fails'}: {percent(value)} {pair.agreement.meaning}, "
            f"and {percent(limit)} are required (there are no labels to score against)"
        )
    if failed:
        return "fails: " + "; ".join(in_words(check) for check in failed)
    reference = main.reference or 0.0
    return (
        f"passes: {main.key} is {number(value)} against the reference's {number(reference)}, "
        f"and the limit is {number(limit)}"
    )
