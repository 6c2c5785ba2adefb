"""PyTorch's thread count and TF32 flags belong to the process: borrow them and give them back."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch

_BACKENDS = ("cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul", "mkldnn.conv")


@dataclass(frozen=True)
class ProcessSettings:
    threads: int
    # In the older style (the matmul precision, and cuDNN's flag) or the newer (one per backend).
    # PyTorch raises on reading the older once the newer is in use, and on mixing the two.
    math: tuple[Any, ...]

    def apply(self) -> None:
        """Call in the thread that will compute: OpenMP keeps a count for each."""
        if torch.get_num_threads() != self.threads:
            torch.set_num_threads(self.threads)
        if len(self.math) == len(_BACKENDS):
            for name, precision in zip(_BACKENDS, self.math, strict=True):
                _backend(name).fp32_precision = precision
        elif _math() != self.math:
            torch.set_float32_matmul_precision(self.math[0])
            torch.backends.cudnn.allow_tf32 = self.math[1]


_lock = threading.Lock()
_borrowers: list[ProcessSettings] = []  # what the first of the open engines found, once for each


@contextmanager
def borrowed(threads: int | None, *, tf32: bool) -> Iterator[ProcessSettings]:
    """Yields the settings to apply before each call. The last engine to close restores."""
    with _lock:
        found = _borrowers[0] if _borrowers else ProcessSettings(torch.get_num_threads(), _math())
        _borrowers.append(found)
    math: tuple[Any, ...] = ("high" if tf32 else "highest", tf32)
    if len(found.math) == len(_BACKENDS):
        math = tuple("tf32" if tf32 and "mkldnn" not in name else "ieee" for name in _BACKENDS)
    try:
        yield ProcessSettings(threads or found.threads, math)
    finally:
        with _lock:
            _borrowers.pop()
            if not _borrowers:
                torch.set_num_threads(found.threads)  # also the default for new threads
                found.apply()


def _math() -> tuple[Any, ...]:
    try:
        return torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32
    except RuntimeError:
        return tuple(_backend(name).fp32_precision for name in _BACKENDS)


def _backend(name: str) -> Any:
    return reduce(getattr, name.split("."), torch.backends)
