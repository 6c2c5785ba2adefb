"""Which runtimes and devices really work on this machine, and what to repair."""

from __future__ import annotations

import platform
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from deployval_engines.clashes import Clash, find_clashes, installed_packages
from deployval_engines.conformance.cases import BASIC_CASES
from deployval_engines.conformance.trial import Trial, try_case

_RELEVANT = ("cuda-bindings", "numpy", "onnx", "opencv", "openvino", "tensorrt", "torch")


@dataclass(frozen=True)
class Checkup:
    python: str
    system: str
    packages: dict[str, str]
    runtimes: list[Trial]
    clashes: list[Clash]


def examine() -> Checkup:
    """A runtime works if it ran a small network and got the right answer."""
    installed = installed_packages()
    with ThreadPoolExecutor(2) as pool:  # more would not fit a small board's memory
        runtimes = list(pool.map(lambda case: try_case(case, quick=True), BASIC_CASES))
    return Checkup(
        python=platform.python_version(),
        system=platform.platform(),
        packages={n: installed[n].version for n in sorted(installed) if n.startswith(_RELEVANT)},
        runtimes=runtimes,
        clashes=find_clashes(installed),
    )
