"""A model that finds next to nothing is not sound, even if no probe can say why."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from deployval.diagnosis.case import Case
from deployval.diagnosis.findings import Finding
from deployval.diagnosis.probe import Probe, Stage
from deployval.parity.figures import short_key


def examine(case: Case) -> Iterator[Finding]:
    if not case.judge.is_near_zero(case.recipe, case.sample.usual):
        return
    value = case.judge.score(case.recipe, case.sample.usual).value
    first, second = case.subject.trials.outputs(case.recipe, case.sample.usual[:2])
    deaf = all(np.array_equal(first[name], second[name]) for name in first)
    yield Finding(
        cause="unexplained",
        evidence=(
            f"{short_key(case.judge.key)} is {value:.3f}, and no change of the recipe cures it."
            + (" Two different images give the very same outputs." if deaf else "")
        ),
        fix=(
            "Check that the export has the trained weights, and that the dataset is the model's "
            "kind (`deployval inspect` shows both). With --reference, the layers can be compared."
        ),
        figures={"value": value},
    )


PROBE = Probe("the overall result", Stage.LAST_RESORT, examine)
