from __future__ import annotations

from typing import Any

from deployval.api.report import REPORT_OPTIONS, write_report
from deployval.cli.parsing import Outcome, with_options


@with_options(REPORT_OPTIONS)
def report(*folders: str, **options: Any) -> Outcome:
    """Write report.html, one file that opens offline. With --plots, also draw the PNG plots.

    Args:
        folders: What val, compare, gate, bench or diagnose stored. Of several validations,
            the first is the reference.
    """
    return Outcome({"report": str(write_report(*folders, **options))})
