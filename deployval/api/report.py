"""report: one HTML file, and plots, from stored results."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from deployval.api.compare import labeled_runs
from deployval.benchmark.result import is_bench
from deployval.core.errors import OptionError, RunError
from deployval.core.option_parsing import parse_options
from deployval.core.options import Options
from deployval.diagnosis.findings import is_diagnosis, read_diagnosis
from deployval.model import draw_plots_or_warn
from deployval.parity.checks import Criteria
from deployval.parity.commands import command_line
from deployval.parity.comparing import judge_candidate
from deployval.parity.difference import Pair, require_unedited
from deployval.parity.results import Comparison, GateResult, link_to
from deployval.report.console import say
from deployval.report.html.benchmarks import benchmark_part
from deployval.report.html.blocks import Part
from deployval.report.html.diagnoses import diagnosis_part
from deployval.report.html.judgment import comparison_part, gate_part
from deployval.report.html.page import write_page
from deployval.report.html.validation import validation_part
from deployval.runs.folders import choose_folder
from deployval.runs.run import Run, is_run

REPORT_OPTIONS = (
    *("save_dir", "save_plots", "plot_samples", "visualize", "show_labels", "show_conf", "verbose"),
)


def write_report(
    *folders: str | PathLike[str],
    save_dir: str | PathLike[str] | None = None,
    plots: bool = False,
    **options: Any,
) -> Path:
    """Write report.html on validations, comparisons, gates, benchmarks and diagnoses.

    Of several validations, the first is the reference of the others. The file goes into
    `save_dir`, or else into the only folder given. `plots` also draws each run's PNG plots.
    """
    given = {"save_dir": save_dir, "plots": plots or None, **options}
    parsed, paths = parse_options(given, REPORT_OPTIONS), _checked(folders)
    judged = [kind.open(p) for p in paths for kind in (GateResult, Comparison) if kind.is_at(p)]
    runs = [Run.open(path) for path in paths if is_run(path)]
    benchmarks = [_folder_of(path) for path in paths if is_bench(path)]
    parts = [
        *(
            gate_part(one) if isinstance(one, GateResult) else comparison_part(one)
            for one in judged
        ),
        *_run_parts(runs),
        *([benchmark_part(benchmarks)] if benchmarks else []),
        *(diagnosis_part(read_diagnosis(path)) for path in paths if is_diagnosis(path)),
    ]
    written = write_page(parts, _destination(paths, parsed))
    if parsed.save_plots or parsed.visualize:
        for run in [*runs, *(run for path in paths for run in _runs_inside(path))]:
            draw_plots_or_warn(run, parsed)
            if parsed.verbose:
                say(f"Plots: {run.folder / ('plots' if parsed.save_plots else 'visualize')}")
    if parsed.verbose:
        say(f"Report: {written}")
    return written


def _checked(folders: Sequence[Any]) -> list[Path]:
    if len(folders) == 1 and isinstance(folders[0], (list, tuple)):
        folders = folders[0]
    if not folders or not all(isinstance(folder, (str, PathLike)) for folder in folders):
        raise OptionError("report needs the folders that val, compare, gate or bench stored.")
    paths = {path.resolve(): path for path in (Path(folder).expanduser() for folder in folders)}
    for path in paths.values():
        kinds = (is_run, Comparison.is_at, GateResult.is_at, is_bench, is_diagnosis)
        if not path.exists():
            raise RunError(f"{path} does not exist.")
        if not any(holds(path) for holds in kinds):
            raise RunError(
                f"{path} holds no run.json, comparison.json, gate.json, bench.json or "
                "diagnosis.json. Give a folder that val, compare, gate, bench or diagnose wrote."
            )
    return list(paths.values())


def _run_parts(runs: Sequence[Run]) -> list[Part]:
    """A run is judged against the first one that measured the same; otherwise it stands alone."""
    groups: list[list[Run]] = []
    reasons: dict[Path, str] = {}
    for run in runs:
        for group in groups:
            try:
                Pair(group[0], run)
            except RunError as error:
                reasons.setdefault(run.folder, str(error))
            else:
                group.append(run)
                break
        else:
            groups.append([run])
    return [
        comparison_part(_comparison(group))
        if len(group) > 1
        else validation_part(group[0], reasons.get(group[0].folder))
        for group in groups
    ]


def _comparison(runs: Sequence[Run]) -> Comparison:
    for run in runs:
        require_unedited(run)
    first, home = runs[0], runs[0].folder
    links = [link_to(run, home, label) for run, label in labeled_runs(runs)]
    pairs = zip(runs[1:], links[1:], strict=True)
    return Comparison(
        folder=str(home),
        command=command_line("compare", runs, {}),
        task=first.record.scoring.task,
        images=len(first.evidence),
        reference=links[0],
        candidates=tuple(judge_candidate(Pair(first, run), to, Criteria(), 0) for run, to in pairs),
    )


def _runs_inside(path: Path) -> list[Run]:
    return [Run.open(inner) for inner in sorted(_folder_of(path).glob("*/run.json"))]


def _folder_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def _destination(paths: Sequence[Path], options: Options) -> Path:
    if options.save_dir is None and len(paths) == 1:
        return _folder_of(paths[0])
    return choose_folder(options, "report", "report")
