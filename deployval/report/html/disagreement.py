"""The images on which a candidate and its reference differ most, side by side."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from deployval.parity.results import AgreementSummary
from deployval.report.analytics.marks import Mark, object_marks, object_texts, top_class_mark
from deployval.report.html.blocks import Cell, Section, Table, number
from deployval.report.html.galleries import PICTURES, Gallery, picture
from deployval.runs.run import Run
from deployval.tasks import instance_agreement as pairing
from deployval.tasks.instance_columns import found_in
from deployval.tasks.instances import InstanceTask

_COLORS = ("#1f62c4", "#d95f02")


def disagreement_section(
    name: str, agreement: AgreementSummary, runs: Mapping[str, Run]
) -> Section | None:
    """`runs` holds the reference and then the candidate, unless they are gone."""
    if not agreement.images:
        return None
    overall = f"{agreement.share:.1%} {agreement.meaning}."
    pictures, title = [], f"Where {name} differs most"
    for image in agreement.images[:PICTURES] if len(runs) == 2 else ():
        if marks := _marks(list(runs.values()), image.place):
            note = f"{image.agreed:g} of {image.total:g} agree"
            panels = dict(zip(runs, marks, strict=True))
            pictures.append(picture(runs.values(), image.place, note, panels))
    if shown := list(filter(None, pictures)):
        lead = f"{overall} What only one of the two predicts is named."
        return Section(title, lead, [Gallery(shown, wide=True)])
    rows = [
        [Cell(image.name), number(image.agreed / (image.total or 1), bar=True)]
        for image in agreement.images
    ]
    return Section(title, overall, [Table(("Image", "Share that agrees"), rows)])


def _marks(runs: list[Run], place: int) -> list[list[Mark]]:
    reference, task = runs[0], runs[0].task
    sides = [
        (run.evidence.row(place), run.record.scoring.names, color)
        for run, color in zip(runs, _COLORS, strict=True)
    ]
    if "top_classes" in reference.evidence:
        return [[top_class_mark(*side)] for side in sides]
    if not isinstance(task, InstanceTask):
        return []
    size, least = reference.evidence.images[place].size, pairing.CONFIDENT * pairing.PARTNER_SHARE
    ours, theirs = (found_in(row).take(row["scores"] >= least) for row, *_ in sides)
    overlaps = task.overlaps(ours, theirs, size) * pairing.may_pair(ours, theirs)
    pairs = pairing.greedy_pairs(overlaps, pairing.SAME_OBJECT)
    marks = []
    for found, rows, (_, names, color) in zip((ours, theirs), pairs, sides, strict=True):
        paired = np.isin(np.arange(len(found)), rows)
        shown = paired | (found.scores >= pairing.CONFIDENT)
        found = found.take(shown)
        marks.append(object_marks(found, object_texts(found, names), color, paired[shown], size))
    return marks
