"""Turn a runtime's exceptions into one message."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from deployval_engines.errors import DeployvalError, EngineError

_LONGEST = 600  # characters of the runtime's own words


@contextmanager
def as_engine_error(what_failed: str, advice: str = "") -> Iterator[None]:
    """Runtimes raise many unrelated types, most of them straight from Exception."""
    try:
        yield
    except DeployvalError:
        raise
    except Exception as error:
        raise engine_error(what_failed, error, advice) from error


def engine_error(what_failed: str, error: Exception, advice: str = "") -> EngineError:
    cause = one_line(str(error)) or type(error).__name__
    return EngineError(f"{what_failed}: {cause}. {advice}".strip())


def one_line(text: str) -> str:
    """The end of a long message is kept: that is where runtimes put the cause."""
    line = " ".join(text.split()).rstrip(".")
    return line if len(line) <= _LONGEST else f"...{line[-_LONGEST:]}"
