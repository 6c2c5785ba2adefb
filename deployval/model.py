"""Model: the way into deployval from Python."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

from deployval.core.option_parsing import checked_values, parse_options
from deployval.core.options import Options
from deployval.pipeline.loading import load_model
from deployval.pipeline.validation import validate
from deployval.report.console import progress_for
from deployval.report.run_summary import print_run
from deployval.runs.run import Run
from deployval.tasks.coco.keys import in_style


class Model:
    """A file, a folder, "hf:org/name", a torch.nn.Module or an open engine.

    Options given here, such as `recipe` or `device`, hold for every call on the model.
    """

    def __init__(self, source: Any, **options: Any) -> None:
        self.source = source
        self.options = checked_values(options)
        self.last_run: Run | None = None

    def __repr__(self) -> str:
        return f"Model({self.source!r})"

    @property
    def last_eval_backend(self) -> str | None:
        """The scorer of the last validation, as "<package> <version>"."""
        return self.last_run.record.eval_backend if self.last_run else None

    def val(self, data: Any = None, **options: Any) -> dict[str, float]:
        """Validate on a dataset, store the run, and return its metrics."""
        parsed = self.options_with({"data": data, **options})
        self.last_run = run = _validate(self.source, parsed)
        if parsed.save_plots or parsed.visualize:
            draw_plots_or_warn(run, parsed)
        if parsed.verbose:
            print_run(run)
        return in_style(run.metrics, parsed.key_style)

    def options_with(self, options: dict[str, Any]) -> Options:
        """The model's own options, overridden by a call's."""
        return parse_options({**self.options, **checked_values(options)})


def as_model(source: Any) -> Model:
    return source if isinstance(source, Model) else Model(source)


def _validate(source: Any, options: Options) -> Run:
    progress = progress_for(options.verbose)
    if options.ray:
        from deployval.pipeline.ray_shards import validate_on_ray

        return validate_on_ray(source, options, progress)
    if options.val_loader is not None:
        from deployval.training.streaming import loader_source, validate_stream

        with load_model(source, options) as model:
            return validate_stream(model, loader_source(model, options.val_loader), progress)
    return validate(source, options, progress)


def draw_plots_or_warn(run: Run, options: Options, folder: Path | None = None) -> None:
    try:
        from deployval.report.plots import draw_plots

        draw_plots(run, options, folder)
    except Exception as error:  # a picture never costs the run
        warnings.warn(f"The plots could not be drawn: {error}", stacklevel=3)
