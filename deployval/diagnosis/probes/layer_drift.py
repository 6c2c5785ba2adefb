"""A loss that nothing else explains: rank the nodes by the error that each one adds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from deployval.core.errors import DeployvalError
from deployval.diagnosis.case import Case
from deployval.diagnosis.findings import Finding
from deployval.diagnosis.graphs import Graph, graph_of
from deployval.diagnosis.judges import Gain, ReferenceJudge
from deployval.diagnosis.node_errors import added_errors
from deployval.diagnosis.probe import Probe, Stage
from deployval.diagnosis.search import confirmed_by
from deployval.parity.figures import short_key

_IMAGES = 4
_UNLIKE = 0.93  # agreement below this is a loss even where the labels are too few to show one
_CURED = 0.8
_MOST_NODES = 12
_ERROR_TO_COVER = 0.8


def examine(case: Case) -> Iterator[Finding]:
    uncured = case.causes - {cause for cause, _ in case.changes}
    if case.agreement is None or uncured or not (loss := _loss(case, case.agreement)):
        return
    (evidence, figures), recipe = loss, case.recipe
    if case.changes:
        evidence = f"Even with the corrected recipe, t{evidence[1:]}"
        as_is = case.agreement.score(case.subject.recipe, case.sample.usual).value
        # Another feed can make up for some of a damaged layer's harm, and be no cure.
        if figures["agreement"] < max(_CURED, (1 + as_is) / 2):
            case.likeliest, recipe = "layer_drift", case.subject.recipe
    reference = case.agreement.reference
    source, errors = graph_of(reference.trials.model), {}
    if source and case.graph:
        images = case.sample.search[:_IMAGES]
        feeds = (
            (reference.trials.feed(reference.recipe, i), case.subject.trials.feed(recipe, i))
            for i in images
        )
        with suppress(DeployvalError):  # names that are equal by chance fit no shapes
            errors = added_errors(source, case.graph, feeds)
    worst = _worst(errors)
    if not worst or source is None:
        fix = (
            "To rank the nodes, pass as reference the ONNX file that this model was made from. If "
            "this is that file, export it again in FP32 and in eval mode, and check the weights."
        )
        yield Finding(cause="layer_drift", evidence=evidence, fix=fix, figures=figures)
        return
    listed = ", ".join(f"{source.producers[t].name} {errors[t] ** 0.5:.1%}" for t in worst[:5])
    nodes, precision = _nodes(source, worst), case.subject.trials.model.engine.info.precision
    target = {"int8": "int8", "fp16": "fp16", "fp16-as-fp32": "fp16"}.get(precision)
    fix = (
        f"Keep those nodes in float: {case.convert_command(target, nodes)}"
        if target
        else f"Compare the weights and attributes of {nodes[0]!r} in both files, or export again."
    )
    yield Finding(
        cause="layer_drift",
        evidence=f"{evidence} On equal inputs, these nodes add the most error: {listed}.",
        fix=fix,
        figures=figures,
        nodes=nodes,
    )


def _loss(case: Case, agreement: ReferenceJudge) -> tuple[str, dict[str, float]] | None:
    judge, reference, images = case.judge, agreement.reference, case.sample.usual

    def lost(indices: Sequence[int]) -> Gain:
        theirs = judge.score_of(judge.evidence(reference, reference.recipe, indices))
        return Gain(judge.score(case.recipe, indices), theirs, judge.info)

    shared, gap = agreement.score(case.recipe, images), lost(images)
    if gap.after.value == 0 and judge.info.better == "higher":
        case.notes.append("The reference itself finds nothing on these images.")
        return None
    surely_unlike = shared.value + 2 * shared.noise < _UNLIKE and gap.steady > 0
    if not surely_unlike and not (case.labeled and confirmed_by(lost, [images])):
        return None
    evidence = (
        f"The two models agree on {shared.value:.0%} of their predictions on {len(images)} images."
    )
    if case.labeled:
        ours, theirs = gap.before.value, gap.after.value
        evidence += f" {short_key(judge.key)} is {ours:.3f}, and the reference's {theirs:.3f}."
        return evidence, {"agreement": shared.value, "value": ours, "reference": theirs}
    return evidence, {"agreement": shared.value}


def _worst(errors: dict[str, float]) -> list[str]:
    ranked = sorted((name for name in errors if errors[name] > 1e-9), key=lambda n: -errors[n])
    covered = np.cumsum([errors[name] for name in ranked])
    needed = np.searchsorted(covered, _ERROR_TO_COVER * covered[-1]) + 1 if ranked else 0
    return ranked[: min(needed, _MOST_NODES)]


def _nodes(source: Graph, tensors: Sequence[str]) -> tuple[str, ...]:
    """A tensor is rounded for as long as its maker or one of its readers is in low precision."""
    around = ((source.producers[name], *source.readers.get(name, ())) for name in tensors)
    return tuple(dict.fromkeys(node.name for nodes in around for node in nodes))


PROBE = Probe("the layers against the reference's", Stage.DRIFT, examine)
