"""Try a case in a process of its own, since a runtime without its libraries may crash."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from deployval_engines.conformance.cases import CASES, Case
from deployval_engines.conformance.checks import CHECKS, TOLERANCES, relative_error
from deployval_engines.errors import DeployvalError
from deployval_engines.failures import one_line
from deployval_engines.protocol import Engine
from deployval_engines.registry import open_engine

_TIME_LIMIT_S = 1800  # TensorRT builds slowly on a Jetson


@dataclass(frozen=True)
class Trial:
    case: str
    status: Literal["works", "fails", "skipped"]
    reason: str = ""
    version: str | None = None
    device_name: str | None = None
    precision: str | None = None
    checks_passed: int = 0
    parity_error: float | None = None  # against ONNX Runtime's CPU provider; see relative_error


def try_case(case: Case, *, quick: bool = False, parity_model: Path | None = None) -> Trial:
    """`quick` checks one answer instead of running the whole suite."""
    if reason := case.why_unavailable():
        return Trial(str(case), "skipped", reason)
    with tempfile.TemporaryDirectory() as folder:
        arguments = [str(case), folder, str(1 if quick else len(CHECKS)), str(parity_model or "")]
        try:
            child = subprocess.run(
                [sys.executable, "-m", "deployval_engines.conformance.trial", *arguments],
                env={**os.environ, "DEPLOYVAL_CACHE_DIR": folder},
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_TIME_LIMIT_S,
            )
        except subprocess.TimeoutExpired:
            return Trial(str(case), "fails", f"no answer in {_TIME_LIMIT_S} seconds")
        if child.returncode:
            last_words = one_line(child.stderr.strip().rpartition("\n")[2])
            return Trial(str(case), "fails", f"crashed with status {child.returncode} {last_words}")
        return Trial(**json.loads(Path(folder, "trial.json").read_text(encoding="utf-8")))


def run_checks(case: Case, folder: Path, checks: Sequence[Callable[[Engine], None]]) -> Trial:
    """In this process. Stops at the first check that fails."""
    trial, model = Trial(str(case), "works"), case.make_model(folder)
    for passed, check in enumerate(checks):
        try:
            with closing(case.open(model)) as engine:
                info = engine.info
                trial = replace(
                    trial,
                    version=info.version,
                    device_name=info.device_name,
                    precision=info.precision,
                    checks_passed=passed + 1,
                )
                if (info.device, info.precision) != (case.settings.device, case.precision):
                    raise AssertionError(f"it reports {info.precision} on {info.device}")
                check(engine)
        except (AssertionError, DeployvalError) as error:
            where = f"{check.__name__}: " if isinstance(error, AssertionError) else ""
            return replace(trial, status="fails", reason=f"{where}{error}", checks_passed=passed)
    return trial


def _with_parity(trial: Trial, case: Case, model: Path) -> Trial:
    """Feed the same random pixels to this engine and to ONNX Runtime's CPU provider."""
    with closing(open_engine(model, "onnxruntime")) as reference:
        spec = reference.info.inputs[0]
        sides = enumerate(spec.shape or (1, 3, None, None))
        shape = [side or (320 if axis else 1) for axis, side in sides]
        feed = {spec.name: np.random.default_rng(0).random(shape).astype(spec.dtype)}
        right, precision = reference.infer(feed), reference.info.precision
    settings = replace(case.settings, batch=shape[0], image_size=(shape[-2], shape[-1]))
    with closing(open_engine(model, case.engine, settings)) as engine:
        found = engine.infer(feed)
    error = float(np.max([relative_error(found[name], right[name]) for name in right]))
    # A deep network gathers more rounding than the suite's two layers.
    limit = 10 * TOLERANCES.get(precision, TOLERANCES["bf16"])
    if error <= limit:
        return replace(trial, parity_error=error)
    reason = f"{model.name} is off by {error:.1e}, more than {limit:.0e}"
    return replace(trial, status="fails", reason=reason, parity_error=error)


def _child(name: str, folder: str, check_count: str, parity_model: str) -> None:
    case = next(case for case in CASES if str(case) == name)
    trial = run_checks(case, Path(folder), CHECKS[: int(check_count)])
    if parity_model and trial.status == "works":
        try:
            trial = _with_parity(trial, case, Path(parity_model))
        except DeployvalError as error:
            trial = replace(trial, status="fails", reason=str(error))
    Path(folder, "trial.json").write_text(json.dumps(asdict(trial)), encoding="utf-8")


if __name__ == "__main__":
    _child(*sys.argv[1:])
