from __future__ import annotations

from typing import Any

import deployval
from deployval.api.lineup import LINEUP_OPTIONS
from deployval.cli.parsing import Outcome, with_options


@with_options(LINEUP_OPTIONS)
def compare(
    *models: str,
    keep: float | None = None,
    keep_recall: float | None = None,
    min_agreement: float | None = None,
    resamples: int | None = None,
    markdown: str | None = None,
    **options: Any,
) -> Outcome:
    """Judge candidates against a reference. Exits 1 if any fails.

    --engine, --half, --provider and --recipe are for the candidates.

    Args:
        models: The reference, then the candidates: models or the folders of stored runs.
        keep: The share of the reference's main metric to keep. Default: 0.99.
        keep_recall: The share of its recall at its best confidence to keep. Default: 0.95.
        min_agreement: Without labels, the share of predictions that must agree. Default: 0.95.
        resamples: Of the bootstrap. Default: 1000.
        markdown: Also write the summary to this file.
    """
    result = deployval.compare(
        *(models or [None]),
        keep=keep,
        keep_recall=keep_recall,
        min_agreement=min_agreement,
        resamples=resamples,
        markdown=markdown,
        **options,
    )
    return Outcome(result.document, failed=not result.passed)
