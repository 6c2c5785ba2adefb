"""The precision of a plan, from the inspector. The types of inputs and outputs prove nothing."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from deployval_engines.tensorrt_engine.library import Library

UNKNOWN = "unknown"
# From coarse to fine, as types are spelled in tensor formats and in the names of kernels.
_SPELLINGS = {
    "fp4": r"fp4|e2m1",
    "int4": r"int4",
    "fp8": r"fp8|e4m3",
    "int8": r"(?<!u)int8|_i8(i8|f16|f32)",
    "bf16": r"bf16|bfloat",
    "fp16": r"fp16|half|float16|_f16f",
    "tf32": r"tf32",
    "fp32": r"fp32|float|_f32f32",
}
_MULTIPLIES = re.compile(r"conv|correlation|gemm|matrix|fullyconnected|mha", re.IGNORECASE)
_ONLY_MOVES = re.compile(r"reformat|noop|constant|shuffle|cast|shape", re.IGNORECASE)


def inspect_layers(library: Library, engine: Any, context: Any) -> Counter[str]:
    """How many layers compute in each precision; empty for a plan that keeps no details."""
    inspector = engine.create_engine_inspector()
    if inspector is None:
        return Counter()
    inspector.execution_context = context  # without shapes, dynamic tensors show no type
    return count_layers(inspector.get_engine_information(library.trt.LayerInformationFormat.JSON))


def count_layers(report: str | None) -> Counter[str]:
    try:
        layers = json.loads(report or "", strict=False)["Layers"]
    except (ValueError, KeyError, TypeError):
        return Counter()
    found = (_layer_precision(layer) for layer in layers if isinstance(layer, dict))
    return Counter(precision for precision in found if precision)


def overall(layers: Mapping[str, int]) -> str:
    """A mixed plan is named for its coarsest part. FP32 is claimed only if all can be read."""
    coarsest = next((name for name in _SPELLINGS if name in layers), UNKNOWN)
    return UNKNOWN if coarsest in ("fp32", "tf32") and UNKNOWN in layers else coarsest


def _layer_precision(layer: Mapping[str, Any]) -> str | None:
    kind = layer.get("LayerType", "")
    inputs, outputs = _tensor_precisions(layer, "Inputs"), _tensor_precisions(layer, "Outputs")
    if _MULTIPLIES.search(kind):
        weights = _named(layer.get("Weights", {}).get("Type", ""))
        return _named(layer.get("TacticName", "")) or next(iter(inputs), weights or UNKNOWN)
    if kind == "Myelin":  # many fused layers, of which only the two ends show
        return next((end for end in (*inputs, *outputs) if end != "fp32"), UNKNOWN)
    if _ONLY_MOVES.search(kind) or not inputs or set(inputs) != set(outputs):
        return None
    return overall(Counter(inputs))


def _tensor_precisions(layer: Mapping[str, Any], side: str) -> list[str]:
    formats = (t.get("Format/Datatype") or t.get("Datatype", "") for t in layer.get(side, ()))
    return [precision for precision in map(_named, formats) if precision]


def _named(text: str) -> str | None:
    return next((name for name, form in _SPELLINGS.items() if re.search(form, text.lower())), None)
