from __future__ import annotations

from typing import Any

from deployval.cli.parsing import Outcome, with_options
from deployval.core.option_parsing import parse_options
from deployval.demo.story import run_demo


@with_options(("save_dir", "exist_ok"))
def demo(**options: Any) -> Outcome:
    """Draw a small dataset, validate a small detector on it, and judge two of its exports."""
    return Outcome(run_demo(parse_options(options)))
