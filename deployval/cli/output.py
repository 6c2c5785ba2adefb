"""Standard streams that cannot change a command's outcome."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO


class _Tolerant:
    """Escapes what the locale cannot spell, and outlives a reader that has left, as `head` does."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        encoding = self._stream.encoding or "utf-8"
        try:
            self._stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
            self._stream.flush()
        except BrokenPipeError:
            with open(os.devnull, "w") as nowhere:  # noqa: PTH123 (pathlib slows --help)
                os.dup2(nowhere.fileno(), self._stream.fileno())
        return len(text)


@contextmanager
def tolerant_output() -> Iterator[None]:
    streams: list[Any] = [stream and _Tolerant(stream) for stream in (sys.stdout, sys.stderr)]
    with redirect_stdout(streams[0]), redirect_stderr(streams[1]):
        yield
