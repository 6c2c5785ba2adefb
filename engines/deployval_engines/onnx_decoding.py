"""Find where a network's learned layers end and the decoding of their outputs begins.

Decoding mixes pixels with probabilities in one tensor, which no single INT8 scale can hold.
Graphs here are `onnx.GraphProto`s, with their nodes in the order that the format requires.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

WEIGHTED_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_OTHER_LAYERS = {"QLinearConv", "QLinearMatMul", "QGemm", "ConvInteger", "MatMulInteger"}
_PASSING_OPS = {
    *("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Cast"),
    *("QuantizeLinear", "DequantizeLinear"),
}


def name_nodes(graph: Any) -> None:
    """Name each node that has no name, or an earlier one's, `<operator>_<its place>`."""
    taken, seen = {node.name for node in graph.node}, {""}
    for place, node in enumerate(graph.node):
        if node.name in seen:
            name = f"{node.op_type}_{place}"
            while name in taken:
                name += "_"
            node.name = name
            taken.add(name)
        seen.add(node.name)


def decoding_nodes(graph: Any) -> list[Any]:
    """The nodes that no learned layer follows, in the graph's order. Also for quantized graphs."""
    layers = _learned_layers(graph)
    feeds_a_layer: set[str] = set()
    decoding = []
    for place, node in reversed(list(enumerate(graph.node))):
        if place in layers or not feeds_a_layer.isdisjoint(node.output):
            feeds_a_layer.update(tensors_read(node))
        else:
            decoding.append(node)
    return decoding[::-1]


def tensors_read(node: Any) -> Iterator[str]:
    """With those that its subgraphs read."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from tensors_read(inner)
        yield from (output.name for output in attribute.g.output)


def _learned_layers(graph: Any) -> set[int]:
    """The places of the nodes that multiply the input's features by stored weights."""
    varying = {value.name for value in graph.input} - {stored.name for stored in graph.initializer}
    distributions: set[str] = set()
    layers = set()
    for place, node in enumerate(graph.node):
        if varying.isdisjoint(tensors_read(node)):
            continue
        operands = set(node.input[:2])
        if node.op_type == "Softmax" or (
            node.op_type in _PASSING_OPS and node.input[0] in distributions
        ):
            distributions.update(node.output)
        # Weights on a softmax only take its expected value, as in a box's DFL.
        elif distributions.isdisjoint(operands) and (
            node.op_type in _OTHER_LAYERS or (node.op_type in WEIGHTED_OPS and operands - varying)
        ):
            layers.add(place)
        varying.update(node.output)
    return layers
