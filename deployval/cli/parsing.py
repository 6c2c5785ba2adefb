"""What the commands share: the options, and --json."""

from __future__ import annotations

import importlib
import inspect
import json
import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass
from typing import Annotated, Any, get_args, get_type_hints

import msgspec
from cyclopts import App, CycloptsError, MissingArgumentError, Parameter, UnusedCliTokensError

from deployval.cli.spellings import as_tokens, flag_of
from deployval.core.errors import OptionError
from deployval.core.option_parsing import describe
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
    presented = _presented(command)
    app = App(
        name=f"deployval {name}",
        default_command=presented,
        version_flags=(),
        help_format="plaintext",
        default_parameter=Parameter(negative_iterable=(), show_default=False),
    )
    try:
        tokens = as_tokens(arguments, _valued_flags(presented))
        function, bound, _ = app.parse_args(tokens, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        raise OptionError(f"{_explained(error)} See: deployval {name} --help") from None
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
    aliases = [flag_of(alias) for alias, real in ALIASES.items() if real == name]
    settings: dict[str, Any] = {"help": describe(name) + shown, "alias": aliases}
    if is_switch:
        negative = None if default is not False else ()
        switch = Annotated[bool | None, Parameter(negative=negative, **settings)]
        return _keyword(name, switch, default)
    return _keyword(name, Annotated[str | None, Parameter(**settings)], None)


def _valued_flags(presented: Any) -> set[str]:
    kinds = {
        name: (get_args(hint) or (hint,))[0] for name, hint in presented.__annotations__.items()
    }
    names = {name for name, kind in kinds.items() if kind not in (bool, bool | None)}
    return set(map(flag_of, names | {alias for alias, real in ALIASES.items() if real in names}))


def _explained(error: CycloptsError) -> str:
    if isinstance(error, UnusedCliTokensError):
        extra = " ".join(error.unused_tokens or ())
        return f"No place is left for {extra}. Put its option before it, as in --data FILE."
    if isinstance(error, MissingArgumentError) and error.argument and not error.keyword:
        field = error.argument.field_info
        needed = flag_of(field.name) if field.is_keyword_only else field.name.upper()
        return f"{needed} is missing."
    return str(error)


def _keyword(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)
