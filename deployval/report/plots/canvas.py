"""A figure laid out by hand: matplotlib's layout engines and ticks cost more than the drawing."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from deployval.report.analytics.marks import text_length
from deployval.report.plots.fonts import fonts_for
from deployval.runs.chunks import atomic_file

INK, MUTED, RULE, BLUE = "#1c2430", "#5b6675", "#dfe3e8", "#1f62c4"
PALETTE = (
    *(BLUE, "#e8710a", "#1a9a6c", "#d1344b", "#8456c9"),
    *("#8c5a3c", "#dd6fb5", "#7b8794", "#b0a312", "#1fb0c9"),
)
_DPI = 110


class Canvas:
    """Lengths are in inches, from the bottom left. `names` are the user's texts on it."""

    def __init__(self, size: tuple[float, float], title: str, note: str, names: Sequence[str]):
        # First, so that a missing matplotlib is reported with its pip line.
        self.families = [font.name for font in fonts_for([title, note, *names])]
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

        self.width, self.height = size
        self.figure = Figure(size, dpi=_DPI, facecolor="white")
        FigureCanvasAgg(self.figure)
        self.text(0.25, self.height - 0.3, title, size=14)
        self.text(0.25, self.height - 0.58, note, size=9, color=MUTED)

    def text(self, x: float, y: float, text: str, **style: Any) -> None:
        style = {"size": 9, "color": INK, "va": "center", **style}
        place = (x / self.width, y / self.height)
        # Without parse_math and usetex, a name with $ or _ in it stays as it is.
        self.figure.text(
            *place, text, family=self.families, parse_math=False, usetex=False, **style
        )

    def axes(self, left: float, bottom: float, width: float, height: float) -> Any:
        """Without frame or ticks, and from 0 to 1 both ways."""
        place = np.divide((left, bottom, width, height), (self.width, self.height) * 2)
        axes = self.figure.add_axes(tuple(place), xlim=(0, 1), ylim=(0, 1))
        axes.set_axis_off()
        return axes

    def save(self, path: Path) -> None:
        import PIL.Image

        self.figure.canvas.draw()
        pixels = PIL.Image.fromarray(np.asarray(self.figure.canvas.buffer_rgba()))
        write_image(pixels.convert("RGB"), path, "PNG", compress_level=2)


def add_lines(axes: Any, lines: Any, color: Any, width: float, **style: Any) -> None:
    from matplotlib.collections import LineCollection

    drawn = LineCollection(lines, colors=color, linewidths=width, clip_on=False, **style)
    axes.add_collection(drawn, autolim=False)


def text_width(texts: Sequence[str], size: float) -> float:
    """About how many inches the widest takes."""
    return (max(map(text_length, texts), default=0) * 0.58 + 1) * size / 72


def write_image(image: Any, path: Path, format: str, **settings: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as file:
        image.save(file, format, **settings)
