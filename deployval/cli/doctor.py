from __future__ import annotations

from deployval.cli.parsing import Outcome
from deployval.report.console import say, table
from deployval_engines.doctor import examine


def doctor() -> Outcome:
    """List the runtimes and devices that work here, and the repair for clashing packages."""
    checkup = examine()
    say(f"Python {checkup.python} on {checkup.system}")
    say(", ".join(f"{name} {version}" for name, version in checkup.packages.items()))
    rows = (
        (trial.case, trial.status, trial.version or "", trial.reason or trial.device_name or "")
        for trial in checkup.runtimes
    )
    say(table(("Runtime", "Status", "Version", "Details"), rows, text_columns=4))
    for clash in checkup.clashes:
        say(f"{clash.problem} To repair it, run:", f"  {clash.repair}")
    if not checkup.clashes:
        say("No clashing packages.")
    return Outcome(checkup)
