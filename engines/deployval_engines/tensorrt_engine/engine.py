"""A loaded plan that several threads may call."""

from __future__ import annotations

import queue
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deployval_engines.device_timing import DeviceTimes
from deployval_engines.errors import EngineError
from deployval_engines.feeds import checked_feed
from deployval_engines.protocol import Arrays, EngineInfo
from deployval_engines.tensorrt_engine.gpu import Gpu
from deployval_engines.tensorrt_engine.lane import Lane


class TensorRTEngine:
    def __init__(
        self, info: EngineInfo, gpu: Gpu, lanes: Sequence[Lane], cleanup: ExitStack
    ) -> None:
        self.info = info
        self._gpu, self._cleanup = gpu, cleanup
        # Last in, first out: serial callers keep to one lane, whose graph and buffers are warm.
        self._idle: queue.LifoQueue[Lane] = queue.LifoQueue()
        for lane in lanes:
            self._idle.put(lane)
        self._closed = False
        # CUDA's memory is raw addresses, which dropping the engine would not free.
        weakref.finalize(self, cleanup.close).atexit = False

    def infer(self, feed: Arrays) -> dict[str, NDArray[Any]]:
        with self._lane() as lane:
            return lane.infer(self._checked(feed))

    def timed_infer(self, feed: Arrays) -> DeviceTimes:
        with self._lane() as lane:
            return lane.timed_infer(self._checked(feed))

    def close(self) -> None:
        """Waits for the calls that are running, whose memory it is about to free."""
        if self._closed:
            return
        self._closed = True
        lanes = [self._idle.get() for _ in range(self.info.streams)]
        try:
            with self._cleanup:
                self._gpu.select()
        finally:
            for lane in lanes:  # wakes any caller that was waiting for one
                self._idle.put(lane)

    @contextmanager
    def _lane(self) -> Iterator[Lane]:
        lane = self._idle.get()
        try:
            if self._closed:
                raise EngineError("The TensorRT engine is closed. Open the model again.")
            self._gpu.select()
            yield lane
        finally:
            self._idle.put(lane)

    def _checked(self, feed: Arrays) -> Arrays:
        narrow = {spec.name for spec in self.info.inputs if spec.dtype == "int32"}
        feed = {name: _narrowed(array) if name in narrow else array for name, array in feed.items()}
        return checked_feed(feed, self.info.inputs)


def _narrowed(array: NDArray[Any]) -> NDArray[Any]:
    """TensorRT 8 turns a model's int64 inputs into int32. Values that do not fit stay refused."""
    if array.dtype == np.int64 and np.array_equal(narrow := array.astype(np.int32), array):
        return narrow
    return array
