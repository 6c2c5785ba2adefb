"""Which images a run's gallery shows, and where."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from deployval.core.truths import ImageRef
from deployval.runs.run import Run


def gallery_paths(run: Run, count: int) -> dict[ImageRef, Path]:
    """The `count` worst images, or all for -1, worst first."""
    evidence = run.evidence
    badness = np.array([run.task.badness(evidence.row(place)) for place in range(len(evidence))])
    places = np.argsort(-badness, kind="stable")[: None if count < 0 else count]
    images = (evidence.images[place] for place in places)
    folder = run.folder / "plots" / "worst"
    return {
        image: folder / f"{rank:02d}_{Path(image.name).stem}.jpg"
        for rank, image in enumerate(images)
    }
