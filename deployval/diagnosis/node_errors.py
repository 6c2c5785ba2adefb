"""The error that each node of a converted graph adds, apart from all that it inherits."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from deployval.diagnosis.graphs import Graph
from deployval_engines.onnx_pruning import drop_unused
from deployval_engines.protocol import Arrays

_GIVEN = "/from_the_reference"
# Tensors are compared a few at a time, since each is held several times over.
_VALUES_AT_ONCE = 8_000_000

Feeds = Sequence[tuple[Arrays, Arrays]]  # the source's, and the converted graph's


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
    held, cut = list(feeds), _cut(converted, shared)
    errors: dict[str, float] = {}
    for names in _in_groups(shared, source.sizes(held[0][0])):
        errors |= _errors_of({name: shared[name] for name in names}, source, converted, cut, held)
    return errors


def _in_groups(names: Iterable[str], sizes: Mapping[str, float]) -> Iterator[list[str]]:
    group: list[str] = []
    room = float(_VALUES_AT_ONCE)
    for name in names:
        if group and sizes[name] > room:
            yield group
            group, room = [], _VALUES_AT_ONCE
        group.append(name)
        room -= sizes[name]
    yield group


def _errors_of(
    reads: Mapping[str, str], source: Graph, converted: Graph, cut: Graph, feeds: Feeds
) -> dict[str, float]:
    from onnx import helper

    part, used = _part_for(cut, {read: converted.activations[read] for read in reads.values()})
    given = [name for name in source.activations if name + _GIVEN in used]
    part.graph.input.extend(
        helper.make_tensor_value_info(name + _GIVEN, converted.activations[name], None)
        for name in given
    )
    leading = _part_for(source, {name: source.activations[name] for name in (*given, *reads)})[0]
    sums = {name: np.zeros(2) for name in reads}
    with source.running(leading) as first, converted.running(part) as second:
        for source_feed, converted_feed in feeds:
            right = first.infer(source_feed)
            with np.errstate(all="ignore"):  # FP16 may not hold what it is given
                made = second.infer({**converted_feed, **{n + _GIVEN: right[n] for n in given}})
                for name, read in reads.items():
                    if made[read].shape == right[name].shape and right[name].size:
                        exact = right[name].astype(np.float32, copy=False)
                        sums[name] += np.square(made[read] - exact).mean(), exact.var()
            del right, made
    return {name: float(error / spread) for name, (error, spread) in sums.items() if spread > 0}


def _part_for(graph: Graph, outputs: Mapping[str, int]) -> tuple[Any, set[str]]:
    """A model that makes only these tensors, given with their types, and the tensors it uses."""
    from onnx import helper

    part = graph.copy()
    del part.graph.output[:]
    part.graph.output.extend(helper.make_tensor_value_info(n, t, None) for n, t in outputs.items())
    return part, drop_unused(part.graph)


def _as_read(graph: Graph, name: str) -> str:
    """The tensor after the rounding that follows it, which counts as its maker's error."""
    read = name
    for operator in ("QuantizeLinear", "DequantizeLinear"):
        nodes = [node for node in graph.readers.get(read, ()) if node.op_type == operator]
        if not nodes:
            return name
        read = nodes[0].output[0]
    return read if read in graph.activations else name


def _cut(graph: Graph, shared: dict[str, str]) -> Graph:
    """Its nodes read inputs that are yet to be declared."""
    cut = graph.copy()
    origins = {tensor: name for name, read in shared.items() for tensor in (name, read)}
    for node in cut.graph.node:
        for place, tensor in enumerate(node.input):
            if tensor in origins and node.op_type != "QuantizeLinear":
                node.input[place] = origins[tensor] + _GIVEN
    return Graph(cut)
