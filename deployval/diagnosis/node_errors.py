"""The error that each node of a converted graph adds, apart from all that it inherits."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from deployval.diagnosis.graphs import Graph, expose
from deployval_engines.protocol import Arrays

_GIVEN = "/from_the_reference"


def added_errors(
    source: Graph, converted: Graph, feeds: Iterable[tuple[Arrays, Arrays]]
) -> dict[str, float]:
    """For each tensor that both graphs name alike: its squared error over its variance.

    The converted graph is cut at each of them, and goes on from the source's value. So a node
    that only passes an error along, or magnifies it, is not blamed.
    """
    shared = {
        name: _as_read(converted, name)
        for name in source.activations
        if name in converted.activations
    }
    if not shared:
        return {}
    whole = source.copy()
    expose(whole, {name: source.activations[name] for name in shared})
    sums = {name: np.zeros(2) for name in shared}
    with source.running(whole) as first, converted.running(_cut(converted, shared)) as second:
        wanted = {spec.name for spec in second.info.inputs}
        for source_feed, converted_feed in feeds:
            right = first.infer(source_feed)
            given = {name + _GIVEN: right[name] for name in shared if name + _GIVEN in wanted}
            with np.errstate(over="ignore"):  # FP16 may not hold what it is given
                made = second.infer({**converted_feed, **given})
            for name, read in shared.items():
                if made[read].shape == right[name].shape and right[name].size:
                    exact = right[name].astype(np.float32, copy=False)
                    with np.errstate(all="ignore"):
                        sums[name] += np.square(made[read] - exact).mean(), exact.var()
    return {name: float(error / spread) for name, (error, spread) in sums.items() if spread > 0}


def _as_read(graph: Graph, name: str) -> str:
    """The tensor after the rounding that follows it, which counts as its maker's error."""
    read = name
    for operator in ("QuantizeLinear", "DequantizeLinear"):
        nodes = [node for node in graph.readers.get(read, ()) if node.op_type == operator]
        if not nodes:
            return name
        read = nodes[0].output[0]
    return read if read in graph.activations else name


def _cut(graph: Graph, shared: dict[str, str]) -> Any:
    from onnx import helper

    cut = graph.copy()
    expose(cut, {read: graph.activations[read] for read in shared.values()})
    origins = {tensor: name for name, read in shared.items() for tensor in (name, read)}
    fed = {}
    for node in cut.graph.node:
        for place, tensor in enumerate(node.input):
            if tensor in origins and node.op_type != "QuantizeLinear":
                node.input[place] = origins[tensor] + _GIVEN
                fed[node.input[place]] = graph.activations[tensor]
    cut.graph.input.extend(helper.make_tensor_value_info(n, kind, None) for n, kind in fed.items())
    return cut
