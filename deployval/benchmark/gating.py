"""The latency that a gate's rules are judged on."""

from __future__ import annotations

import warnings
from typing import Any

from msgspec.structs import replace

from deployval.benchmark.case import Case
from deployval.benchmark.rows import row_of
from deployval.core.errors import RunError
from deployval.core.options import Options
from deployval.parity.figures import LATENCY_BATCH, LATENCY_PREFIX


def latency_metrics(source: Any, options: Options) -> dict[str, float]:
    """The `latency/*` keys of `bench` and their batch, from one serial pass. Doubts are warned of.

    With `options.data`, a call takes one batch of decoded images to its predictions; without,
    it is the engine alone. The batch is 1, unless the options or the model set another.
    """
    plain = replace(options, val_loader=None, val_loss=False, loss_fn=None)
    row = row_of(Case(source, plain, exact_batch=False))
    if row.error:
        raise RunError(f"The latency of {row.model} could not be measured. {row.error}")
    for doubt in row.warnings:
        warnings.warn(f"Latency of {row.model}: {doubt}", stacklevel=2)
    figures = {key: value for key, value in row.metrics.items() if key.startswith(LATENCY_PREFIX)}
    return {**figures, LATENCY_BATCH: float(row.batch or 1)}
