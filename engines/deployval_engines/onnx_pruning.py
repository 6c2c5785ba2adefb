"""Remove what no output of an ONNX graph depends on."""

from __future__ import annotations

from typing import Any

from deployval_engines.onnx_decoding import tensors_read


def drop_unused(graph: Any) -> set[str]:
    """The nodes must be in order. Returns the names of the tensors that are still used."""
    used = {value.name for value in (*graph.output, *graph.input)}
    for place in reversed(range(len(graph.node))):
        if used.isdisjoint(graph.node[place].output):
            del graph.node[place]
        else:
            used.update(tensors_read(graph.node[place]))
    for listed in (graph.initializer, graph.value_info):
        for place in reversed(range(len(listed))):
            if listed[place].name not in used:
                del listed[place]
    return used
