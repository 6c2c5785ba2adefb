"""How long work tells of its progress, without knowing who listens."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

Advance = Callable[[int], None]
# progress(label, total) opens a bar; the function that it gives adds finished steps.
Progress = Callable[[str, int | None], AbstractContextManager[Advance]]


def no_progress(label: str, total: int | None) -> AbstractContextManager[Advance]:
    return nullcontext(lambda count: None)
