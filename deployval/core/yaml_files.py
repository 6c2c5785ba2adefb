"""YAML as version 1.2 reads it, within limits, and written so that it reads back the same."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml

from deployval.core.errors import DeployvalError
from deployval.core.files import read_text

MAX_YAML_BYTES = 4 * 1024**2
MAX_YAML_DEPTH = 64
MAX_YAML_VALUES = 500_000  # with every alias expanded

_TAG = "tag:yaml.org,2002:"
_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_yaml(
    path: str | Path, error: type[DeployvalError], *, scalars_as_text: bool = False
) -> Any:
    """Plain values as YAML 1.2 reads them: `no` is text and `1e-3` a number. Empty is None.

    With `scalars_as_text`, numbers and true and false keep their spelling too, as in "007".
    """
    text = read_text(path, error, MAX_YAML_BYTES)
    return parse_yaml(text, str(path), error, scalars_as_text=scalars_as_text)


def parse_yaml(
    text: str, source: str, error: type[DeployvalError], *, scalars_as_text: bool = False
) -> Any:
    """As `read_yaml`, for text that is not a file of its own; messages call it `source`."""
    if len(text) > MAX_YAML_BYTES:
        raise error(f"{source} is longer than the limit of {MAX_YAML_BYTES:,} characters.")
    try:
        _check_yaml_limits(text)
        return yaml.load(text, _TextLoader if scalars_as_text else _ValueLoader)
    except yaml.MarkedYAMLError as failure:
        raise error(_describe_yaml_failure(source, text, failure)) from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as failure:
        # Besides YAMLError, PyYAML lets the errors of explicit tags through, as for `!!int x`.
        raise error(f"{source} is not valid YAML: {str(failure).splitlines()[0]}.") from None


def to_yaml(values: Any, *, compact: bool = False) -> str:
    """With `compact`, a list or mapping of plain values stands on one line."""
    flow = None if compact else False
    return yaml.dump(
        values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=flow
    )


def _describe_yaml_failure(path: str | Path, text: str, failure: yaml.MarkedYAMLError) -> str:
    line = failure.problem_mark.line + 1 if failure.problem_mark else 1
    message = f"{path}, line {line}: cannot be read as YAML: {failure.problem}"
    if failure.context and failure.context_mark:
        message += f" ({failure.context} on line {failure.context_mark.line + 1})"
    if re.search("[\t\xa0]", "".join(text.splitlines()[max(line - 2, 0) : line])):
        return f"{message}. Use plain spaces, not tabs or no-break spaces."
    if text.lstrip().startswith("```"):
        return f"{message}. Remove the ``` lines around it."
    if "escape" in str(failure.problem) or "hex" in str(failure.problem):
        return f"{message}. Put a path with backslashes in single quotes."
    return f"{message}."


def _refusal(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _check_yaml_limits(text: str) -> None:
    """Count on the flat stream of events, before anything is built or recursed into."""
    total = 0
    unclosed: list[tuple[str | None, int]] = []
    anchored: dict[str | None, int] = {}
    for event in yaml.parse(text, _SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, total))
            anchored[event.anchor] = MAX_YAML_VALUES + 1  # an alias inside itself never ends
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            anchored[anchor] = total - before
        elif isinstance(event, yaml.AliasEvent):
            total += anchored.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            # Long texts weigh more, since every alias repeats them.
            anchored[event.anchor] = 1 + len(event.value) // 64
            total += anchored[event.anchor]
        if len(unclosed) > MAX_YAML_DEPTH:
            raise _refusal(f"it is nested past the limit of {MAX_YAML_DEPTH}", event.start_mark)
        if total > MAX_YAML_VALUES:
            problem = f"with aliases expanded it passes the limit of {MAX_YAML_VALUES:,} values"
            raise _refusal(problem, event.start_mark)


class _TextLoader(_SafeLoader):
    yaml_implicit_resolvers: dict[str, Any] = {}  # noqa: RUF012 (PyYAML's own table)

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        # PyYAML calls this again on a mapping that it has already merged others into.
        if not hasattr(node, "keys_checked"):
            node.keys_checked = True  # type: ignore[attr-defined]
            _refuse_repeated_keys(node)
        super().flatten_mapping(node)


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    lines: dict[str, int] = {}
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode) and key.tag != _TAG + "merge":
            if key.value in lines:
                problem = f"{key.value!r} is given twice, first on line {lines[key.value]}"
                raise _refusal(problem, key.start_mark)
            lines[key.value] = key.start_mark.line + 1


def _resolve(loader: Any, tag: str, pattern: str, first: list[str]) -> None:
    loader.add_implicit_resolver(_TAG + tag, re.compile(f"(?:{pattern})$"), first)


_resolve(_TextLoader, "null", "~|null|Null|NULL|", [*"~nN", ""])
_resolve(_TextLoader, "merge", "<<", ["<"])
_TextLoader.add_constructor(_TAG + "python/tuple", _SafeLoader.construct_yaml_seq)


class _ValueLoader(_TextLoader):
    pass


_resolve(_ValueLoader, "bool", "true|True|TRUE|false|False|FALSE", [*"tTfF"])
_resolve(_ValueLoader, "int", "[-+]?[0-9]+", [*"-+0123456789"])
_resolve(
    _ValueLoader,
    "float",
    r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
    [*"-+0123456789."],
)
_ValueLoader.add_constructor(_TAG + "int", lambda _, node: int(node.value))  # 010 is not octal


class _Dumper(yaml.SafeDumper):
    """Quotes texts such as 089 and 1e3, which are numbers to YAML 1.2 and not to PyYAML."""


_resolve(_Dumper, "float", r"[-+.\deE]+", [*"-+.0123456789"])
