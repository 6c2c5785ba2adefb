"""gate: may this build ship?"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from deployval.api.lineup import SUMMARY_FILE, Lineup, stored_run
from deployval.core.errors import OptionError, RunError
from deployval.core.option_parsing import checked_values
from deployval.parity.checks import parse_criteria
from deployval.parity.commands import command_line
from deployval.parity.gating import judge_run, require_before_running
from deployval.parity.results import GateResult
from deployval.parity.rules import Rules, read_rules
from deployval.report.gate import gate_page
from deployval.report.junit import write_junit
from deployval.report.markdown import publish
from deployval.report.page import print_page
from deployval.report.refusals import refusals_reported
from deployval.report.text_files import File
from deployval.runs.run import Run
from deployval.runs.writer import write_record

if TYPE_CHECKING:
    from deployval.api.entrants import Entrant


def gate(
    model: Any,
    baseline: Any = None,
    rules: File | Mapping[str, Any] | None = None,
    data: Any = None,
    *,
    junit: File | None = None,
    markdown: File | None = None,
    latency: bool = False,
    keep: float | None = None,
    keep_recall: float | None = None,
    min_agreement: float | None = None,
    resamples: int | None = None,
    **options: Any,
) -> GateResult:
    """Judge a model or a stored run by rules, against a baseline run, or both.

    A fail is returned; what cannot be judged raises a DeployvalError.
    """
    limits = dict(
        keep=keep, keep_recall=keep_recall, min_agreement=min_agreement, resamples=resamples
    )
    with refusals_reported("The gate could not judge this build", markdown, junit):
        given = checked_values({"data": data, **options})
        result, run, stored = _judge(model, baseline, rules, latency, limits, given)
    page = gate_page(result, run, stored)
    if given.get("verbose", True):
        print_page(page)
    if junit is not None:
        write_junit(junit, result)
    publish(page, f"{result.folder}/{SUMMARY_FILE}", markdown)
    return result


def _judge(
    model: Any,
    baseline: Any,
    written: Any,
    latency: bool,
    limits: Mapping[str, Any],
    given: Mapping[str, Any],
) -> tuple[GateResult, Run, Run | None]:
    criteria = parse_criteria(**limits)
    rules = Rules() if written is None else read_rules(written)
    stored = None if baseline is None else _baseline(baseline)
    require_before_running(rules, stored, criteria)
    lineup = Lineup(stored, [model], given)
    entry = lineup.entries[-1]
    if latency and isinstance(entry, Run):
        raise OptionError(f"latency is measured on a model, and {entry.folder} is a stored run.")
    with lineup.own_folder("gate", GateResult.FILE, ("run",)) as folder:
        run = lineup.run(-1, folder / "run")
        if (latency or rules.need_latency) and not isinstance(entry, Run):
            run = _with_latency(run, entry)
        result = judge_run(run, stored, rules, criteria, lineup.options.seed, folder)
        asked = {"baseline": baseline, "rules": written, **given, "latency": latency, **limits}
        command = None if isinstance(written, Mapping) else command_line("gate", [model], asked)
        result = replace(result, command=command, notes=(*lineup.notes, *result.notes))
        result.write()
    return result, run, stored


def _baseline(source: Any) -> Run:
    if run := stored_run(source):
        return run
    raise RunError(
        f"The baseline {source} is not a run: there is no run.json in it. Make one with "
        "`deployval val MODEL --data DATA --save-dir baseline`, or use `deployval compare`."
    )


def _with_latency(run: Run, entrant: Entrant) -> Run:
    """Kept with the run, so that it can be the baseline of a later gate."""
    from deployval.benchmark import latency_metrics

    timed = entrant.given(recipe=entrant.recipe or entrant.options.recipe)
    metrics = {**run.record.metrics, **latency_metrics(timed.model.source, timed.options)}
    record = replace(run.record, metrics=metrics)
    write_record(run.folder, record)
    entrant.model.last_run = Run(run.folder, record)
    return entrant.model.last_run
