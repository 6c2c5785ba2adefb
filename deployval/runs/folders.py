"""Choose a folder for a command's files, and keep others out of it meanwhile."""

from __future__ import annotations

import itertools
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from deployval.core.errors import RunError
from deployval.core.options import Options

_LOCK_FILE = ".lock"


def choose_folder(options: Options, command: str, label: str) -> Path:
    """save_dir; else project/name, numbered if taken; else runs/<command>/<label>_<time>."""
    if options.save_dir is not None:
        return _created(Path(options.save_dir).expanduser())
    parent = _created(Path(options.project or Path("runs", command)).expanduser())
    if options.project or options.name:
        name = options.name or "exp"
    else:
        name = re.sub(r"[^\w.-]+", "_", label)[:120] + datetime.now().strftime("_%Y%m%d_%H%M%S_%f")
    if options.exist_ok or options.resume:
        return _created(parent / name)
    for number in itertools.count(1):
        with suppress(FileExistsError):
            return _created(parent / f"{name}{number if number > 1 else ''}", exist_ok=False)
    raise AssertionError("unreachable")


def refuse_if_taken(folder: Path, patterns: Sequence[str], exist_ok: bool) -> list[Path]:
    """The earlier results that are in the way, if they may be replaced.

    The first pattern marks them as ours. Without it, they are the user's own files.
    """
    taken = [path for pattern in patterns for path in sorted(folder.glob(pattern))]
    if taken and not (folder / patterns[0]).exists():
        raise RunError(
            f"{folder} already holds {taken[0].relative_to(folder)}, which is not from an earlier "
            "run of this command and would be lost. Choose another save_dir, or move it away."
        )
    if taken and not exist_ok:
        raise RunError(
            f"{folder} already holds {taken[0].name}. Choose another save_dir, "
            "or pass exist_ok to replace it."
        )
    return taken


def make_room(folder: Path, patterns: Sequence[str], exist_ok: bool) -> None:
    """Remove earlier results, if asked to. Their mark goes last, in case this is interrupted."""
    remove(reversed(refuse_if_taken(folder, patterns, exist_ok)), folder)


def remove(paths: Iterable[Path], home: Path) -> None:
    """Also the folders below `home` that this leaves empty."""
    for path in dict.fromkeys(paths):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
        with suppress(OSError):
            for parent in list(path.relative_to(home).parents)[:-1]:
                (home / parent).rmdir()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system drops the lock when its process dies, so a killed run leaves none behind."""
    path = folder / _LOCK_FILE
    try:
        file = path.open("ab")
    except OSError as error:
        raise RunError(f"{folder} cannot be written to: {error.strerror}.") from error
    with file:
        try:
            _lock(file.fileno())
            # Its last holder may have removed the file since it was opened here.
            if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                raise BlockingIOError
        except (BlockingIOError, PermissionError, FileNotFoundError):
            raise RunError(f"Another run is writing to {folder}. Use another save_dir.") from None
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _created(folder: Path, exist_ok: bool = True) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=exist_ok)
    except OSError as error:
        if isinstance(error, FileExistsError) and not exist_ok:
            raise
        raise RunError(f"The folder {folder} cannot be made: {error.strerror}.") from error
    return folder
