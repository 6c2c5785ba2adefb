"""The verdict on a run, by rules and against a baseline."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from deployval.core.errors import RunError, abridged
from deployval.parity.bootstrap import certainty_of, lone_sample
from deployval.parity.checks import Criteria, default_checks, in_words
from deployval.parity.commands import diagnose_command
from deployval.parity.comparing import pair_notes
from deployval.parity.difference import Pair, require_whole
from deployval.parity.figures import (
    AGREEMENT,
    CLASS_PREFIX,
    figures_of,
    info_of,
    is_cost,
    is_of_one_size,
    main_key_of,
)
from deployval.parity.results import Certainty, Check, GateResult, link_to, verdict_of
from deployval.parity.rule_checks import baseline_figure, requirement_check, rule_check
from deployval.parity.rules import Rules, RulesError
from deployval.runs.run import Run


def require_before_running(rules: Rules, baseline: Run | None, criteria: Criteria) -> None:
    """What can be refused without the run that is to be judged."""
    has_baseline = baseline is not None
    if baseline:
        require_every_image(baseline)
        criteria.require_usable(baseline)
        for rule in rules.limits:
            if rule.is_relative and "/" in rule.key:
                baseline_figure(rule, figures_of(baseline), baseline)
    elif criteria.asked:
        raise RulesError("keep, keep_recall and min_agreement are limits against a baseline.")
    if criteria.asked and rules.default_rules is False:
        raise RulesError(
            f"{abridged(criteria.asked)} would have no effect, since default_rules is false. "
            "Leave one of the two out."
        )
    if not (rules.limits or rules.required or (has_baseline and rules.default_rules is not False)):
        raise RulesError(
            "There is nothing to check, so any model would pass. Give a baseline (a run's "
            "folder), rules with at least one limit, or both."
        )
    relative = [rule.key for rule in rules.limits if rule.is_relative]
    if not has_baseline and (relative or rules.default_rules):
        raise RulesError(
            f"{rules.source}: {abridged(relative or ['default_rules'])} can only be checked "
            "against a baseline. Pass a run's folder as baseline."
        )


def require_every_image(run: Run) -> None:
    require_whole(run)
    if run.record.skipped:
        problems = abridged((entry.problem for entry in run.record.skipped), 3)
        raise RunError(
            f"The run {run.folder} is incomplete, since bad files were skipped: {problems}\n"
            "Mend them or take them out of the dataset, and validate again."
        )


def judge_run(
    run: Run, baseline: Run | None, rules: Rules, criteria: Criteria, seed: int, folder: Path
) -> GateResult:
    require_before_running(rules, baseline, criteria)
    require_every_image(run)
    pair = Pair(baseline, run) if baseline else None
    checks = [rule_check(rule, run, pair) for rule in rules.limits]
    if pair:
        checks = [*_defaults(pair, rules, criteria, checks), *checks]
    lost_accuracy = any(not check.passed and not is_cost(check.key) for check in checks)
    certainty = _certainty(run, pair, rules, checks, criteria.resamples, seed)
    checks += [requirement_check(name, allowed, run) for name, allowed in rules.required]
    if certainty and rules.require_conclusive:
        settled = certainty.conclusive
        found = "true" if settled else "false"
        checks.append(
            Check(key="conclusive", value=found, limit="true", passed=settled, bound="is")
        )
    return GateResult(
        folder=str(folder),
        task=run.record.scoring.task,
        images=len(run.evidence),
        run=link_to(run, folder),
        baseline=link_to(baseline, folder) if baseline else None,
        verdict=verdict_of(all(check.passed for check in checks)),
        sentence=_sentence(run, checks, certainty),
        checks=tuple(checks),
        difference=pair.difference() if pair else None,
        certainty=certainty,
        notes=tuple(pair_notes(pair)) if pair else (),
        diagnose=diagnose_command(run, baseline) if lost_accuracy else None,
    )


def _defaults(pair: Pair, rules: Rules, criteria: Criteria, own: Sequence[Check]) -> list[Check]:
    """A baseline's accuracy is never left unused, unless the rules say so."""
    wanted = rules.default_rules
    if wanted is None:
        tied = any(_guards_accuracy(check, pair.reference) for check in own)
        wanted = bool(criteria.asked) or not tied
    return default_checks(pair, criteria) if wanted else []


def _guards_accuracy(check: Check, baseline: Run) -> bool:
    """Whether it limits a loss against the baseline, on all classes and sizes."""
    key = check.key
    if is_cost(key) or key.startswith(CLASS_PREFIX) or is_of_one_size(key):
        return False
    against_loss = {"higher": "min", "lower": "max", None: None}[info_of(baseline, key).better]
    return check.bound == against_loss and (check.reference is not None or key == AGREEMENT)


def _certainty(
    run: Run, pair: Pair | None, rules: Rules, checks: Sequence[Check], resamples: int, seed: int
) -> Certainty | None:
    """Of the main key's rules, the least settled. An absolute one is resampled only if asked."""
    key, found = main_key_of(run), []
    for check in (check for check in checks if check.key == key):
        if pair and (check.reference is not None or key == AGREEMENT):
            paired = replace(check, reference=pair.figures[0][key])
            found.append(certainty_of(paired, pair.sample(), resamples, seed))
        elif rules.require_conclusive:
            found.append(certainty_of(check, lone_sample(run.task, run.evidence), resamples, seed))
    if rules.require_conclusive and not found:
        raise RulesError(
            f"{rules.source}: require_conclusive is about the main key, {key}, which has no rule."
        )
    return min(found, key=lambda certainty: certainty.conclusive, default=None)


def _sentence(run: Run, checks: Sequence[Check], certainty: Certainty | None) -> str:
    name, count = run.record.model.name, f"{len(checks)} check{'s' * (len(checks) > 1)}"
    verdict = f"{name} passes the gate, with {count}."
    if failed := [in_words(check) for check in checks if not check.passed]:
        verdict = f"{name} fails {len(failed)} of {count}: {'; '.join(failed)}."
    return f"{verdict} {certainty.sentence}" if certainty else verdict
