"""merge: the shards of one validation as one run."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from deployval.core.option_parsing import parse_options
from deployval.core.options import MERGE_OPTIONS
from deployval.pipeline.plan import require_key_style
from deployval.report.run_summary import print_run
from deployval.runs.folders import choose_folder
from deployval.runs.merging import merge_shards, require_all_shards
from deployval.runs.run import Run
from deployval.tasks.coco.keys import in_style


def merge(*runs: Any, **options: Any) -> dict[str, float]:
    """Join shards, given in any order, into a stored run, and return its metrics."""
    parsed = parse_options(options, MERGE_OPTIONS)
    listed = runs[0] if len(runs) == 1 and isinstance(runs[0], (list, tuple)) else runs
    shards = [Run.open(run) for run in listed]
    require_all_shards(shards)
    require_key_style(type(shards[0].task), parsed)
    folder = choose_folder(parsed, "val", f"{Path(shards[0].record.model.name).stem}_merged")
    run = merge_shards(shards, folder, parsed)
    if parsed.verbose:
        print_run(run)
    return in_style(run.metrics, parsed.key_style)
