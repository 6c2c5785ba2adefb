"""evaluate and val_fn: validation from a training loop."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from msgspec.structs import replace

from deployval.core.errors import OptionError
from deployval.core.option_parsing import parse_options
from deployval.core.options import Options
from deployval.model import draw_plots_or_warn
from deployval.pipeline.loading import load_model
from deployval.pipeline.plan import open_data
from deployval.recipes.recognition import resolve_recipe
from deployval.recipes.serialization import names_by_id
from deployval.report.console import progress_for
from deployval.report.run_summary import print_run
from deployval.runs.run import Run
from deployval.tasks.coco.keys import COCO_STYLE, in_style
from deployval.training.postprocessed import validate_postprocessed
from deployval.training.ranks import rank_and_count
from deployval.training.sources import FileSource, LoaderSource
from deployval.training.streaming import Source, loader_source, validate_stream

_TASKS = {"bbox": "detect", "segm": "segment", "keypoints": "pose"}
_FOR_STORED_RUNS = (
    *("data", "val_loader", "save_dir", "project", "name", "save_json"),
    *("ray", "shard", "resume"),
)
_FOR_RECIPES = (
    *("augment", "iou", "imgsz", "crop_pct", "recognizer"),
    *("engine", "provider", "provider_options", "cuda_graph", "plugins"),
)


class EpochMetrics(dict[str, float]):
    """A flat dict of metrics that also says which of them ranks checkpoints."""

    def __init__(self, metrics: Mapping[str, float], main_key: str, higher_is_better: bool) -> None:
        super().__init__(metrics)
        self.main_key, self.higher_is_better = main_key, higher_is_better

    def __reduce__(self) -> tuple[Any, ...]:
        # Saved in a checkpoint, it is a plain dict that loads without deployval.
        return dict, (dict(self),)

    @property
    def fitness(self) -> float:
        """The main key, negated if lower is better: keep the checkpoint with the highest."""
        return self[self.main_key] * (1 if self.higher_is_better else -1)


class Validator:
    """`validator(module, loader)` scores a live module, and leaves it as it was."""

    def __init__(
        self,
        postprocessor: Any,
        task: str,
        names: Sequence[str],
        plots_dir: Path | None,
        options: Options,
        both_key_styles: bool,
    ) -> None:
        self._postprocessor, self._task, self._names = postprocessor, task, names
        self._plots_dir, self._options, self._both = plots_dir, options, both_key_styles
        self._sources: list[tuple[Any, Source]] = []
        self.calls = 0  # names the next call's plots; set it when training resumes

    def __call__(self, module: Any, loader: Any) -> EpochMetrics:
        metrics = self.run(
            module, loader, self._plots_dir and self._plots_dir / f"epoch{self.calls}"
        )
        self.calls += 1
        return metrics

    def run(self, module: Any, loader: Any, plots_folder: Path | None) -> EpochMetrics:
        # DistributedDataParallel's forward waits for the other ranks, whose shares may be shorter.
        module = module.module if type(module).__name__.endswith("DataParallel") else module
        with TemporaryDirectory() as folder:
            run = self._validate(module, loader, replace(self._options, save_dir=folder))
            if rank_and_count()[0] == 0:
                if plots_folder:
                    draw_plots_or_warn(run, replace(self._options, save_plots=True), plots_folder)
                if self._options.verbose:
                    print_run(run, saved=False)
            return self._metrics(run)

    def _validate(self, module: Any, loader: Any, options: Options) -> Run:
        source = next((source for known, source in self._sources if known is loader), None)
        if self._postprocessor is not None:
            source = source or LoaderSource.open(loader, self._task, self._names)
            assert isinstance(source, LoaderSource)
            self._sources = [(loader, source), *self._sources[:3]]
            arguments = (self._postprocessor, source, self._task, self._names, options)
            return validate_postprocessed(module, *arguments, Path(options.save_dir or ""))
        with load_model(module, options) as model:
            if source is None and isinstance(loader, (str, os.PathLike)):
                on_disk = replace(options, data=os.fspath(loader))
                source = FileSource(open_data(model.recipe.task, on_disk))
            source = source or loader_source(model, loader)
            self._sources = [(loader, source), *self._sources[:3]]
            return validate_stream(model, source, progress_for(options.verbose), across_ranks=True)

    def _metrics(self, run: Run) -> EpochMetrics:
        main_key, metrics = run.task.main_key, in_style(run.metrics, self._options.key_style)
        higher_is_better = run.task.key_info(main_key).better == "higher"
        if self._both and metrics.keys() >= set(COCO_STYLE.values()):
            metrics = {**in_style(metrics, "coco"), **metrics}
        return EpochMetrics(metrics, main_key if main_key in metrics else "AP", higher_is_better)


def val_fn(
    postprocessor: Any = None,
    device: Any = None,
    *,
    iou_type: str = "bbox",
    plots: bool = False,
    plots_dir: str | os.PathLike[str] | None = None,
    names: Mapping[int, str] | Sequence[str] | None = None,
    **options: Any,
) -> Validator:
    """Make `fn(module, loader) -> metrics`, from a postprocessor or from `recipe=`.

    With `plots`, call N draws into `plots_dir`/epoch{N}, by default under runs/train/val.
    """
    if postprocessor is not None and not callable(postprocessor):
        postprocessor, options = None, {**options, "recipe": postprocessor}
    if (postprocessor is None) == (options.get("recipe") is None):
        raise OptionError("Give either a postprocessor or a recipe, to read the module's outputs.")
    if iou_type not in _TASKS:
        raise OptionError(f"iou_type is {iou_type!r}; expected one of {', '.join(_TASKS)}.")
    # A postprocessor has already chosen what to keep.
    defaults = {"conf": 0.0, "max_det": 100_000} if postprocessor is not None else {}
    parsed = parse_options({"verbose": False, "device": device, **defaults, **options})
    _refuse(parsed, _FOR_STORED_RUNS, "does not apply in a training loop, which stores no run")
    if postprocessor is not None:
        _refuse(parsed, _FOR_RECIPES, "needs a recipe: the loader and the postprocessor decide it")
    listed = names_by_id(names or (), "names")
    if listed and postprocessor is None:
        parsed = replace(parsed, recipe=replace(resolve_recipe(parsed.recipe), names=listed))
    draws = plots or parsed.save_plots or parsed.visualize
    folder = Path(plots_dir or "runs/train/val") if draws else None
    return Validator(
        postprocessor, _TASKS[iou_type], listed, folder, parsed, "key_style" not in options
    )


def _refuse(options: Options, names: Sequence[str], reason: str) -> None:
    defaults = Options()
    for name in names:
        if getattr(options, name) != getattr(defaults, name):
            raise OptionError(f"{name} {reason}.")


def evaluate(
    module: Any,
    postprocessor: Any,
    loader: Any,
    device: Any = None,
    *,
    plots: bool = False,
    output_dir: str | os.PathLike[str] | None = None,
    **options: Any,
) -> EpochMetrics:
    """Score a live module once, with the caller's own postprocessor and loader."""
    draws = plots or options.get("save_plots") or options.get("visualize")
    folder = Path(output_dir or "runs/val") if draws else None
    return val_fn(postprocessor, device, **options).run(module, loader, folder)
