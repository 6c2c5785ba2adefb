"""A fault that real exports have."""

from __future__ import annotations

from pathlib import Path

import numpy as np


def swap_channels(source: Path, target: Path) -> Path:
    """A copy that reverses the color channels, as an export script written for BGR frames does."""
    import onnx

    model = onnx.load(source)
    graph, image = model.graph, model.graph.input[0].name
    for node in graph.node:
        node.input[:] = ["swapped" if name == image else name for name in node.input]
    graph.initializer.append(onnx.numpy_helper.from_array(np.array([2, 1, 0], np.int64), "order"))
    graph.node.insert(0, onnx.helper.make_node("Gather", [image, "order"], ["swapped"], axis=1))
    onnx.save(model, target)
    return target
