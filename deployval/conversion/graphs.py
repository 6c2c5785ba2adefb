"""Small edits to ONNX graphs, before and after a converter."""

from __future__ import annotations

import copy
import logging
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from graphlib import TopologicalSorter
from typing import Any

from deployval.core.errors import OptionError, abridged, nearest_hint
from deployval_engines.onnx_decoding import decoding_nodes, name_nodes, tensors_read
from deployval_engines.onnx_pruning import drop_unused


def float_nodes(graph: Any, asked: Sequence[str], model: str) -> set[str]:
    """The names of the nodes to leave alone: the decoding and those asked for."""
    shared = [node for node in graph.node if node.name and node.name in asked]
    name_nodes(graph)
    names = [node.name for node in graph.node]
    if unknown := [name for name in asked if name not in names]:
        raise OptionError(
            f"keep_float names {abridged(map(repr, unknown))}, but {model} has no such node."
            f"{nearest_hint(unknown[0], names)} Use the names of the source model's nodes."
        )
    return {*asked, *(node.name for node in (*shared, *decoding_nodes(graph)))}


def producers(graph: Any) -> dict[str, Any]:
    return {output: node for node in graph.node for output in node.output}


def sort_nodes(graph: Any) -> None:
    places = {output: place for place, node in enumerate(graph.node) for output in node.output}
    needs = {
        place: [places[name] for name in tensors_read(node) if name in places]
        for place, node in enumerate(graph.node)
    }
    ordered = [copy.deepcopy(graph.node[p]) for p in TopologicalSorter(needs).static_order()]
    del graph.node[:]
    graph.node.extend(ordered)


def rename_in_subgraphs(node: Any, names: Mapping[str, str]) -> None:
    for attribute in node.attribute:
        for inner in attribute.g.node:
            inner.input[:] = [names.get(name, name) for name in inner.input]
            rename_in_subgraphs(inner, names)


def undo_round_trips(graph: Any, readers: Collection[str], origins: dict[str, str]) -> None:
    """Give the named nodes, and the graph's outputs, each tensor's origin in place of it."""
    import onnx

    for node in graph.node:
        if node.name in readers:
            node.input[:] = [origins.get(name, name) for name in node.input]
    made_by = producers(graph)
    for name in (output.name for output in graph.output if output.name in origins):
        node = made_by[name]
        node.CopyFrom(onnx.helper.make_node("Identity", [origins[name]], [name], node.name))
    drop_unused(graph)


@contextmanager
def quiet_logging() -> Iterator[None]:
    """The converters log advice to the root logger, which would also configure it."""
    handler, before = logging.NullHandler(), logging.root.manager.disable
    logging.root.addHandler(handler)
    logging.disable(max(before, logging.WARNING))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # of NaN, which becomes an error
            yield
    finally:
        logging.disable(before)
        logging.root.removeHandler(handler)
