"""What compare and gate share: models and stored runs in, runs of the same thing out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deployval.core.errors import OptionError, RunError, abridged
from deployval.core.option_parsing import parse_options
from deployval.core.options import (
    DATA_OPTIONS,
    ENGINE_OPTIONS,
    LIMIT_OPTIONS,
    MODEL_OPTIONS,
    OUTPUT_FOLDER_OPTIONS,
    TASK_OPTIONS,
)
from deployval.parity.difference import require_reference, require_unedited, require_whole
from deployval.parity.results import GateResult
from deployval.report.console import progress_for
from deployval.runs.folders import choose_folder, locked, refuse_if_taken, remove
from deployval.runs.run import Run, is_run
from deployval.runs.writer import require_room

if TYPE_CHECKING:
    from deployval.api.entrants import Entrant

_RUNNING_OPTIONS = (
    *(*DATA_OPTIONS, *MODEL_OPTIONS, *ENGINE_OPTIONS, *LIMIT_OPTIONS, *TASK_OPTIONS),
    *("cache", "eval_backend", "faster_coco_eval"),
)
LINEUP_OPTIONS = (*_RUNNING_OPTIONS, *OUTPUT_FOLDER_OPTIONS)
SUMMARY_FILE = "summary.md"


class Lineup:
    """Whatever can be refused before the first image is refused on construction."""

    def __init__(self, reference: Any, candidates: Sequence[Any], given: Mapping[str, Any]) -> None:
        """`given` holds checked values. A gate without a baseline has None as its reference."""
        self.options = parse_options(given, LINEUP_OPTIONS)
        self.notes: list[str] = []
        self._made: set[Path] = set()
        sources = [] if reference is None else [reference]
        self.entries: list[Run | Entrant] = [stored_run(s) or s for s in (*sources, *candidates)]
        self.stored = [entry for entry in self.entries if isinstance(entry, Run)]
        for run in self.stored:
            require_whole(run)
            require_unedited(run)
        if sources and isinstance(self.entries[0], Run):
            require_reference(self.entries[0])
        running = {name: value for name, value in given.items() if name in _RUNNING_OPTIONS}
        if len(self.stored) < len(self.entries):
            # Imported here, so that judging stored runs needs no runtime and no OpenCV.
            from deployval.api.entrants import prepare

            self.entries, self.notes = prepare(self.entries, bool(sources), running)
        elif idle := running.keys() - {"seed", "data"}:
            raise OptionError(
                f"{abridged(sorted(idle))} would have no effect: only stored runs are given, and "
                "nothing is run. Leave that out, or pass the model."
            )
        elif "data" in running:
            from deployval.api.entrants import require_made_on

            require_made_on(self.stored[-1], running["data"])

    @contextmanager
    def own_folder(self, command: str, result_file: str, runs: Sequence[str]) -> Iterator[Path]:
        """Locked, and cleared of an earlier result. `runs` has patterns for its runs' folders."""
        last, exist_ok = self.entries[-1], self.options.exist_ok
        name = last.record.model.name if isinstance(last, Run) else last.name
        folder = choose_folder(self.options, command, Path(name).stem)
        with locked(folder):
            inner = [path for pattern in runs for path in folder.glob(pattern) if path.is_dir()]
            for run in self.stored:
                if run.folder.resolve() in map(Path.resolve, inner):
                    raise RunError(f"{folder} holds the run {run.folder}. Choose another save_dir.")
            files = refuse_if_taken(folder, (result_file, SUMMARY_FILE, "report.html"), exist_ok)
            for path in inner:
                require_room(path, exist_ok)
            remove(reversed(files), folder)
            yield folder
            # An earlier run may be a baseline, so it stays until the new result is there.
            for path in inner:
                if path not in self._made:
                    remove(reversed(require_room(path, exist_ok=True)), folder)

    def run(self, place: int, folder: Path) -> Run:
        """The stored run, or one that is now made in `folder`."""
        entry = self.entries[place]
        if isinstance(entry, Run):
            return entry
        self._made.add(folder)
        return entry.run(folder, progress_for(self.options.verbose))


def stored_run(source: Any) -> Run | None:
    """A gate's folder stands for the run that it judged."""
    if isinstance(source, Run) or is_run(source):
        return Run.open(source)
    if GateResult.is_at(source):
        result = GateResult.open(source)
        return result.open_run(result.run)
    return None
