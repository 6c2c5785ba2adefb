"""The table that closes a validation."""

from __future__ import annotations

from deployval.core.errors import abridged
from deployval.parity.commands import diagnose_command
from deployval.report.console import say, table
from deployval.runs.record import RunRecord
from deployval.runs.run import Run
from deployval.runs.timing import Setup, Timing

_CLASSES_SHOWN = 100
_NEAR_ZERO = 0.05


def describe_setup(setup: Setup) -> str:
    """What every timing is shown with."""
    return (
        f"{setup.hardware}; {setup.engine} {setup.engine_version} on {setup.device}, "
        f"{setup.precision}, batch {setup.batch}"
    )


def shown_keys(run: Run) -> list[str]:
    """The accuracy keys, without copies and misnamed aliases."""
    keys = (key for key in run.record.metrics if not key.startswith("speed/"))
    return [key for key in keys if run.task.key_info(key).alias_of is None]


def print_run(run: Run, *, saved: bool = True) -> None:
    record = run.record
    part = " (shard {}/{})".format(*record.shard) if record.shard else ""
    count = int(record.metrics.get("speed/images_seen", record.dataset.images))
    say(f"{record.model.name} on {count} images of {record.dataset.source}{part}", style="bold")
    if record.model.recipe:
        say(f"Recipe: {record.model.recipe['name']}, because {record.model.recipe_reason}.")
    _print_classes(record)
    if keys := shown_keys(run):
        say(table(("Metric", "Value"), ((key, record.metrics[key]) for key in keys)))
    if record.eval_backend:
        say(f"Scorer: {record.eval_backend}")
    for timing in record.timings:
        _print_timing(timing)
    print_notes(record)
    if _is_near_zero(run) and (command := diagnose_command(run, None)):
        say(f"This score is near zero. For the cause: {command}", style="yellow")
    if saved:
        say(f"Saved in {run.folder}")


def _is_near_zero(run: Run) -> bool:
    key = run.task.main_key
    info = run.task.key_info(key)
    is_share = (info.better, info.scale) == ("higher", "share")
    return is_share and 0 <= run.record.metrics.get(key, 1) < _NEAR_ZERO


def print_notes(record: RunRecord) -> None:
    say(*(f"Note: {note}" for note in record.notes), style="yellow")
    if record.skipped:
        problems = abridged((entry.problem for entry in record.skipped), 3)
        say(f"Left out, as listed in run.json: {problems}", style="yellow")


def _print_classes(record: RunRecord) -> None:
    scores = list(record.per_class)
    if len(scores) < 2:
        return
    if len(scores) > _CLASSES_SHOWN:
        say(f"The 20 weakest of {len(scores)} classes (run.json has all):")
        scores = sorted(scores, key=lambda score: next(iter(score.values.values())))[:20]
    rows = ((score.name, score.instances, *score.values.values()) for score in scores)
    say(table(("Class", "Labels", *scores[0].values), rows))


def _print_timing(timing: Timing) -> None:
    setup = timing.setup
    stages = ", ".join(
        f"{key.removeprefix('speed/').removesuffix('_ms')} {value:.2f}"
        for key, value in timing.per_image_ms().items()
    )
    say(
        f"Ran on: {describe_setup(setup)}",
        f"Milliseconds an image: {stages} ({timing.images} images in {timing.wall_s:.1f} s)",
        f"One call takes {timing.call_ms:.2f} ms; streams side by side: {setup.streams}",
    )
