"""FP16 through ONNX Runtime's converter, with float32 inputs and outputs."""

from __future__ import annotations

from typing import Any

from deployval.conversion.graphs import producers, undo_round_trips


def to_fp16(model: Any, kept: set[str]) -> Any:
    from onnxruntime.quantization.onnx_model import ONNXModel
    from onnxruntime.transformers.float16 import convert_float_to_float16

    _unlist_weights(model.graph)
    kept = kept | _own_constants(model.graph, kept)
    original = {node.name for node in model.graph.node}
    model = convert_float_to_float16(model, keep_io_types=True, node_block_list=sorted(kept))
    ONNXModel(model).topological_sort()
    readers = {node.name for node in model.graph.node}
    undo_round_trips(model.graph, readers, _before_casts(model.graph, original))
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


def _before_casts(graph: Any, original: set[str]) -> dict[str, str]:
    """The converter casts down and up again between two float32 nodes, which would overflow."""
    from onnx import TensorProto

    def added_casts(to: int) -> dict[str, str]:
        casts = (n for n in graph.node if n.op_type == "Cast" and n.name not in original)
        return {cast.output[0]: cast.input[0] for cast in casts if cast.attribute[0].i == to}

    down, up = added_casts(TensorProto.FLOAT16), added_casts(TensorProto.FLOAT)
    return {name: down[half] for name, half in up.items() if half in down}
