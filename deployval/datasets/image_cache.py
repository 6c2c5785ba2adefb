"""Decoded images, kept in memory or in the user's cache folder until their file changes."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import shutil
import threading
from collections.abc import Callable
from pathlib import Path

import numpy as np

from deployval.core.arrays import Image, Size
from deployval.core.errors import OptionError
from deployval_engines.cache import cache_folder

RAM_SHARE = 0.25  # of the memory that is free when the cache is first used
DISK_RESERVE_BYTES = 2 * 1024**3

Decoded = tuple[Image, bytes]  # the pixels, and the SHA-256 of their file
Decode = Callable[[], Decoded]


class RamCache:
    """Fills up and then stays as it is: passes in order would always miss if it evicted."""

    def __init__(self, capacity: int) -> None:
        self._free = capacity
        self._held: dict[str, tuple[str, Decoded]] = {}
        self._lock = threading.Lock()

    def get(self, key: str, version: str, decode: Decode) -> Decoded:
        held = self._held.get(key)
        if held and held[0] == version:
            return held[1]
        image, digest = decode()
        image.flags.writeable = False
        with self._lock:
            if stale := self._held.pop(key, None):
                self._free += stale[1][0].nbytes
            if image.nbytes <= self._free:
                self._held[key] = (version, (image, digest))
                self._free -= image.nbytes
        return image, digest


def cached(kind: str, path: Path, declared_size: Size | None, decode: Decode) -> Decoded:
    if kind not in ("ram", "disk"):
        raise OptionError(f"cache is {kind!r}; expected 'ram' or 'disk'.")
    try:
        status = path.stat()
    except (OSError, ValueError):
        return decode()  # which names the fault
    key = ascii((str(path.absolute()), declared_size))
    # The change time catches a copy that keeps both the size and the modification time, and the
    # inode a folder or link that was swapped for another.
    version = f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_size} {status.st_ino}"
    return (_ram_cache().get if kind == "ram" else _from_disk)(key, version, decode)


@functools.cache
def _ram_cache() -> RamCache:
    import psutil

    return RamCache(int(psutil.virtual_memory().available * RAM_SHARE))


@functools.cache
def _decoders() -> str:
    """The disk outlasts an upgrade, after which the same JPEG may give other pixels."""
    import PIL

    from deployval.core.opencv import cv2

    return f"{cv2.__version__} {PIL.__version__}"


def _from_disk(key: str, version: str, decode: Decode) -> Decoded:
    try:
        file = cache_folder("images") / hashlib.sha256(key.encode()).hexdigest()
    except OSError as failure:
        raise OptionError(
            f"cache='disk' cannot use {failure.filename}: {failure.strerror}. "
            "Set DEPLOYVAL_CACHE_DIR to a folder that can be written."
        ) from None
    stamp = f"{version} {_decoders()}\n".encode()
    with contextlib.suppress(OSError, ValueError, EOFError), file.open("rb") as stream:
        if stream.readline() == stamp:
            digest = stream.read(32)
            return np.load(stream, allow_pickle=False), digest
    image, digest = decode()
    partial = file.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
    try:
        if shutil.disk_usage(file.parent).free > DISK_RESERVE_BYTES + image.nbytes:
            with partial.open("wb") as output:
                output.write(stamp + digest)
                np.save(output, image)
            partial.replace(file)
    except OSError:  # a cache that cannot be filled only costs time
        partial.unlink(missing_ok=True)
    return image, digest
