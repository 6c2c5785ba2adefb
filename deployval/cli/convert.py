from __future__ import annotations

from typing import Any

import deployval
from deployval.cli.parsing import Outcome, with_options
from deployval.conversion.request import CONVERT_OPTIONS


@with_options(CONVERT_OPTIONS)
def convert(
    model: str, *, to: str, output: str | None = None, keep_float: str = "", **options: Any
) -> Outcome:
    """Make an FP16, INT8 or TensorRT variant of an ONNX model. Its metadata travels along.

    Args:
        model: An FP32 ONNX file; for tensorrt, any ONNX file.
        to: fp16, int8 (calibrated on 128 images of --data, or --limit) or tensorrt.
        output: The file to write. Default: beside the model, or in --save-dir.
        keep_float: Nodes to leave in FP32 besides the decoding, as a,b.
    """
    path = deployval.convert(model, to, output=output, keep_float=keep_float, **options)
    return Outcome({"output": str(path)})
