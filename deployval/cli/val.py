from __future__ import annotations

from typing import Any

import deployval
from deployval.cli.parsing import ALL_OPTIONS, Outcome, with_options


@with_options(ALL_OPTIONS)
def val(model: str, **options: Any) -> Outcome:
    """Validate a model on a dataset, and store the run.

    Args:
        model: An ONNX file, a checkpoint, an engine, a folder, or hf:org/name.
    """
    return Outcome(deployval.Model(model).val(**options))
