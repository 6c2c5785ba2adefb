"""Read a gate's rules. Whatever is not understood is refused, so that no rule goes unenforced."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any

from deployval.core.errors import DeployvalError, nearest_hint
from deployval.core.yaml_files import read_yaml
from deployval.parity.figures import LATENCY_PREFIX

ABSOLUTE = ("min", "max")
RELATIVE = ("min_ratio", "max_ratio", "max_drop", "max_rise")
REQUIREMENTS = ("engine", "device", "precision", "provider")
_SWITCHES = ("require_conclusive", "default_rules")
_SWITCH_WORDS = dict(true=True, yes=True, on=True, false=False, no=False, off=False)
_SPELLINGS = {"minimum": "min", "maximum": "max", "floor": "min", "ceiling": "max"}
_PLAIN_DECIMAL_COMMA = re.compile(r"[-+]?(0,\d+|\d+,(\d{1,2}|\d{4,}))")


class RulesError(DeployvalError):
    """A gate's rules cannot be read, or cannot be applied to this run."""


@dataclass(frozen=True)
class Rule:
    key: str  # as written
    bound: str  # one of ABSOLUTE or RELATIVE
    amount: float

    @property
    def is_relative(self) -> bool:
        return self.bound in RELATIVE

    @property
    def is_floor(self) -> bool:
        return self.bound in ("min", "min_ratio", "max_drop")


@dataclass(frozen=True)
class Rules:
    source: str = "The rules"
    limits: tuple[Rule, ...] = ()
    required: tuple[tuple[str, tuple[str, ...]], ...] = ()  # each with the values that it allows
    require_conclusive: bool = False
    default_rules: bool | None = None  # None: unless a rule ties the whole accuracy to the baseline

    @property
    def need_latency(self) -> bool:
        return any(rule.key.lower().startswith(LATENCY_PREFIX) for rule in self.limits)


def read_rules(given: Any) -> Rules:
    """From a YAML file or a mapping."""
    is_file = isinstance(given, (str, os.PathLike))
    source = os.fspath(given) if is_file else "The rules"
    data = read_yaml(given, RulesError) if is_file else given
    if not isinstance(data, Mapping) or not data:
        found = "is empty" if not data else "is not a mapping"
        raise RulesError(f"{source} {found}. Write lines such as `metrics/mAP50-95: {{min: 0.4}}`.")
    limits: list[Rule] = []
    settings: dict[str, Any] = {}
    for key, value in data.items():
        name, where = _word(key), f"{source}: {key}"
        if name in settings:
            raise RulesError(f"{where} is given twice.")
        if name in REQUIREMENTS:
            settings[name] = _choices(value, where)
        elif name in _SWITCHES:
            settings[name] = _switch(value, where)
        else:
            limits += _limits(str(key).strip(), value, where)
    required = tuple((name, settings.pop(name)) for name in REQUIREMENTS if name in settings)
    return Rules(source, tuple(limits), required, **settings)


def _word(text: Any) -> str:
    return re.sub(r"[\s-]+", "_", str(text).strip().lower())


def _choices(value: Any, where: str) -> tuple[str, ...]:
    items = value.split(",") if isinstance(value, str) else value
    items = items if isinstance(items, (list, tuple)) else [items]
    if not items or not all(isinstance(item, (str, int)) and str(item).strip() for item in items):
        raise RulesError(f"{where} must be a name or a list of names, but is {value!r}.")
    return tuple(str(item).strip().lower() for item in items)


def _switch(value: Any, where: str) -> bool:
    word = {"1": "true", "0": "false"}.get(str(value), _word(value))
    if word not in _SWITCH_WORDS:
        raise RulesError(f"{where} must be true or false, but is {value!r}.")
    return _SWITCH_WORDS[word]


def _limits(key: str, bounds: Any, where: str) -> list[Rule]:
    if not isinstance(bounds, Mapping) or not bounds:
        raise RulesError(
            f"{where} needs limits, as in `{key}: {{min: 0.4}}`, but has {bounds!r}."
            + ("" if "/" in key else nearest_hint(_word(key), (*REQUIREMENTS, *_SWITCHES)))
        )
    rules = []
    for spelling, amount in bounds.items():
        bound = _SPELLINGS.get(_word(spelling), _word(spelling))
        if bound not in ABSOLUTE + RELATIVE:
            hint = nearest_hint(bound, ABSOLUTE + RELATIVE)
            if amount is None:
                hint = " Write decimals with a point, and a space after each colon."
            raise RulesError(
                f"{where} has the unknown limit {spelling!r}.{hint} "
                f"The limits are: {', '.join(ABSOLUTE + RELATIVE)}."
            )
        rules.append(_rule(key, bound, amount, f"{where}: {bound}"))
    return rules


def _rule(key: str, bound: str, given: Any, where: str) -> Rule:
    in_percent = isinstance(given, str) and given.strip().endswith("%")
    amount = _amount(given.strip().removesuffix("%") if in_percent else given, where)
    if in_percent and not bound.endswith("_ratio"):
        raise RulesError(
            f"{where} is {given!r}, which may mean points or a share of the baseline. Write a "
            "plain number in the key's own unit, or use min_ratio or max_ratio."
        )
    if bound in RELATIVE and (amount < 0 or (amount == 0 and bound.endswith("_ratio"))):
        raise RulesError(f"{where} is {given!r}, but must be a positive number.")
    return Rule(key, bound, amount / 100 if in_percent else amount)


def _amount(given: Any, where: str) -> float:
    value = math.nan
    with suppress(ValueError, OverflowError):
        if isinstance(given, Real) and not isinstance(given, bool):
            value = float(given)
        elif isinstance(given, str):
            text = given.strip()
            value = float(text.replace(",", ".") if _PLAIN_DECIMAL_COMMA.fullmatch(text) else text)
    if not math.isfinite(value):
        raise RulesError(
            f"{where} must be a finite number with no unit or thousands mark, but is {given!r}."
        )
    return value
