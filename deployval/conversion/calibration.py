"""Choose the range that INT8 covers in each tensor."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from deployval.core.arrays import Array
from deployval.core.errors import OutputError
from deployval_engines.onnx_decoding import WEIGHTED_OPS
from deployval_engines.protocol import Arrays


def calibrate(model: Path, feeds: Iterator[Arrays]) -> tuple[dict[str, Array], Arrays]:
    """Each tensor's limit, and the last feed. Of a feed, one number a tensor is kept."""
    from onnxruntime.quantization import create_calibrator

    watched = str(model.with_name("watched.onnx"))
    calibrator = create_calibrator(model, list(WEIGHTED_OPS), augmented_model_path=watched)
    peaks: dict[str, list[float]] = defaultdict(list)
    for feed in feeds:
        calibrator.calibrate_tensors_range = None  # or it merges this feed with the earlier ones
        calibrator.collect_data(reader_of(feed))
        ranges = calibrator.compute_data()
        for name in ranges:
            peaks[name].append(float(np.abs(ranges[name].range_value).max()))
    for name, seen in peaks.items():
        if not np.isfinite(seen).all():
            raise OutputError(
                f"The tensor {name!r} holds NaN or infinity on the calibration images, so it has "
                "no range. Check the recipe, or run `deployval diagnose` on the FP32 model."
            )
    return {name: np.array(usual_peak(seen), np.float32) for name, seen in peaks.items()}, feed


def usual_peak(peaks: Sequence[float]) -> float:
    """The mean of the images' peaks that reach half of the highest.

    The highest alone spends the steps on one outlier. The plain mean sinks with every image
    that shows nothing, and then clips the objects.
    """
    values = np.asarray(peaks)
    return float(values[values >= values.max() / 2].mean())


def reader_of(feed: Arrays) -> Any:
    feeds = iter([feed])
    return SimpleNamespace(get_next=lambda: next(feeds, None))
