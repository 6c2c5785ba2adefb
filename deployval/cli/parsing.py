"""What the commands share: the options, and --json."""

from __future__ import annotations

import importlib
import inspect
import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass
from typing import Annotated, Any, get_type_hints

import msgspec
from cyclopts import App, CycloptsError, Parameter

from deployval.core.errors import OptionError
from deployval.core.option_parsing import SWITCH_WORDS, describe
from deployval.core.options import ALIASES, PYTHON_ONLY, Options

_FIELDS = {field.name: field for field in msgspec.structs.fields(Options)}
ALL_OPTIONS = tuple(name for name in _FIELDS if name not in PYTHON_ONLY)


@dataclass(frozen=True)
class Outcome:
    """What a command returns. While it runs under --json, all that it prints goes to stderr."""

    document: Any  # what --json prints
    failed: bool = False


def with_options(names: Iterable[str]) -> Callable[[Any], Any]:
    """Let a command's **options take these fields of Options. Only given ones are passed."""

    def decorate(command: Any) -> Any:
        command.option_names = tuple(dict.fromkeys(names))
        return command

    return decorate


def run_command(name: str, arguments: list[str]) -> int:
    command = getattr(importlib.import_module(f"deployval.cli.{name}"), name)
    app = App(
        name=f"deployval {name}",
        default_command=_presented(command),
        version_flags=(),
        help_format="plaintext",
        default_parameter=Parameter(negative_iterable=(), show_default=False),
    )
    try:
        tokens = _as_tokens(arguments, command)
        function, bound, _ = app.parse_args(tokens, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        raise OptionError(f"{error} See: deployval {name} --help") from None
    if function is not app.default_command:
        function(*bound.args, **bound.kwargs)  # prints the help
        return 0
    keywords = dict(bound.kwargs)
    as_json = keywords.pop("json", False)
    with redirect_stdout(sys.stderr) if as_json else nullcontext():
        outcome = command(*bound.args, **keywords)
    if as_json:
        # Escaped to ASCII, it is the same document in every locale.
        text = json.dumps(msgspec.json.decode(msgspec.json.encode(outcome.document)), indent=2)
        print(text)
    return int(outcome.failed)


def _presented(command: Any) -> Any:
    """A stand-in whose signature spells out the options, for the parser and the help."""
    hints = get_type_hints(command, include_extras=True)
    own = [
        parameter.replace(annotation=hints[parameter.name])
        for parameter in inspect.signature(command).parameters.values()
        if parameter.kind is not parameter.VAR_KEYWORD
    ]
    taken = {parameter.name for parameter in own}
    options = [_parameter(n) for n in getattr(command, "option_names", ()) if n not in taken]
    as_json = Annotated[bool, Parameter(help="Print the result as JSON, alone.", negative=())]
    parameters = [*own, _keyword("json", as_json, False), *options]

    def presented() -> None: ...

    presented.__doc__ = command.__doc__
    presented.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    presented.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return presented


def _parameter(name: str) -> inspect.Parameter:
    """Values stay text, which `parse_options` reads as it does for Python."""
    default = _FIELDS[name].default
    is_switch = _FIELDS[name].type.__origin__ in (bool, bool | None)
    shown = "" if is_switch or default in (None, False, ()) else f" Default: {default}."
    aliases = [f"--{alias.replace('_', '-')}" for alias, real in ALIASES.items() if real == name]
    settings: dict[str, Any] = {"help": describe(name) + shown, "alias": aliases}
    if is_switch:
        negative = None if default is not False else ()
        switch = Annotated[bool | None, Parameter(negative=negative, **settings)]
        return _keyword(name, switch, default)
    return _keyword(name, Annotated[str | None, Parameter(**settings)], None)


def _as_tokens(arguments: list[str], command: Any) -> list[str]:
    """Spellings that the parser would refuse: `--half false`, a bare `--cache`, and `model=`."""
    takes_model = "model" in inspect.signature(command).parameters
    tokens: list[str] = []
    for argument, after in zip(arguments, [*arguments[1:], "--"], strict=False):
        before = tokens[-1] if tokens else ""
        if argument.lower() in SWITCH_WORDS and re.fullmatch(r"--[\w-]+", before):
            tokens[-1] += f"={argument}"
        elif argument in ("--cache", "--ray") and (after[:2] == "--" or os.path.isfile(after)):  # noqa: PTH113
            tokens.append(f"{argument}=true")
        else:
            tokens.append(argument if takes_model else argument.removeprefix("--model="))
    return tokens


def _keyword(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)
