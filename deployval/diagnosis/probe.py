"""The one shape of a probe. Each module in probes/ defines one, as PROBE."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum

from deployval.core.plugins import modules_of
from deployval.diagnosis.case import Case, Change
from deployval.diagnosis.findings import Finding


class Stage(IntEnum):
    """Probes run in this order, and their findings are listed in it."""

    NUMBERS = 1  # are the outputs numbers at all?
    STEPS = 2  # are they fine enough to carry a result?
    RANGES = 3  # do they lie where the recipe expects them?
    SAME_TENSOR = 4  # is it the graph, or the pipeline?
    BEFORE_SEARCH = 5
    SEARCH = 6  # all suggested changes compete
    MENDED = 7  # what is still wrong under the best recipe?
    DRIFT = 8  # is a loss left that all the above does not explain?
    LAST_RESORT = 9  # only if nothing else was found
    RISKS = 10  # what would go wrong elsewhere? Runs even if the outputs are past judging


@dataclass(frozen=True)
class Probe:
    title: str  # shown while it runs
    stage: Stage = Stage.SEARCH
    examine: Callable[[Case], Iterable[Finding]] = lambda case: ()
    suggest: Callable[[Case], Iterable[Change]] = lambda case: ()


def all_probes() -> list[Probe]:
    probes = (module.PROBE for module in modules_of("deployval.diagnosis.probes"))
    return sorted(probes, key=lambda probe: probe.stage)
