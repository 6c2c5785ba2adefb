"""convert: an FP16, INT8 or TensorRT variant of an ONNX model."""

from __future__ import annotations

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from deployval.conversion.request import Request, make_request
from deployval.conversion.variants import Converted, make_variant
from deployval.model import as_model
from deployval.report.console import progress_for, say


def convert(
    model: Any,
    to: str,
    data: Any = None,
    *,
    output: str | PathLike[str] | None = None,
    keep_float: str | Iterable[str] = (),
    **options: Any,
) -> Path:
    """Write the model as "fp16", "int8" (calibrated on `data`) or "tensorrt"; return the file."""
    source = as_model(model)
    given = {"data": data, **options}
    request = make_request(source.source, to, output, keep_float, given, source.options)
    converted = make_variant(request, progress_for(request.options.verbose))
    if request.options.verbose:
        _print(request, converted)
    return converted.path


def _print(request: Request, converted: Converted) -> None:
    megabytes = converted.path.stat().st_size / 1e6
    say(f"Wrote {converted.path} ({request.to}, {megabytes:.2f} MB)", style="bold")
    if converted.calibration_images:
        say(f"Calibrated on {converted.calibration_images} images of {request.options.data}.")
    if converted.float_nodes:
        which = "the decoding and keep_float" if request.keep_float else "the decoding"
        say(f"Left in FP32: {converted.float_nodes} nodes ({which}).")
    if converted.embedded_recipe:
        say(f"It carries the recipe {converted.embedded_recipe} in its metadata.")
    say(*(f"Note: {note}" for note in converted.assumptions), style="yellow")
