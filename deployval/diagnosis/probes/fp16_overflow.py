"""Activations too large for FP16. ONNX Runtime's CPU provider hides them; a GPU does not."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from deployval.core.errors import DeployvalError
from deployval.diagnosis.case import Case
from deployval.diagnosis.findings import Finding
from deployval.diagnosis.graphs import Graph
from deployval.diagnosis.probe import Probe, Stage

FP16_MAX = 65504
_IMAGES = 6
_MASK = 1e30  # attention masks hold the type's extremes by design


def examine(case: Case) -> Iterator[Finding]:
    graph, images = case.graph, (case.suspects + case.sample.search)[:_IMAGES]
    if graph is None:
        case.notes.append("FP16 overflow was not checked: that takes an ONNX file.")
        return
    try:
        table = graph.peaks(case.subject.trials.feed(case.recipe, index) for index in images)
    except DeployvalError as error:
        case.notes.append(f"FP16 overflow was not checked: {error}")
        return
    peaks = np.where(table < _MASK, table, 0).max(axis=0)
    masks = _mask_values(graph)
    large = {
        name: float(peak)
        for name, peak in zip(graph.activations, peaks, strict=True)
        if peak > FP16_MAX and not any(np.isclose(peak, mask, rtol=0.01) for mask in masks)
    }
    if not large:
        return
    # What reads a large tensor must be in FP32 too, or the cast before it overflows.
    touching = {
        n.name for name in large for n in (graph.producers[name], *graph.readers.get(name, ()))
    }
    nodes = tuple(node.name for node in graph.nodes if node.name in touching)
    first, peak = next(iter(large)), max(large.values())
    node = graph.producers[first]
    yield Finding(
        cause="fp16_overflow",
        evidence=(
            f"{len(large)} tensor(s) pass FP16's limit of {FP16_MAX:,}, reaching {peak:,.0f} on "
            f"{len(images)} images. The first comes from {node.name!r} ({node.op_type}). "
            "In FP16 on a GPU they become infinite, even if the CPU's result is right."
        ),
        fix=f"Keep {len(nodes)} node(s) in FP32: {case.convert_command('fp16', nodes)}",
        figures={"peak": peak},
        tensor=first,
        nodes=nodes,
    )


def _mask_values(graph: Graph) -> list[float]:
    """Large negative constants, such as -1e9, which stand for minus infinity."""
    added = (node for node in graph.nodes if node.op_type in ("Where", "Mul", "Add"))
    constants = (graph.constant(name) for node in added for name in node.input)
    return [-c.item() for c in constants if c is not None and c.size == 1 and c.item() <= -1e8]


PROBE = Probe("the activations against FP16's range", Stage.RISKS, examine)
