"""A small network in each model format, and its right answers from plain arithmetic.

images [N,3,16,16] -> 1x1 convolution -> ReLU -> 1x1 convolution -> output0; its mean -> output1.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deployval_engines.packages import require

SIDE = 16
CHANNELS = 64  # enough for a GPU to use TF32 if it is allowed to
_random = np.random.default_rng(0)
_FIRST = _random.normal(size=(CHANNELS, 3, 1, 1)).astype(np.float32)
_SECOND = _random.normal(scale=0.1, size=(CHANNELS, CHANNELS, 1, 1)).astype(np.float32)


def images(batch: int, seed: int) -> NDArray[np.float32]:
    return np.random.default_rng(seed).random((batch, 3, SIDE, SIDE), dtype=np.float32)


def right_answers(batch: NDArray[Any]) -> dict[str, NDArray[np.float64]]:
    hidden = np.einsum("oc,nchw->nohw", _FIRST[..., 0, 0], batch.astype(np.float64)).clip(min=0)
    features = np.einsum("oc,nchw->nohw", _SECOND[..., 0, 0], hidden)
    return {"output0": features, "output1": features.mean(axis=(2, 3))}


def write_onnx(path: Path, *, batch: int | None = None, dtype: str = "float32") -> Path:
    onnx = require("onnx", purpose="Writing the conformance model", install="onnx")
    make, element = onnx.helper, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = [
        make.make_node("Conv", ["images", "first"], ["linear"]),
        make.make_node("Relu", ["linear"], ["hidden"]),
        make.make_node("Conv", ["hidden", "second"], ["output0"]),
        make.make_node("ReduceMean", ["output0"], ["output1"], axes=[2, 3], keepdims=0),
    ]
    shapes = {"images": [3, SIDE, SIDE], "output0": [CHANNELS, SIDE, SIDE], "output1": [CHANNELS]}
    fed, *outputs = (
        make.make_tensor_value_info(name, element, [batch or "batch", *shape])
        for name, shape in shapes.items()
    )
    weights = [
        onnx.numpy_helper.from_array(weight.astype(dtype), name)
        for name, weight in (("first", _FIRST), ("second", _SECOND))
    ]
    graph = make.make_graph(nodes, "conformance", [fed], outputs, weights)
    onnx.save(make.make_model(graph, opset_imports=[make.make_opsetid("", 13)], ir_version=8), path)
    return path


def torch_module() -> Any:
    """In training mode, where its dropout spoils the answers."""
    torch = require("torch", purpose="The PyTorch conformance model", install="torch")

    class Network(torch.nn.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.first = torch.nn.Parameter(torch.tensor(_FIRST))
            self.second = torch.nn.Parameter(torch.tensor(_SECOND))
            self.dropout = torch.nn.Dropout()

        def forward(self, images: Any) -> Any:
            features = torch.conv2d(torch.conv2d(images, self.first).relu(), self.second)
            return self.dropout(features), features.mean(dim=(2, 3))

    return Network()
