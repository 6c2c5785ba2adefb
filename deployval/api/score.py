"""score: a results file against annotations."""

from __future__ import annotations

from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from deployval.core.option_parsing import parse_options
from deployval.core.options import OUTPUT_FOLDER_OPTIONS, RESULTS_OPTIONS
from deployval.pipeline.results_file import score_results
from deployval.report.run_summary import print_run
from deployval.runs.folders import choose_folder
from deployval.tasks.coco.keys import in_style


def score(
    results: str | PathLike[str], data: Any = None, task: str = "detect", **options: Any
) -> dict[str, float]:
    """Score a COCO results file. A run is stored only if a folder is named for it."""
    parsed = parse_options({"data": data, **options}, RESULTS_OPTIONS + OUTPUT_FOLDER_OPTIONS)
    saved = bool(parsed.save_dir or parsed.project or parsed.name)
    with ExitStack() as stack:
        if saved:
            folder = choose_folder(parsed, "score", Path(results).stem)
        else:
            folder = Path(stack.enter_context(TemporaryDirectory()))
        run = score_results(Path(results).expanduser(), task, parsed, folder)
    if parsed.verbose:
        print_run(run, saved=saved)
    return in_style(run.metrics, parsed.key_style)
