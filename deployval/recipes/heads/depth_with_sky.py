"""A depth map and a map of the sky, as Depth Anything 3 gives."""

from __future__ import annotations

import numpy as np

from deployval.core.arrays import Array
from deployval.recipes.head import Outputs
from deployval.recipes.heads.dense_map import DenseMapHead, planes_of

_SKY_FROM = 0.3
_FEWEST_PIXELS = 11


class DepthWithSky(DenseMapHead, frozen=True, kw_only=True, tag="depth_with_sky"):
    """Gives inverse depth, with the sky as far away as the farthest hundredth of the rest."""

    sky_output: str | int = 1

    def planes(self, outputs: Outputs) -> Array:
        depth = super().planes(outputs)
        sky = planes_of(outputs, self.sky_output, self.layout) >= _SKY_FROM
        if _FEWEST_PIXELS <= np.count_nonzero(sky) <= sky.size - _FEWEST_PIXELS:
            depth = np.where(sky, np.float32(np.quantile(depth[~sky], 0.99)), depth)
        return 1 / np.maximum(depth, np.float32(1e-6))
