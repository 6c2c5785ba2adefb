"""FP16 through ONNX Runtime's converter, with float32 inputs and outputs."""

from __future__ import annotations

from typing import Any

from deployval.conversion.graphs import producers, rename_in_subgraphs, sort_nodes, undo_round_trips
from deployval_engines.onnx_decoding import tensors_read


def to_fp16(model: Any, kept: set[str]) -> Any:
    from onnx import TensorProto
    from onnxruntime.transformers.float16 import convert_float_to_float16

    _unlist_weights(model.graph)
    kept = kept | _own_outer_tensors(model.graph, kept)
    kept |= _own_constants(model.graph, kept)
    original = {node.name for node in model.graph.node}
    model = convert_float_to_float16(model, keep_io_types=True, node_block_list=sorted(kept))
    graph = model.graph
    # The converter casts down and up again between two float32 nodes, which would overflow.
    down = _added_casts(graph, original, TensorProto.FLOAT16)
    up = _added_casts(graph, original, TensorProto.FLOAT)
    for node in (node for node in graph.node if node.name in kept):
        rename_in_subgraphs(node, down)
    sort_nodes(graph)
    origins = {name: down[half] for name, half in up.items() if half in down}
    undo_round_trips(graph, {node.name for node in graph.node}, origins)
    return model


def _unlist_weights(graph: Any) -> None:
    """Old exporters list the weights as inputs, which the converter would keep in float32."""
    stored = {tensor.name for tensor in graph.initializer}
    for place in reversed(range(len(graph.input))):
        if graph.input[place].name in stored:
            del graph.input[place]


def _own_constants(graph: Any, kept: set[str]) -> set[str]:
    """Keep the kept nodes' constants exact, even those that others share. Returns node names."""
    stored, made_by = {tensor.name: tensor for tensor in graph.initializer}, producers(graph)
    shared = {name for node in graph.node if node.name not in kept for name in node.input}
    constants = set()
    for node in (node for node in graph.node if node.name in kept):
        for slot, name in enumerate(node.input):
            if name in stored and name in shared:
                copy = graph.initializer.add()
                copy.CopyFrom(stored[name])
                node.input[slot] = copy.name = f"{name}_for_{node.name}_{slot}"
            elif name in made_by and made_by[name].op_type == "Constant":
                constants.add(made_by[name].name)
    return constants


def _own_outer_tensors(graph: Any, kept: set[str]) -> set[str]:
    """The converter casts a kept node's inputs, but not what its subgraphs read from outside.

    So each of those passes through a kept Identity. Returns their names.
    """
    from onnx import helper

    outer = {*producers(graph), *(value.name for value in (*graph.input, *graph.initializer))}
    added: set[str] = set()
    for node in [n for n in graph.node if n.name in kept and any(a.g.node for a in n.attribute)]:
        copies = {name: f"{name}_in_{node.name}" for name in tensors_read(node) if name in outer}
        rename_in_subgraphs(node, copies)
        graph.node.extend(helper.make_node("Identity", [a], [b], b) for a, b in copies.items())
        added.update(copies.values())
    if added:
        sort_nodes(graph)
    return added


def _added_casts(graph: Any, original: set[str], to: int) -> dict[str, str]:
    """What each cast's result was made from."""
    casts = (node for node in graph.node if node.op_type == "Cast" and node.name not in original)
    return {cast.output[0]: cast.input[0] for cast in casts if cast.attribute[0].i == to}
