"""An output whose step is too coarse for what it carries."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from deployval.core.arrays import Array
from deployval.core.errors import abridged
from deployval.diagnosis.case import Case
from deployval.diagnosis.findings import Finding
from deployval.diagnosis.graphs import QUANTIZING_OPS, Graph
from deployval.diagnosis.probe import Probe, Stage
from deployval.diagnosis.readings import Reading, plain_box_head, readings
from deployval.parity.figures import short_key
from deployval.recipes.heads.adjusted import columns_in
from deployval.recipes.placement import Placement
from deployval.tasks.instance_agreement import CONFIDENT
from deployval_engines.onnx_decoding import decoding_nodes

_IMAGES = 8
_ROUNDING_OPS = (*QUANTIZING_OPS, "Round", "Floor", "Cast")
_COARSE_PROBABILITY = 0.02
_COARSE_LOGIT = 1.0
_COARSE_BOX = 0.05  # the step, as a mean share of the confident boxes' sides


def examine(case: Case) -> Iterator[Finding]:
    found = readings(case, case.sample.search[:_IMAGES])
    fault = found and (_coarse_scores(found, _rounds(case)) or _coarse_boxes(case, found))
    if not fault:
        return
    tensor, step, evidence = fault
    case.unreadable = case.judge.is_near_zero(case.recipe)
    value = case.judge.score(case.recipe, case.sample.search).value
    nodes = _float_nodes(case.graph) if case.graph else ()
    where = f" ({len(nodes)} nodes: {abridged(nodes, 4)})" if nodes else ""
    yield Finding(
        cause="output_quantization",
        evidence=(
            f"The output {tensor!r} moves in steps of {step:.3g}. {evidence} "
            f"{short_key(case.judge.key)} is {value:.3f}."
        ),
        fix=(
            f"Quantize the float model again, and leave all that follows its last layers in float"
            f"{where}. This does so: {case.convert_command('int8')}"
        ),
        figures={"step": step, "value": value},
        tensor=tensor,
        nodes=nodes,
    )


def _rounds(case: Case) -> bool:
    if case.graph is None:
        return case.subject.trials.model.engine.info.precision not in ("fp32", "tf32")
    return any(node.op_type in _ROUNDING_OPS for node in case.graph.nodes)


def _coarse_scores(found: Sequence[Reading], rounds: bool) -> tuple[str, float, str] | None:
    for part, view in found[0].parts.items():
        scores = _joined([reading.parts[part] for reading in found])
        if not scores.size:
            continue
        tensor = next(r.output_holding(r.parts[part]) for r in found if r.parts[part].size)
        levels = np.unique(scores)
        if not rounds and set(levels[:3].tolist()) <= {0, 1}:
            continue  # an activation that saturates, as on pixels of the wrong scale
        step = _step(scores)
        # Scores that all round to one level show no step, but the rest of their tensor does.
        if step is None and len(levels) == 1 and view.size:
            step = _step(_joined([reading.outputs[tensor] for reading in found]))
        logits = found[0].activation != "none" or levels[0] < -0.1
        full = max(1, levels[-1]) if not logits and len(levels) > 2 else 1
        if step is not None and step >= (_COARSE_LOGIT if logits else _COARSE_PROBABILITY * full):
            carried = "logits" if logits else "scores from 0 to 1"
            seen = (
                f"only {len(levels)} values" if len(levels) > 1 else f"no value but {levels[0]:g}"
            )
            return tensor, step, f"It carries {carried}, which take {seen} on {len(found)} images."
    return None


def _coarse_boxes(case: Case, found: Sequence[Reading]) -> tuple[str, float, str] | None:
    if found[0].boxes is None:
        return None
    step = _step(_joined([reading.boxes for reading in found]))
    if step is None:
        return None
    # Whatever the boxes' form and unit, one more step on each value shows what a step is worth.
    recipe, trials, shares = case.recipe, case.subject.trials, []
    for index, reading in zip(case.sample.search, found, strict=False):
        placement = trials.raw(recipe, index)[1]
        shares.append(_moved_by(step, reading, case, placement))
    share = float(np.concatenate(shares).mean()) if any(map(len, shares)) else 0.0
    if share < _COARSE_BOX:
        return None
    tensor = next(r.output_holding(r.boxes) for r in found if r.boxes is not None and r.boxes.size)
    return tensor, step, f"It carries boxes, and one step moves a box by {share:.0%} of its size."


def _moved_by(step: float, reading: Reading, case: Case, placement: Placement) -> Array:
    head, limits = plain_box_head(case.recipe), replace(case.subject.trials.limits, conf=CONFIDENT)
    copies = {name: np.array(output, np.float32) for name, output in reading.outputs.items()}
    before = head.find(copies, placement, limits)
    columns = columns_in(head, copies)
    assert columns is not None
    columns.boxes[:, :2] += step
    after = head.find(copies, placement, limits)
    _, ours, theirs = np.intersect1d(before.rows, after.rows, return_indices=True)
    boxes = before.boxes[ours]
    moves = abs(after.boxes[theirs] - boxes)[:, :2]
    return np.minimum(moves / np.maximum(boxes[:, 2:] - boxes[:, :2], 1e-6), 1).ravel()


def _joined(arrays: Sequence[Array | None]) -> Array:
    return np.concatenate([array.ravel() for array in arrays if array is not None])


def _step(values: Array) -> float | None:
    """The spacing of the grid on which all the values lie, if there is one."""
    levels = np.unique(values).astype(np.float64)
    # A few values lie on some grid by chance; on a real one, they repeat.
    if len(levels) < 2 or np.count_nonzero(values) < 2 * len(levels):
        return None
    gaps = np.diff(levels)
    if gaps.min() < 1e-4 * abs(levels).max():
        return None
    multiples = gaps / gaps.min()
    return float(gaps.min()) if np.allclose(multiples, multiples.round(), atol=0.02) else None


def _float_nodes(graph: Graph) -> tuple[str, ...]:
    skipped = (*QUANTIZING_OPS, "Constant")
    return tuple(n.name for n in decoding_nodes(graph.model.graph) if n.op_type not in skipped)


PROBE = Probe("the outputs' steps", Stage.STEPS, examine)
