"""Maps as small BGR pictures, for the gallery of worst images."""

from __future__ import annotations

import numpy as np

from deployval.core.arrays import Array, Image

_ROWS = 320  # no panel is shown higher
_PALETTE = np.random.RandomState(0).randint(60, 256, (256, 3)).astype(np.uint8)


def thinned(values: Array) -> Array:
    """Only as many rows and columns as are shown, so that drawing costs the same for any image."""
    height, width = values.shape[:2]
    if height <= _ROWS:
        return values
    counts = (_ROWS, max(round(width * _ROWS / height), 1))
    rows, columns = (
        np.arange(n) * side // n for n, side in zip(counts, (height, width), strict=True)
    )
    return values[rows].take(columns, axis=1)


def heat(values: Array, low: float, high: float, valid: Array | None = None) -> Image:
    """Blue at `low`, red at `high`, and black where it is not valid."""
    from deployval.core.opencv import cv2

    shares = np.fmax((thinned(values) - low) / max(high - low, 1e-12), 0)  # which drops NaN
    return _blacked(cv2.applyColorMap(_as_bytes(shares), cv2.COLORMAP_TURBO), valid)


def picture(values: Array, valid: Array | None = None) -> Image:
    """Gray or RGB values from 0 to 1, as they are."""
    shown = _as_bytes(thinned(values))
    return _blacked(np.dstack([shown] * 3) if shown.ndim == 2 else shown[..., ::-1].copy(), valid)


def colored(regions: Array, keys: Array) -> Image:
    """Region r in the color of keys[r]; black where that is negative."""
    colors = np.where(keys[:, None] < 0, np.uint8(0), _PALETTE[keys % len(_PALETTE)])
    return colors.take(thinned(regions), axis=0)


def marked(image: Image, wrong: Array) -> Image:
    """The image dimmed, and red where `wrong`, which is as large as the thinned image."""
    shown = thinned(image) // 3
    shown[wrong] = (0, 0, 255)
    return shown


def dotted(image: Image, points: Array, color: tuple[int, int, int]) -> Image:
    """The image dimmed, with a ring at each x, y, given in shares of its width and height."""
    from deployval.core.opencv import cv2

    shown: Array = thinned(image) >> 1
    for x, y in (points * shown.shape[1::-1]).astype(int).tolist():
        cv2.circle(shown, (x, y), max(len(shown) // 60, 2), color, max(len(shown) // 160, 1))
    return shown


def _as_bytes(shares: Array) -> Image:
    return (shares.clip(0, 1) * 255 + 0.5).astype(np.uint8)


def _blacked(shown: Image, valid: Array | None) -> Image:
    if valid is not None:
        shown[~thinned(valid)] = 0
    return shown
