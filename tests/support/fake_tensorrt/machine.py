"""The state that the fake CUDA and the fake TensorRT share."""

import itertools
import sys
import threading
import weakref
from dataclasses import dataclass, field

import numpy as np

PLANTED = "a planted failure"
JUNK = 0xCD
# What may still be called once something has failed.
CLEANUP = ("Destroy", "Free", "Synchronize", "EndCapture", "SetDevice")


@dataclass(eq=False)
class Handle:
    """A stream, an event or a graph."""

    kind: str
    device: int
    number: int
    work: list = field(default_factory=list)
    captured: list | None = None
    time_ms: float | None = None

    def __int__(self):
        return self.number


@dataclass
class Memory:
    kind: str  # "device" or "pinned"
    device: int
    data: np.ndarray


class Machine:
    def __init__(self, version):
        self.version = version
        self.major = int(version.split(".")[0])
        self.gpus = [("Fake GPU", (8, 6)), ("Fake GPU", (8, 6))]
        self.has_driver = True
        self.has_fast_fp16 = True
        self.smallest_valid_side = 1
        self.capturable = True
        self.logger = None
        self.live = {}  # by address or handle number
        self.contexts = weakref.WeakSet()
        self.builds = []
        self.plugins = []
        self.misuses = []
        self.calls = []  # (name, where the adapter called it)
        self.fail_at = None  # one of `calls`
        self.failed = False
        self.clock_ms = 0.0
        self._freed = []  # kept, so that a use after freeing reads junk and does not crash
        self._numbers = itertools.count(1)
        self._thread = threading.local()

    @property
    def device(self):
        return getattr(self._thread, "device", 0)

    @device.setter
    def device(self, index):
        self._thread.device = index

    def demand(self, condition, misuse):
        """For what a real machine would punish with a crash or a wrong result."""
        if not condition:
            self.misuses.append(misuse)
            raise AssertionError(misuse)

    def fails(self, name):
        """Record a call that can fail, and say whether it is to."""
        call = (name, _callers())
        self.calls.append(call)
        if self.failed:
            self.demand(any(word in name for word in CLEANUP), f"{name} followed a failure")
        elif call == self.fail_at:
            self.failed = True
            return True
        return False

    def count(self, name):
        return sum(called == name for called, _ in self.calls)

    def log(self, message, severity="ERROR"):
        self.logger.log(self.logger.Severity[severity], message)

    def new_handle(self, kind):
        handle = Handle(kind, self.device, next(self._numbers))
        self.live[handle.number] = handle
        return handle

    def allocate(self, kind, size):
        self.demand(size > 0, "an allocation of no bytes, whose address is null")
        data = np.full(size, JUNK, np.uint8)
        # A device address cannot be read from the host.
        address = data.ctypes.data if kind == "pinned" else (1 << 62) + (next(self._numbers) << 36)
        self.live[address] = Memory(kind, self.device, data)
        return address

    def get(self, key, kind):
        found = self.live.get(int(key))
        self.demand(found is not None and found.kind == kind, f"{key} is no live {kind}")
        self.demand(found.device == self.device or self.failed, f"a {kind} of another device")
        return found

    def bytes_at(self, address, kind, size):
        data = self.get(address, kind).data
        self.demand(size <= data.size, f"{size} bytes of a {kind} buffer of {data.size}")
        return data[:size]

    def release(self, key, kind):
        found = self.get(key, kind)
        self.demand(kind != "stream" or not found.work, "a stream was destroyed with work queued")
        if isinstance(found, Memory):
            found.data[:] = JUNK
            self._freed.append(found if kind == "pinned" else None)
        del self.live[int(key)]

    def enqueue(self, stream, work):
        stream = self.get(stream, "stream")
        (stream.work if stream.captured is None else stream.captured).append(work)

    def drain(self, stream):
        stream = self.get(stream, "stream")
        self.demand(stream.captured is None, "a stream was synchronized during a capture")
        while stream.work:
            stream.work.pop(0)()

    def assert_clean(self):
        assert not self.misuses
        assert not [item.kind for item in self.live.values()], "leaked"


def _callers():
    frame, found = sys._getframe(), []
    while frame and len(found) < 2:
        if "tensorrt_engine" in frame.f_globals.get("__name__", ""):
            found.append((frame.f_globals["__name__"], frame.f_lineno))
        frame = frame.f_back
    return tuple(found)
