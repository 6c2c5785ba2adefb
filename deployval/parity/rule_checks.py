"""Hold one rule against a run."""

from __future__ import annotations

import re
from collections.abc import Mapping

from deployval.core.errors import abridged, nearest_hint
from deployval.parity.checks import bounded
from deployval.parity.difference import Pair
from deployval.parity.figures import (
    AGREEMENT,
    CLASS_PREFIX,
    LATENCY_BATCH,
    LATENCY_PREFIX,
    figures_of,
    info_of,
    is_cost,
    is_defined,
    is_timing,
    number,
    percent,
)
from deployval.parity.results import Check
from deployval.parity.rules import Rule, RulesError
from deployval.runs.likeness import hardware_of
from deployval.runs.run import Run
from deployval_engines.registry import ALIASES as ENGINE_ALIASES

_SPELLINGS = {
    "engine": ENGINE_ALIASES,
    "device": {"gpu": "cuda"},
    "precision": {"float32": "fp32", "float16": "fp16", "half": "fp16", "bfloat16": "bf16"},
}


def rule_check(rule: Rule, run: Run, pair: Pair | None) -> Check:
    figures = pair.figures[1] if pair else figures_of(run)
    key = known_key(rule.key, figures, run)
    value = _defined(key, figures, run)
    info = info_of(run, key)
    if info.scale == "share" and info.better and value <= 1:
        _refuse_points(rule)
    if info.scale == "percent":
        _refuse_share(rule)
    if not rule.is_relative:
        return bounded(key, value, "min" if rule.is_floor else "max", rule.amount)
    assert pair is not None
    if is_timing(key):
        _require_timed_alike(key, pair)
    reference, falls = baseline_figure(rule, pair.figures[0], pair.reference), rule.is_floor
    if rule.bound.endswith("_ratio"):
        limit = reference + (rule.amount - 1) * abs(reference)
        basis = f"{percent(rule.amount)} of the baseline's {number(reference)}"
    else:
        limit = reference - rule.amount if falls else reference + rule.amount
        basis = f"the baseline's {number(reference)} {'-' if falls else '+'} {number(rule.amount)}"
    return bounded(key, value, "min" if falls else "max", limit, reference, basis)


def baseline_figure(rule: Rule, figures: Mapping[str, float], baseline: Run) -> float:
    key = known_key(rule.key, figures, baseline)
    if rule.is_floor and figures[key] == 0:
        raise RulesError(f"The baseline itself scores 0 for {key}, so any model would pass.")
    return _defined(key, figures, baseline)


def requirement_check(name: str, allowed: tuple[str, ...], run: Run) -> Check:
    """By what really ran, in every part of the run."""
    used = list(dict.fromkeys(str(getattr(t.setup, name)) for t in run.record.timings))
    if not used:
        raise RulesError(f"A rule names the {name}, but {run.folder} did not run a model.")
    wanted = {_SPELLINGS.get(name, {}).get(choice, choice) for choice in allowed}
    passed = all(wanted & _names_of(value.lower()) for value in used)
    limit = " or ".join(allowed)
    return Check(key=name, value=" and ".join(used), limit=limit, passed=passed, bound="is")


def known_key(written: str, figures: Mapping[str, float], run: Run) -> str:
    """The run's own key, of which `written` may differ in case, separators and "metrics/"."""
    spellings = (_loose(written), _loose(f"metrics/{written}"))
    found = [written] if written in figures else [k for k in figures if _loose(k) in spellings]
    if len(found) > 1:
        raise RulesError(f"The key {written!r} may be any of {abridged(found)}. Spell it exactly.")
    if not found:
        raise RulesError(f"{run.folder} has no key {written!r}.{_hint(written, figures, run)}")
    info = info_of(run, found[0])
    if info.misnamed:
        others = [info.alias_of, "metrics/best_conf_precision", "metrics/best_conf_recall"]
        instead = abridged(key for key in others if key in figures) or "the other keys"
        raise RulesError(
            f"{found[0]} is not what its name says, but a copy of {info.alias_of or 'AR100'}. "
            f"Write the rule on one of: {instead}."
        )
    return info.alias_of if info.alias_of and info.alias_of in figures else found[0]


def _hint(written: str, figures: Mapping[str, float], run: Run) -> str:
    name = written.lower()
    if name.startswith(LATENCY_PREFIX) and not any(k.startswith(LATENCY_PREFIX) for k in figures):
        return " It holds no latency: make it with `deployval gate MODEL --latency`."
    if name in (AGREEMENT, "recall_at_best_conf") and AGREEMENT not in figures:
        return " That key needs a baseline."
    if not run.record.dataset.labeled and not is_cost(name):
        return f" No labels were found for {run.record.dataset.source}."
    usable = [key for key in figures if not info_of(run, key).misnamed]
    if name.startswith(CLASS_PREFIX):
        return nearest_hint(written, usable) + " Only a class that has labels has keys."
    plain = (key for key in usable if not key.startswith(CLASS_PREFIX))
    return f"{nearest_hint(written, usable)} It has: {abridged(plain, 40)}."


def _defined(key: str, figures: Mapping[str, float], run: Run) -> float:
    if not is_defined(figures[key]):
        raise RulesError(
            f"{key} is undefined in {run.folder} ({figures[key]:g}): there was nothing to measure. "
            "Remove its rule, or use data that defines it."
        )
    return figures[key]


def _refuse_points(rule: Rule) -> None:
    """`max_drop: 1` is meant as a point, and would let any share pass."""
    most = 1 if rule.bound in ("min", "max") else 0.999
    if not rule.bound.endswith("_ratio") and rule.amount > most:
        raise RulesError(
            f"The rule on {rule.key} has {rule.bound}: {rule.amount:g}, but that key goes from "
            f"0 to 1. Did you mean {rule.amount / 100:g}?"
        )


def _refuse_share(rule: Rule) -> None:
    """`min: 0.8` is meant as 80%, and would let nearly any percentage pass."""
    if rule.bound == "min" and 0 < rule.amount < 1:
        raise RulesError(
            f"The rule on {rule.key} has min: {rule.amount:g}, but that key goes from 0 to 100. "
            f"Did you mean {100 * rule.amount:g}?"
        )


def _require_timed_alike(key: str, pair: Pair) -> None:
    if not pair.timed_alike:
        theirs, ours = (hardware_of(run.record) for run in (pair.reference, pair.candidate))
        raise RulesError(
            f"The rule on {key} is relative, but the baseline was timed on other hardware "
            f"({theirs}) than this run ({ours}). Use max, or make the baseline on this hardware."
        )
    before, after = (figures.get(LATENCY_BATCH) for figures in pair.figures)
    if key.startswith(LATENCY_PREFIX) and before and after and before != after:
        raise RulesError(
            f"The rule on {key} is relative, but a latency is that of a whole batch, and the "
            f"baseline was timed at batch {before:g} and this run at batch {after:g}. "
            "Use max, or time both at the same batch."
        )


def _names_of(used: str) -> set[str]:
    """The device cuda:0 also answers to cuda and 0, and a provider to its short name."""
    return {used, *used.split(":"), used.removesuffix("executionprovider")}


def _loose(key: str) -> str:
    return re.sub(r"[\s_-]+", "", key.casefold()).replace("\\", "/")
