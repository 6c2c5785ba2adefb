"""Target files whose pixels are shares from 0 to 1, such as edge maps and mattes."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from deployval.core.arrays import Array
from deployval.core.errors import DatasetError


def as_shares(values: Array, path: Path) -> Array:
    """Float32. Whole numbers are divided by their type's largest, unless they are just 0 and 1."""
    lowest, highest = values.min(), values.max()
    is_whole = values.dtype.kind in "iu"
    full = np.iinfo(values.dtype).max if is_whole and highest > 1 else 1
    if full > 65535:  # nobody fills such a type, so its range says nothing
        raise DatasetError(
            f"{path} holds {values.dtype} up to {highest}; expected 8 or 16 bits, or 0 to 1."
        )
    if not 0 <= lowest <= highest <= full:
        raise DatasetError(f"{path} holds values from {lowest} to {highest}; expected 0 to {full}.")
    if full == 1:
        return values.astype(np.float32, copy=False)
    return np.divide(values, np.float32(full), dtype=np.float32)
