"""INT8 as Q/DQ nodes, through ONNX Runtime's static quantizer."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from deployval.conversion.calibration import calibrate, reader_of
from deployval.conversion.graphs import producers, undo_round_trips
from deployval_engines.onnx_decoding import WEIGHTED_OPS, decoding_nodes, name_nodes
from deployval_engines.protocol import Arrays

_PER_CHANNEL_OPSET = 13
# TensorRT's parser refuses zero points other than 0, and biases in INT32.
_SETTINGS: dict[str, Any] = {
    "ActivationSymmetric": True,
    "WeightSymmetric": True,
    "QuantizeBias": False,
}


def to_int8(model: Any, kept: set[str], feeds: Iterator[Arrays]) -> Any:
    import onnx
    from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

    model = _with_per_channel_opset(model)
    kept = kept | {node.name for node in decoding_nodes(model.graph)}
    with TemporaryDirectory() as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        limits, last_feed = calibrate(source, feeds)
        ranges = {name: [{"rmin": -limit, "rmax": limit}] for name, limit in limits.items()}
        overrides = {**ranges, **_one_scale(model.graph)}
        quantize_static(
            source,
            result,
            reader_of(last_feed),  # it insists on calibrating, though every range is given
            quant_format=QuantFormat.QDQ,
            op_types_to_quantize=list(WEIGHTED_OPS),
            nodes_to_exclude=sorted(kept),
            per_channel=True,
            activation_type=QuantType.QInt8,
            weight_type=QuantType.QInt8,
            extra_options={**_SETTINGS, "TensorQuantOverrides": overrides},
        )
        model = onnx.load(result)
    undo_round_trips(model.graph, kept, _before_quantizing(model.graph))
    return model


def _with_per_channel_opset(model: Any) -> Any:
    from onnx import version_converter

    opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    if opset < _PER_CHANNEL_OPSET:
        model = version_converter.convert_version(model, _PER_CHANNEL_OPSET)
        model.ir_version = max(model.ir_version, 7)
        name_nodes(model.graph)
    return model


def _one_scale(graph: Any) -> dict[str, Any]:
    """Integer kernels take a scale for each channel only in a matrix on the right of a product."""
    ranks = {stored.name: len(stored.dims) for stored in graph.initializer}
    return {
        name: [{"symmetric": True}]
        for node in graph.node
        if node.op_type in ("MatMul", "Gemm")
        for slot, name in enumerate(node.input[:2])
        if name in ranks and (slot, ranks[name]) != (1, 2)
    }


def _before_quantizing(graph: Any) -> dict[str, str]:
    made_by = producers(graph)
    pairs = (
        (node, made_by.get(node.input[0]))
        for node in graph.node
        if node.op_type == "DequantizeLinear"
    )
    return {
        second.output[0]: first.input[0]
        for second, first in pairs
        if first is not None and first.op_type == "QuantizeLinear"
    }
