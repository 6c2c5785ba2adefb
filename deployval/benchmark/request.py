"""From a user's models and options to the cases to time."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from deployval.benchmark.case import Case
from deployval.benchmark.loop import Budget
from deployval.core.errors import OptionError
from deployval.core.option_parsing import checked_values, parse_options
from deployval.core.options import (
    ALIASES,
    DATA_OPTIONS,
    ENGINE_OPTIONS,
    LIMIT_OPTIONS,
    MODEL_OPTIONS,
    OUTPUT_FOLDER_OPTIONS,
    TASK_OPTIONS,
)
from deployval.parity.commands import command_line
from deployval.pipeline.loading import model_name, source_text

_NEED_DATA = (*DATA_OPTIONS, *LIMIT_OPTIONS, *TASK_OPTIONS, "augment", "class_map", "eval_backend")
BENCH_OPTIONS = (
    *_NEED_DATA,
    *MODEL_OPTIONS,
    *(name for name in ENGINE_OPTIONS if name != "workers"),
    *OUTPUT_FOLDER_OPTIONS,
)
_LISTED = ("engine", "batch", "threads")
_MOST_ROWS = 1000
_UNITS_S = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}

Given = tuple[Any, Mapping[str, Any]]  # a model's source, and its own options


def make_cases(models: Sequence[Given], given: Mapping[str, Any]) -> list[Case]:
    """Every model with every engine, batch and thread count, in that order."""
    if not models:
        raise OptionError("No model is given. Name at least one to time.")
    options = {_name(key, given): value for key, value in given.items() if value is not None}
    budget = Budget(_samples(options.pop("samples", None)), _seconds(options.pop("duration", None)))
    shapes = _shapes(options.pop("shapes", {}))
    lists = {name: _listed(name, options.pop(name)) for name in _LISTED if name in options}
    if (count := len(models) * math.prod(map(len, lists.values()))) > _MOST_ROWS:
        raise OptionError(f"That makes {count} rows, past the limit of {_MOST_ROWS}.")
    parse_options(options, BENCH_OPTIONS)
    cases = []
    for (source, own), label in zip(models, _labels(models), strict=True):
        common = {name: value for name, value in own.items() if name in BENCH_OPTIONS}
        common |= checked_values(options)
        _check_data(common.get("data"), options, shapes)
        for values in itertools.product(*lists.values()):
            parsed = parse_options({**common, **dict(zip(lists, values, strict=True))})
            cases.append(Case(source, parsed, budget, shapes, label=label))
    return cases


def command_for(models: Sequence[Given], given: Mapping[str, Any]) -> str | None:
    """None if the command line cannot say it."""
    own = {name: value for name, value in models[0][1].items() if name in BENCH_OPTIONS}
    named = {ALIASES.get(name, name): value for name, value in given.items() if value is not None}
    options = {k: v for k, v in {**own, **named}.items() if k not in OUTPUT_FOLDER_OPTIONS}
    if any(others != models[0][1] for _, others in models):
        return None
    if "shapes" in options:
        shapes = _shapes(options["shapes"]).items()
        options["shapes"] = [f"{name}:{'x'.join(map(str, sides))}" for name, sides in shapes]
    return command_line("bench", [source for source, _ in models], options)


def _name(spelling: str, given: Mapping[str, Any]) -> str:
    name = ALIASES.get(spelling, spelling)
    if name != spelling and given.get(name) is not None:
        raise OptionError(f"{name} is given twice, once under another spelling.")
    return name


def _check_data(data: Any, options: Mapping[str, Any], shapes: Mapping[str, Any]) -> None:
    if data is not None and shapes:
        raise OptionError("Give data or shapes, not both: with data, the recipe sets the shapes.")
    if data is None and (unused := [name for name in options if name in _NEED_DATA]):
        raise OptionError(f"{unused[0]} needs data: without it, only the engine is timed.")


def _labels(models: Sequence[Given]) -> list[str]:
    """File names; where two are alike, the paths; where those are too, numbered."""
    names = [model_name(source) for source, _ in models]
    counts = Counter(names)
    paths = [
        name if counts[name] == 1 else source_text(source) or name
        for name, (source, _) in zip(names, models, strict=True)
    ]
    counts = Counter(paths)
    return [p if counts[p] == 1 else f"{p} #{n}" for n, p in enumerate(paths, start=1)]


def _listed(name: str, value: Any) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str):
        value = re.findall(r"[^\s,;\[\]()'\"]+", value)
    items = (
        list(itertools.islice(value, _MOST_ROWS + 1)) if isinstance(value, Iterable) else [value]
    )
    if not items:
        raise OptionError(f"{name} is empty. Give one value, or several, as in a,b.")
    return list(dict.fromkeys(checked_values({name: item}).get(name) for item in items))


def _samples(value: Any) -> int | None:
    if value is not None and not re.fullmatch(r"0*[1-9][0-9]{0,11}", str(value).strip()):
        raise OptionError(f"samples is {value!r}; expected a whole number of calls, at least 1.")
    return None if value is None else int(value)


def _seconds(value: Any) -> float | None:
    if value is None:
        return None
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(s|m|min|h|)", str(value).strip().lower())
    if not found or not float(found[1]):
        raise OptionError(f"duration is {value!r}; expected a time above 0, such as 90, 10m or 1h.")
    return float(found[1]) * _UNITS_S[found[2]]


def _shapes(value: Any) -> dict[str, tuple[int, ...]]:
    """From a mapping, or from text as trtexec takes it: "images:1x3x640x640,sizes:1x2"."""
    try:
        if isinstance(value, str):
            entries = (entry.rpartition(":") for entry in value.split(",") if entry.strip())
            value = {name.strip(): sides.lower().split("x") for name, _, sides in entries}
        shapes = {name: tuple(map(int, sides)) for name, sides in value.items()}
        if all(name and min(sides) > 0 for name, sides in shapes.items()):
            return shapes
    except (ValueError, TypeError, AttributeError):
        pass
    raise OptionError("shapes must name each input and its sides, as in images:1x3x64x64,ids:1x8.")
