"""The caller's validation loss, kept with the evidence of each batch's first image."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from deployval.core.errors import OutputError
from deployval.core.evidence import Evidence, Row

_PREFIX = "loss/"


def loss_columns(returned: Any) -> Row:
    """From what `loss_fn` returns: one number, or the weighted components by name."""
    parts = returned if isinstance(returned, Mapping) else {"total": returned}
    try:
        columns = {f"{_PREFIX}{name}": np.array([float(value)]) for name, value in parts.items()}
    except (TypeError, ValueError, RuntimeError):
        raise OutputError(
            f"loss_fn must return a number, or a mapping of numbers, but gave {returned!r:.120}."
        ) from None
    for name, value in columns.items():
        if not np.isfinite(value).all():
            raise OutputError(f"loss_fn returned {value[0]} for {name}.")
    return columns


def loss_metrics(evidence: Evidence) -> dict[str, float]:
    """Means over batches. A component that a batch lacks counts as zero there."""
    names = [name for name in evidence.columns if name.startswith(_PREFIX)]
    if not names:
        return {}
    batches = np.count_nonzero(sum(evidence.count(name) for name in names))
    parts = {f"metrics/{name}": float(evidence[name].sum() / batches) for name in names}
    return {"metrics/loss": sum(parts.values()), **parts}
