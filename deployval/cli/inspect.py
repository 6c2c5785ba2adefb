from __future__ import annotations

from typing import Any

from deployval.api.inspect import INSPECT_OPTIONS
from deployval.api.inspect import inspect as inspect_target
from deployval.cli.parsing import Outcome, with_options
from deployval.report.inspection import print_inspection


@with_options(INSPECT_OPTIONS)
def inspect(target: str, *, task: str = "detect", **options: Any) -> Outcome:
    """Show a model's signature and recipe as YAML for --recipe, or a dataset's counts and problems.

    Args:
        target: A model, or a dataset.
        task: For a dataset, the task whose labels to read. Default: detect.
    """
    facts = inspect_target(target, task, **options)
    print_inspection(facts)
    return Outcome(facts)
