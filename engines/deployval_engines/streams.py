"""Lend each concurrent call a state of its own: buffers, a request or a module."""

from __future__ import annotations

import queue
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from deployval_engines.errors import EngineError

State = TypeVar("State")


class Streams(Generic[State]):
    def __init__(self, states: Iterable[State]) -> None:
        self._idle: queue.SimpleQueue[State] | None = queue.SimpleQueue()
        for state in states:
            self._idle.put(state)

    def idle(self) -> queue.SimpleQueue[State]:
        """For a caller that counts microseconds, and puts back what it gets."""
        if (idle := self._idle) is None:
            raise EngineError("This engine is closed. Open the model again.")
        return idle

    @contextmanager
    def borrow(self) -> Iterator[State]:
        """Waits while all are in use."""
        idle = self.idle()
        state = idle.get()
        try:
            yield state
        finally:
            idle.put(state)

    def close(self) -> None:
        self._idle = None
