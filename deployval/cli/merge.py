from __future__ import annotations

from typing import Any

import deployval
from deployval.cli.parsing import Outcome, with_options
from deployval.core.options import MERGE_OPTIONS


@with_options(MERGE_OPTIONS)
def merge(*runs: str, **options: Any) -> Outcome:
    """Join the shards of a validation into one run.

    Args:
        runs: The shards' folders, in any order.
    """
    return Outcome(deployval.merge(*runs, **options))
