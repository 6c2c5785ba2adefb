from __future__ import annotations

from typing import Any

import deployval
from deployval.cli.parsing import Outcome, with_options
from deployval.core.options import OUTPUT_FOLDER_OPTIONS, RESULTS_OPTIONS


@with_options(RESULTS_OPTIONS + OUTPUT_FOLDER_OPTIONS)
def score(results: str, *, task: str = "detect", **options: Any) -> Outcome:
    """Score a COCO results file against annotations, which need no images beside them.

    Args:
        results: A JSON list of predictions, in the dataset's own ids.
        task: detect (the default), segment, pose, obb or classify.
    """
    return Outcome(deployval.score(results, task=task, **options))
