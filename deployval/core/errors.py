"""Errors that name a cause in the user's input."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

from deployval_engines.errors import DeployvalError

__all__ = [
    "DatasetError",
    "DeployvalError",
    "OptionError",
    "OutputError",
    "RecipeError",
    "RunError",
    "abridged",
    "nearest_hint",
]


class OptionError(DeployvalError):
    """An option is unknown, out of range, or does not go with another."""


class DatasetError(DeployvalError):
    """Images or labels cannot be found or read."""


class RecipeError(DeployvalError):
    """It is not known how to feed a model or read its outputs, or its classes do not fit."""


class OutputError(DeployvalError):
    """A model returned values that cannot be scored, such as NaN."""


class RunError(DeployvalError):
    """A stored run cannot be written, opened or used for this purpose."""


def nearest_hint(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that names the closest known name; empty if none is."""
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def abridged(items: Iterable[object], most: int = 12) -> str:
    """A list for a message, cut after `most` items."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest
