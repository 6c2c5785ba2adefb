from __future__ import annotations

from typing import Any

import deployval
from deployval.api.lineup import LINEUP_OPTIONS
from deployval.cli.parsing import Outcome, with_options


@with_options(LINEUP_OPTIONS)
def gate(
    model: str,
    *,
    baseline: str | None = None,
    rules: str | None = None,
    junit: str | None = None,
    markdown: str | None = None,
    latency: bool = False,
    keep: float | None = None,
    keep_recall: float | None = None,
    min_agreement: float | None = None,
    resamples: int | None = None,
    **options: Any,
) -> Outcome:
    """Judge a model or a run. Exits 0 if it passes, 1 if it fails, 2 if it cannot be judged.

    Args:
        model: A model, or the folder of a stored run.
        baseline: A stored run, whose settings are reused and whose accuracy must be kept.
        rules: A YAML file with lines such as `metrics/mAP50-95: {min: 0.4}`.
        junit: Write the checks to this file as JUnit XML.
        markdown: Also write the summary to this file.
        latency: Measure latency even if no rule needs it, as for a later baseline.
        keep: The share of the baseline's main metric to keep. Default: 0.99.
        keep_recall: The share of its recall at its best confidence to keep. Default: 0.95.
        min_agreement: Without labels, the share of predictions that must agree. Default: 0.95.
        resamples: Of the bootstrap. Default: 1000.
    """
    result = deployval.gate(
        model,
        baseline,
        rules,
        junit=junit,
        markdown=markdown,
        latency=latency,
        keep=keep,
        keep_recall=keep_recall,
        min_agreement=min_agreement,
        resamples=resamples,
        **options,
    )
    return Outcome(result.document, failed=not result.passed)
