"""The precision of an ONNX model, from its graph and never from its name or metadata."""

from __future__ import annotations

from deployval_engines.onnx_graph import DTYPES, OnnxGraph

# From coarse to fine: a model of mixed precision is named for its coarsest part.
PRECISIONS = {
    "float4": "fp4", "int4": "int4", "uint4": "int4", "float8": "fp8", "int8": "int8",
    "uint8": "int8", "int16": "int16", "uint16": "int16", "bfloat16": "bf16", "float16": "fp16",
    "float32": "fp32", "float64": "fp64",
}  # fmt: skip
_INTEGER_OPS = {"ConvInteger", "MatMulInteger", "DynamicQuantizeMatMul", "QGemm", "QAttention"}
_WEIGHTED_OPS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}


def coarsest(dtypes: set[str]) -> str:
    """The precision of a model that computes in all of `dtypes`."""
    return next((name for dtype, name in PRECISIONS.items() if dtype in dtypes), "unknown")


def graph_precision(graph: OnnxGraph) -> str:
    return coarsest(_quantized_dtypes(graph) or float_dtypes(graph))


def float_dtypes(graph: OnnxGraph) -> set[str]:
    """Those of the convolutions and matrix products or, if there are none, of all tensors."""
    known = {name: constant.dtype for name, constant in graph.constants.items()}
    known.update((spec.name, spec.dtype) for spec in graph.inputs)
    weighted = set()
    for node in graph.nodes:
        if not (node.inputs and node.outputs):
            continue
        if node.op == "Cast":
            known[node.outputs[0]] = DTYPES.get(node.attributes.get("to", 0), "unknown")
        elif node.op in ("Identity", "Transpose", "Reshape") and node.inputs[0] in known:
            known[node.outputs[0]] = known[node.inputs[0]]
        elif node.op in _WEIGHTED_OPS:
            weighted |= {known[name] for name in node.inputs if name in known}
    return {dtype for dtype in weighted or known.values() if "float" in dtype}


def _quantized_dtypes(graph: OnnxGraph) -> set[str]:
    dtypes = set()
    for node in graph.nodes:
        if node.op in _INTEGER_OPS or node.op.startswith("QLinear"):
            dtypes.add("int8")
        elif node.op == "MatMulNBits":
            dtypes.add("int8" if node.attributes.get("bits") == 8 else "int4")
        elif node.op in ("QuantizeLinear", "DequantizeLinear"):
            stored = [graph.constants.get(name) for name in (*node.inputs[2:], *node.inputs[:1])]
            dtypes.add(next((c.dtype for c in stored if c and c.dtype != "float32"), "uint8"))
    return dtypes & PRECISIONS.keys()
