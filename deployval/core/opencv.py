"""OpenCV, which is an extra because its wheels overwrite each other."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from deployval_engines.packages import require

cv2 = require(
    "cv2",
    purpose="Reading images",
    install="opencv-python-headless",
)


@contextmanager
def single_threaded() -> Iterator[None]:
    """Our workers already fill the cores, so OpenCV's own threads would only contend."""
    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(before)
