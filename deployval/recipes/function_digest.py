"""Name a user's function so that a run can tell whether it has changed."""

from __future__ import annotations

import hashlib
import inspect
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from tokenize import TokenError
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

_DEPTH = 6
_PLAIN = (str, bytes, int, float, type(None), np.generic, PurePath)


def function_label(function: Callable[..., Any]) -> str:
    """Its name, and a digest of its source and of the values and helpers that it reads."""
    inner = function.func if isinstance(function, partial) else function
    digest = hashlib.sha256()
    for part in _parts(function, getattr(inner, "__module__", None), _DEPTH):
        digest.update(part.encode() + b"\0")
    return f"{getattr(inner, '__qualname__', type(inner).__name__)}@{digest.hexdigest()[:16]}"


def _parts(value: Any, home: str | None, depth: int) -> Iterator[str]:
    """Only what `home`, the function's module, defines is looked into."""
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
    else:
        yield getattr(value, "__name__", type(value).__name__)
        for child in _children(value, home) if depth else ():
            yield from _parts(child, home, depth - 1)


def _children(value: Any, home: str | None) -> list[Any]:
    if isinstance(value, Mapping):
        return [part for pair in value.items() for part in pair]
    if isinstance(value, (list, tuple)):
        return list(value)
    if isinstance(value, (set, frozenset)):
        return sorted((item for item in value if isinstance(item, _PLAIN)), key=repr)
    if isinstance(value, (Namespace, SimpleNamespace)):
        return [vars(value)]
    if isinstance(value, (range, slice)):
        return [value.start, value.stop, value.step]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if getattr(value, "__module__", None) != home:
        return []
    if not isinstance(value, FunctionType):
        return [type(value).__call__, dict(getattr(value, "__dict__", {}))]
    read = [value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__]
    cells = [_contents(cell) for cell in value.__closure__ or ()]
    return [_code(value.__code__), value.__defaults__, value.__kwdefaults__, *cells, *read]


def _contents(cell: CellType) -> Any:
    with suppress(ValueError):  # a variable that is not yet assigned
        return cell.cell_contents
    return None


def _names(code: CodeType) -> list[str]:
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return sorted({*code.co_names, *(name for inner in nested for name in _names(inner))})


def _code(code: CodeType) -> str:
    try:
        return inspect.getsource(code)
    except (OSError, SyntaxError, TokenError):  # typed at a prompt, or not from a Python file
        constants = [_code(c) if isinstance(c, CodeType) else c for c in code.co_consts]
        return repr((code.co_code, code.co_names, constants))
