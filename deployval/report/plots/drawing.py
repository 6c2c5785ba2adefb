"""Which plots a run gets. That goes by what its evidence holds."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from deployval.core.options import Options
from deployval.parity.figures import short_key
from deployval.report.analytics.curves import RECALLS
from deployval.report.analytics.marks import image_of
from deployval.report.analytics.stored import ANALYTICS_FILE, write_analytics
from deployval.report.analytics.views import ObjectView, View, all_views
from deployval.report.plots.charts import (
    CurveSet,
    bar_chart,
    class_chart,
    confusion_chart,
    curve_chart,
)
from deployval.report.plots.fonts import drawable, font_manager
from deployval.report.plots.pictures import picture_name, save_picture, worst_name
from deployval.runs.run import Run
from deployval.tasks.task import UNDEFINED, Scores, Task

WORST_IMAGES = 16
_CLASS_CHARTS = {"AP": "ap", "AR": "recall", "recall": "recall", "IoU": "iou", "PQ": "pq"}


def draw_plots(run: Run, options: Options, folder: Path | None = None) -> None:
    """Into the run's folder, or else all into `folder`. Each failure is a warning."""
    home, plots = folder or run.folder, folder or run.folder / "plots"
    if not run.record.dataset.labeled:
        warnings.warn(f"{run.folder} has no labels, so there is nothing to plot.", stacklevel=2)
        return
    views = all_views(run)
    if options.save_plots:
        if views:
            with _guarded(ANALYTICS_FILE):
                write_analytics(views, home)
        with _guarded("The charts"):
            font_manager()  # without matplotlib, one warning is enough
            _draw_charts(run, views, plots)
    if views:
        _draw_pictures(run, views[-1], options, home, plots)
    elif options.visualize:
        warnings.warn(
            f"visualize does not apply to the task {run.record.scoring.task}. "
            "Validate with plot_samples=-1 to have every image drawn in plots/worst.",
            stacklevel=2,
        )


@contextmanager
def _guarded(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # one picture never costs the others
        warnings.warn(f"{what} could not be written: {error}", stacklevel=3)


def _draw_charts(run: Run, views: list[View], folder: Path) -> None:
    if not views:
        scores = Scores(run.record.metrics, run.record.per_class)
        _draw_scores(run.task, scores, run.record.model.name, "", folder)
    for view in views:
        _draw_scores(view.task, view.scores, run.record.model.name, view.name, folder)
        suffix, names = "" if view is views[0] else f"_{view.name}", view.task.scoring.names
        with _guarded(name := f"confusion_matrix{suffix}.png"):
            chart = confusion_chart(view.confusions(), names, view.cut_rule, view.no_class)
            chart.save(folder / name)
        if isinstance(view, ObjectView) and view.ranking.truths.any():
            for stem, curves in _curve_sets(view).items():
                with _guarded(name := f"{stem}_curve{suffix}.png"):
                    curve_chart(curves, names).save(folder / name)


def _draw_scores(task: Task, scores: Scores, model: str, kind: str, folder: Path) -> None:
    prefix = {"": "", "keypoints": "pose_"}.get(kind, f"{kind}_")
    if bars := _shares(task, scores.metrics):
        with _guarded(name := f"{prefix}metrics.png"):
            title = f"{prefix}metrics".replace("_", " ").capitalize().replace("Obb", "OBB")
            bar_chart(title, drawable([model], 70)[0], bars).save(folder / name)
    for column in scores.per_class[0].values if scores.per_class else ():
        if column in _CLASS_CHARTS:
            values = {score.index: score.values[column] for score in scores.per_class}
            values = {index: value for index, value in values.items() if value != UNDEFINED}
            stem = "_".join(filter(None, ("per_class", _CLASS_CHARTS[column], kind)))
            title = "Average recall" if column == "AR" else column[0].upper() + column[1:]
            with _guarded(name := f"{stem}.png"):
                chart = class_chart(f"{title} by class", values, task.scoring.names)
                chart.save(folder / name)


def _shares(task: Task, metrics: Mapping[str, float]) -> list[tuple[str, float]]:
    """The keys that fit on one axis from 0 to 1."""
    infos = {key: task.key_info(key) for key in metrics if key.startswith("metrics/")}
    return [
        (short_key(key), metrics[key])
        for key, info in infos.items()
        if (info.scale, info.better, info.alias_of) == ("share", "higher", None)
        and metrics[key] != UNDEFINED
        and not key.startswith("metrics/loss")
        and not key.endswith("(B)")
    ]


def _curve_sets(view: ObjectView) -> dict[str, CurveSet]:
    table, cut = view.ranking.precision_by_recall(), view.best_cut
    curves, pooled = view.ranking.curves(500), view.ranking.pooled().curves(500)
    pr = CurveSet(
        title="Precision against recall",
        note=f"At {view.rule}",
        x_name="Recall",
        y_name="Precision",
        x=RECALLS,
        by_class=table,
        classes=curves.classes,
        overall=table.mean(axis=0),
        overall_name=f"mean of classes, AP {table.mean():.3f}",
    )

    def against_confidence(field: str) -> CurveSet:
        value = getattr(cut, field)
        best = f". Circled: {value:.3f} at the confidence of the best F1, {cut.confidence:.3f}"
        return CurveSet(
            title=f"{field.capitalize()} against confidence",
            note=pr.note + (best if cut.f1 else ""),
            x_name="Confidence",
            y_name=field.capitalize(),
            x=curves.confidence,
            by_class=getattr(curves, field),
            classes=curves.classes,
            overall=getattr(pooled, field)[0],
            overall_name="all classes pooled",
            point=(cut.confidence, value) if cut.f1 else None,
        )

    fields = {"f1": "f1", "p": "precision", "r": "recall"}
    return {"pr": pr, **{stem: against_confidence(field) for stem, field in fields.items()}}


def _draw_pictures(run: Run, view: View, options: Options, home: Path, plots: Path) -> None:
    images, errors = view.evidence.images, view.image_errors
    wanted: list[tuple[int, Path, bool]] = []
    if options.save_plots:
        for stale in plots.glob("worst/[0-9][0-9]_err[0-9]*_*.jpg"):
            stale.unlink()
        for rank, place in enumerate(view.worst_places()[:WORST_IMAGES]):
            name = worst_name(rank, errors[place], images[place].name)
            wanted.append((place, plots / "worst" / name, True))
        count = len(images) if options.plot_samples < 0 else min(options.plot_samples, len(images))
        for number in range(count):
            place = number * len(images) // count
            wanted.append((place, plots / "samples" / f"val_sample_{number:02d}.jpg", False))
    for place, ref in enumerate(images) if options.visualize else ():
        folder = home / "visualize" / ("errors" if errors[place] else "correct")
        wanted.append(
            (place, folder / picture_name(f"{ref.index:06d}", ref.name), errors[place] > 0)
        )
    absent, names = set(), drawable(run.record.scoring.names)
    for place, path, stress in wanted:
        with _guarded(path.name):
            if (image := image_of(run, place)) is None:
                absent.add(images[place].name)
                continue
            style = {"labels": options.show_labels, "scores": options.show_conf}
            save_picture(image, view.marks(place, names, stress_errors=stress, **style), path)
    # A training loop's images need not be files.
    if absent and home == run.folder:
        warnings.warn(
            f"{len(absent)} images were not drawn, such as {min(absent)}: they are not in "
            f"{run.record.dataset.image_root} as they were scored.",
            stacklevel=3,
        )
