"""A case's row, from a process of its own: a crash costs one row, and memory is its own."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from msgspec.structs import replace

from deployval.benchmark.case import Case
from deployval.benchmark.measuring import time_case
from deployval.benchmark.result import Row
from deployval.core.errors import DeployvalError
from deployval.pipeline.loading import source_text
from deployval.pipeline.validation import validate
from deployval.tasks.task import UNDEFINED
from deployval_engines.failures import one_line

# Not multiprocessing, which would run a script that has no __main__ guard a second time.
_CHILD = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from deployval.benchmark.rows import serve; serve(sys.argv[1])"
)
_CASE, _ROW, _LOG = "case.pickle", "row.json", "log.txt"
_LOG_TAIL = 400  # bytes
_LIVE_NOTE = "A live object runs in the caller's process, so its host memory is not known."


def row_of(case: Case) -> Row:
    if _can_leave_process(case):
        return _from_child(case)
    row = _from_this_process(case)
    if row.error:
        return row
    metrics = {**row.metrics, "memory/peak_host_mb": UNDEFINED}
    return replace(row, metrics=metrics, notes=(*row.notes, _LIVE_NOTE))


def serve(folder: str) -> None:
    """The child's whole work. The folder is private to its parent."""
    case = pickle.loads(Path(folder, _CASE).read_bytes())
    with warnings.catch_warnings(record=True) as caught:
        row = _from_this_process(case)
    said = (str(entry.message) for entry in caught if issubclass(entry.category, UserWarning))
    row = replace(row, notes=tuple(dict.fromkeys((*row.notes, *said))))
    Path(folder, _ROW).write_bytes(msgspec.json.encode(row))


def _can_leave_process(case: Case) -> bool:
    models = (case.source, case.options.recognizer or "")
    head = getattr(case.options.recipe, "head", None)
    return None not in map(source_text, models) and type(head).__module__ != "__main__"


def _from_this_process(case: Case) -> Row:
    try:
        row = time_case(case)
        folder = case.run_folder
        return _with_accuracy(row, case, folder) if folder and row.main_key else row
    except (DeployvalError, OSError) as error:
        return case.failed(str(error))
    except Exception as error:
        if os.environ.get("DEPLOYVAL_DEBUG"):
            raise
        return case.failed(f"unexpected {type(error).__name__}: {one_line(str(error))}")


def _with_accuracy(row: Row, case: Case, folder: Path) -> Row:
    """A pass of its own, over all the images and on all the cores."""
    options = replace(case.options, batch=row.batch, threads=None, save_dir=str(folder))
    run = validate(case.source, options)
    scores = {key: value for key, value in run.metrics.items() if not key.startswith("speed/")}
    count = len(run.record.skipped)
    notes = (f"Accuracy leaves out {count} bad files, listed in its run.json.",) if count else ()
    return replace(
        row,
        metrics={**row.metrics, **scores},
        run=f"{folder.parent.name}/{folder.name}",
        notes=(*row.notes, *notes),
    )


def _from_child(case: Case) -> Row:
    with TemporaryDirectory(prefix="deployval-") as name:
        folder = Path(name)
        (folder / _CASE).write_bytes(pickle.dumps(case))
        with (folder / _LOG).open("wb") as log:
            command = [sys.executable, "-c", _CHILD, name, *map(str, sys.path)]
            status = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        # A runtime that crashes while the process exits has still been measured.
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.json.decode((folder / _ROW).read_bytes(), type=Row)
        said = one_line((folder / _LOG).read_bytes()[-_LOG_TAIL:].decode(errors="replace"))
    return case.failed(f"Its process {_ending(status)}." + (f" It said: {said}" if said else ""))


def _ending(status: int) -> str:
    if status >= 0:
        return f"ended with status {status}"
    hint = ", as happens when memory runs out" if -status == signal.SIGKILL else ""
    return f"crashed with signal {-status} ({signal.strsignal(-status)}){hint}"
