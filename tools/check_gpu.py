"""Run the conformance suite and a parity check on every real runtime that this machine has.

    python tools/check_gpu.py [--model MODEL.onnx] [--only TEXT]

Prints a Markdown table. Exits 1 if a runtime that is installed fails, and 2 if none was tried.
"""

from __future__ import annotations

import argparse
import platform
import sys
import tempfile
from pathlib import Path

from deployval_engines.conformance import CHECKS, write_onnx
from deployval_engines.conformance.cases import BASIC_CASES, CASES
from deployval_engines.conformance.trial import Trial, try_case

COLUMNS = ("Case", "Result", "Checks", "Parity error", "Precision", "Version", "GPU", "Reason")


def row(trial: Trial) -> str:
    cells = (
        trial.case,
        trial.status,
        "" if trial.status == "skipped" else f"{trial.checks_passed}/{len(CHECKS)}",
        "" if trial.parity_error is None else f"{trial.parity_error:.1e}",
        trial.precision,
        trial.version,
        trial.device_name,
        trial.reason.replace("|", "\\|"),
    )
    return f"| {' | '.join(cell or '' for cell in cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--model", type=Path, help="an ONNX file, without NMS, for the parity check"
    )
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    arguments = parser.parse_args()

    print(f"{platform.platform()}, Python {platform.python_version()}\n")
    print(f"| {' | '.join(COLUMNS)} |\n|{'---|' * len(COLUMNS)}")
    statuses = set()
    with tempfile.TemporaryDirectory() as folder:
        model = arguments.model or write_onnx(Path(folder, "parity.onnx"))
        for case in sorted((case for case in CASES if arguments.only in str(case)), key=str):
            takes_onnx = case in BASIC_CASES and case.engine != "pytorch"
            trial = try_case(case, parity_model=model if takes_onnx else None)
            statuses.add(trial.status)
            print(row(trial), flush=True)
    return 1 if "fails" in statuses else 0 if "works" in statuses else 2


if __name__ == "__main__":
    sys.exit(main())
