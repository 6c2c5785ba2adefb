"""NaN or infinity in an output: on which images, and from which node."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from deployval.core.errors import DeployvalError, abridged
from deployval.diagnosis.case import Case
from deployval.diagnosis.findings import Finding
from deployval.diagnosis.graphs import Graph
from deployval.diagnosis.probe import Probe, Stage
from deployval.diagnosis.trials import feed_key
from deployval_engines.onnx_decoding import tensors_read
from deployval_engines.protocol import Arrays


def examine(case: Case) -> Iterator[Finding]:
    trials, recipe, sample = case.subject.trials, case.recipe, case.sample
    # With `limit`, the user has said how many images to look at.
    images = sample.held_out + sample.search if trials.model.options.limit else sample.usual
    trials.each(lambda index: _run(case, index), images)
    feed = feed_key(recipe)
    bad = sorted(index for index in images if (feed, index) in trials.non_finite)
    if not bad:
        return
    case.unreadable = True
    case.suspects = tuple(bad)
    tensor, names = trials.non_finite[feed, bad[0]], tuple(sample.refs[i].name for i in bad)
    evidence = (
        f"The output {tensor!r} holds NaN or infinity on {len(bad)} of {len(images)} images: "
        f"{abridged(names, 3)}."
    )
    fix = "Run it in FP32. If that cures it, diagnose its ONNX file, which names the node."
    node = None
    if case.graph:
        fix = "In ONNX Runtime on the CPU no node shows it, so look at this engine's precision."
        with suppress(DeployvalError):
            node = _origin(case.graph, trials.feed(recipe, bad[0]), tensor)
    if node is not None:
        evidence += f" It starts at the node {node.name!r} ({node.op_type})."
        fix = (
            f"Look at what {node.name!r} is given. In FP16, keep it and what feeds it in FP32; "
            "otherwise guard it in the source model, as with an epsilon or a clamp."
        )
    yield Finding(
        cause="non_finite",
        evidence=evidence,
        fix=fix,
        figures={"images": len(bad)},
        tensor=tensor,
        nodes=(node.name,) if node is not None else (),
        images=names,
    )


def _run(case: Case, index: int) -> None:
    """Decoding now keeps the prediction, for which the outputs may not be stored long enough."""
    case.subject.trials.prediction(case.recipe, index)


def _origin(graph: Graph, feed: Arrays, output: str) -> Any:
    """Walks back from the output, since a mask elsewhere may hold infinities by design."""
    peaks = graph.peaks([feed])[0]
    bad = {name for name, peak in zip(graph.activations, peaks, strict=True) if np.isinf(peak)}
    node, tensor = None, output if output in bad else None
    while tensor is not None:
        node = graph.producers[tensor]
        tensor = next((name for name in tensors_read(node) if name in bad), None)
    return node


PROBE = Probe("for NaN and infinity", Stage.NUMBERS, examine)
