"""The command line: one file a command, and no logic."""

from __future__ import annotations

import gc
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from deployval.cli.output import tolerant_output
from deployval.core.errors import DeployvalError, nearest_hint
from deployval.core.version import __version__

# Each is a function of the same name in the module of that name, imported only when called.
COMMANDS = {
    "val": "Validate a model on a dataset.",
    "compare": "Does my export match? Judge candidates against a reference.",
    "gate": "May this build ship? Judge a model or a run by rules.",
    "diagnose": "Say why an export lost accuracy, and how to fix it.",
    "bench": "Measure latency, throughput and memory on this machine.",
    "convert": "Make an FP16, INT8 or TensorRT variant of an ONNX model.",
    "report": "Write an HTML report, and plots, from stored runs.",
    "score": "Score a COCO results file against annotations.",
    "merge": "Join the shards of a validation.",
    "inspect": "Show a model's signature and recipe, or check a dataset.",
    "doctor": "List the runtimes and devices that work, and repairs.",
    "demo": "See it all on a small model and dataset, offline.",
}
COULD_NOT_RUN = 2
INTERRUPTED = 130


def run_process() -> int:
    """`main` for a process of our own, which need not search its imports for garbage so often."""
    gc.set_threshold(50_000)
    status = main()
    gc.freeze()
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    """0: done or passed. 1: the verdict is fail, or there are findings. 2: could not run."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    with tolerant_output():
        return _status_of(arguments)


def _status_of(arguments: list[str]) -> int:
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:2], "--help"]
    if not arguments or arguments[0] in ("-h", "--help"):
        print(_overview())
        return 0
    if arguments[0] == "--version":
        print(__version__)
        return 0
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return _run(arguments[0], arguments[1:])
    except KeyboardInterrupt:
        hint = " Repeat the command with --resume to continue." * (arguments[0] == "val")
        print(f"Interrupted.{hint}", file=sys.stderr)
        return INTERRUPTED
    except Exception as error:
        # Even a bug exits 2: Python's own status, 1, would read as a verdict.
        if os.environ.get("DEPLOYVAL_DEBUG"):
            raise
        print(f"error: {_describe(error)}", file=sys.stderr)
        return COULD_NOT_RUN


def _run(command: str, arguments: list[str]) -> int:
    if command not in COMMANDS:
        raise DeployvalError(f"There is no command {command!r}.{nearest_hint(command, COMMANDS)}")
    from deployval.cli.parsing import run_command

    return run_command(command, arguments)


def _describe(error: Exception) -> str:
    if isinstance(error, (DeployvalError, OSError)):
        return str(error)
    if isinstance(error, UnicodeEncodeError):
        return (
            f"{error.object[:200]!a} is not valid text here. Set PYTHONUTF8=1; if that does not "
            "help, it is a file's name that is not UTF-8, so rename the file."
        )
    return f"unexpected {type(error).__name__}: {error} (DEPLOYVAL_DEBUG=1 shows where)"


def _show_warning(message: Any, *details: Any, **more: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def _overview() -> str:
    commands = "\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items())
    return (
        "Usage: deployval COMMAND [ARGUMENTS]\n\n"
        f"{commands}\n\n"
        "`deployval COMMAND --help` lists its options. --save-json and save_json=True are the\n"
        "same. Exit status: 0 done or passed, 1 failed or has findings, 2 could not run."
    )
