"""PNG charts and annotated images, drawn from a stored run alone."""

from deployval.report.plots.drawing import draw_plots

__all__ = ["draw_plots"]
