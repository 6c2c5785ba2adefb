"""Command lines for a reader to copy."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from deployval.core.options import DATA_OPTIONS, ENGINE_OPTIONS, MODEL_OPTIONS
from deployval.runs.run import Run


def command_line(command: str, sources: Sequence[Any], options: Mapping[str, Any]) -> str | None:
    """None if a source or an option is a live object."""
    try:
        words = [os.fspath(source) for source in sources]
        for name, value in options.items():
            words += _flag(name, value)
    except TypeError:
        return None
    return shlex.join(["deployval", command, *words])


def diagnose_command(run: Run, reference: Run | None) -> str | None:
    record = run.record
    if not record.dataset.labeled and reference is None:
        return None
    options = {"data": record.options.get("data") or record.dataset.source}
    if not Path(options["data"]).exists():
        options["data"] = record.dataset.source
    if reference is not None:
        source = reference.record.model.source or ""
        at_hand = source.startswith("hf:") or (source and Path(source).exists())
        options["reference"] = source if at_hand else None
    repeated = {*DATA_OPTIONS, *MODEL_OPTIONS, *ENGINE_OPTIONS} - {"data", "recognizer"}
    options |= {name: value for name, value in record.options.items() if name in repeated}
    return command_line("diagnose", [record.model.source], options) if record.model.recipe else None


def _flag(name: str, value: Any) -> list[str]:
    flag = "--" + name.replace("_", "-")
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None or value is False:
        return []
    if value is True:
        return [flag]
    if isinstance(value, Mapping) and name != "recipe":  # a recipe has to be a name or a file
        return [flag, json.dumps(dict(value), default=str)]
    if isinstance(value, (list, tuple, range, set)):
        return [flag, ",".join(map(str, value))]
    return [flag, str(value) if isinstance(value, (int, float)) else os.fspath(value)]
