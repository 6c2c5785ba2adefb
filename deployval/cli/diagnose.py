from __future__ import annotations

from typing import Any

import deployval
from deployval.api.diagnose import DIAGNOSE_OPTIONS
from deployval.cli.parsing import Outcome, with_options


@with_options(DIAGNOSE_OPTIONS)
def diagnose(
    model: str, *, reference: str | None = None, include: tuple[str, ...] = (), **options: Any
) -> Outcome:
    """Say why an export lost accuracy, and how to fix it. Exits 1 if there are findings.

    Args:
        model: The export to examine.
        reference: The model that it was made from. The images then need no labels.
        include: An image that the sample must hold, by name. Repeat it for several.
    """
    diagnosis = deployval.diagnose(model, reference=reference, include=include, **options)
    return Outcome(diagnosis.document, failed=bool(diagnosis.findings))
