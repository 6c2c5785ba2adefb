"""deployval doctor"""

from __future__ import annotations

from dataclasses import asdict
from json import dumps
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from deployval_engines.doctor import Checkup


def doctor(*, json: bool = False) -> int:
    """List the runtimes and devices that work here, and the repair for clashing packages.

    Parameters
    ----------
    json
        Print one JSON document.
    """
    from deployval_engines.doctor import examine

    checkup = examine()
    if json:
        print(dumps(asdict(checkup), indent=2))
    else:
        _show(checkup)
    return 0


def _show(checkup: Checkup) -> None:
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, highlight=False, emoji=False)
    console.print(f"Python {checkup.python} on {checkup.system}")
    console.print(", ".join(f"{name} {version}" for name, version in checkup.packages.items()))
    table = Table("Runtime", "Status", "Version", "Details")
    for trial in checkup.runtimes:
        table.add_row(trial.case, trial.status, trial.version, trial.reason or trial.device_name)
    console.print(table)
    for clash in checkup.clashes:
        console.print(f"\n{clash.problem} To repair it, run:")
        console.print(f"  {clash.repair}", soft_wrap=True)  # one line, to be copied
    if not checkup.clashes:
        console.print("No clashing packages.")
