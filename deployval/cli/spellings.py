"""Spellings that the parser would refuse: `conf=0.3`, `--half false` and a bare `--cache`."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence

from deployval.core.option_parsing import SWITCH_WORDS

_MAY_STAND_ALONE = ("--cache", "--ray")


def as_tokens(arguments: Sequence[str], valued: Collection[str]) -> list[str]:
    """`valued` has the flags that take a value, such as --name."""
    flags: list[str] = []
    for argument in arguments:
        is_value = flags and flags[-1] in valued and flags[-1] not in _MAY_STAND_ALONE
        flags.append(argument if is_value else _as_flag(argument))
    tokens: list[str] = []
    for flag, after in zip(flags, [*flags[1:], "--"], strict=False):
        if flag.lower() in SWITCH_WORDS and tokens and re.fullmatch(r"--[\w-]+", tokens[-1]):
            tokens[-1] += f"={flag}"
        elif flag in _MAY_STAND_ALONE and (after[:2] == "--" or os.path.isfile(after)):  # noqa: PTH113
            tokens.append(f"{flag}=true")
        else:
            tokens.append(flag if "--model" in valued else flag.removeprefix("--model="))
    return tokens


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _as_flag(argument: str) -> str:
    """save_json=True is --save-json=True, unless a file has that name."""
    pair = re.fullmatch(r"(?:--)?([a-z][a-z0-9_]*)(=.*)|--([a-z0-9_]+)", argument, re.DOTALL)
    if pair is None or os.path.exists(argument):  # noqa: PTH110 (Path raises on long text)
        return argument
    return flag_of(pair[1] or pair[3]) + (pair[2] or "")
