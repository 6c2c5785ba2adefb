"""diagnose: why a model lost accuracy, and how to fix it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from deployval.core import options as groups
from deployval.core.option_parsing import checked_values, parse_options
from deployval.diagnosis.examination import run_diagnosis
from deployval.diagnosis.findings import Diagnosis
from deployval.model import as_model
from deployval.report.findings import print_diagnosis, probe_progress

# These hold for the reference too. The others say how the model is fed and run.
_SHARED = (
    *(groups.DATA_OPTIONS + groups.LIMIT_OPTIONS + groups.TASK_OPTIONS),
    *("trust", "workers", "threads"),
)
DIAGNOSE_OPTIONS = (
    *_SHARED,
    *("recipe", "imgsz", "crop_pct", "class_map", "augment"),
    *(groups.ENGINE_OPTIONS + groups.OUTPUT_FOLDER_OPTIONS),
)


def diagnose(
    model: Any,
    data: Any = None,
    reference: Any = None,
    *,
    include: str | os.PathLike[str] | Iterable[str] = (),
    **options: Any,
) -> Diagnosis:
    """Probe a model on a sample of `data`. `findings` are likeliest first; a sound model has none.

    With a `reference`, the images need no labels. `include` names images that the sample must hold.
    """
    given = checked_values({"data": data, **options})
    parse_options(given, DIAGNOSE_OPTIONS)
    ours = as_model(model)
    parsed = ours.options_with(given)
    theirs = None
    if reference is not None:
        source = as_model(reference)
        shared = {name: value for name, value in (ours.options | given).items() if name in _SHARED}
        theirs = source.source, source.options_with(shared)
    names = [include] if isinstance(include, (str, os.PathLike)) else include
    diagnosis = run_diagnosis(
        (ours.source, parsed), theirs, [os.fspath(n) for n in names], probe_progress(parsed.verbose)
    )
    if parsed.verbose:
        print_diagnosis(diagnosis)
    return diagnosis
