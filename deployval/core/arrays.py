"""Names for the arrays that cross module borders."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Image = NDArray[np.uint8]  # height x width x 3, BGR, upright
Size = tuple[int, int]  # height, width
