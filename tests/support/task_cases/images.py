"""Generated datasets for edge, restore, albedo, matte and ocr, and ONNX models that do them well.

The models are a few convolutions with worked-out weights. A damaged copy has noisy ones.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.support.task_cases.maps import COLORS, save_image, save_yaml

LETTERS = "abc"  # written as a red, a green and a blue block on a dark strip


def _discs(rng, size, count):
    """Places in COLORS."""
    regions = np.zeros(size, np.uint8)
    for _ in range(count):
        center = (rng.uniform(0.15, 0.85, 2) * size[::-1]).astype(int).tolist()
        radius = int(min(size) * rng.uniform(0.1, 0.25))
        cv2.circle(regions, center, radius, int(rng.integers(1, len(COLORS))), -1)
    return regions


def _grainy(rng, rgb, strength=6):
    noise = rng.integers(-strength, strength + 1, rgb.shape, np.int16)
    return (rgb + noise).clip(0, 255).astype(np.uint8)


def edge_data(folder, rng, count, size):
    for index in range(count):
        regions = _discs(rng, size, 5)
        save_image(folder / f"images/val/{index:04d}.jpg", _grainy(rng, COLORS[regions]))
        outlines = (regions != np.roll(regions, 1, 0)) | (regions != np.roll(regions, 1, 1))
        save_image(folder / f"edges/val/{index:04d}.png", outlines.astype(np.uint8) * 255)
    return save_yaml(folder, names=["edge"])


def restore_data(folder, rng, count, size):
    """Targets of `size`, and inputs half as large."""
    for index in range(count):
        clean = _grainy(rng, cv2.blur(COLORS.astype(np.uint8)[_discs(rng, size, 5)], (3, 3)), 2)
        small = cv2.resize(clean, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        save_image(folder / f"inputs/val/{index:04d}.png", small)
        save_image(folder / f"targets/val/{index:04d}.png", clean)
    return save_yaml(folder, val="inputs/val", names=["image"])


def albedo_data(folder, rng, count, size):
    (folder / "albedo/val").mkdir(parents=True, exist_ok=True)
    for index in range(count):
        regions = _discs(rng, size, 5)
        save_image(folder / f"images/val/{index:04d}.jpg", _grainy(rng, COLORS[regions]))
        linear = ((COLORS / 255) ** 2.2).astype(np.float32)
        np.save(folder / f"albedo/val/{index:04d}.npy", linear[regions])
    return save_yaml(folder, names=["albedo"])


def matte_data(folder, rng, count, size):
    for index in range(count):
        alpha = cv2.blur((_discs(rng, size, 3) > 0).astype(np.uint8) * 255, (3, 3))
        blends = np.linspace(COLORS[3], COLORS[2], 256).astype(np.int16)
        save_image(folder / f"images/{index:04d}.jpg", _grainy(rng, blends[alpha]))
        save_image(folder / f"mattes/{index:04d}.png", alpha)
    return save_yaml(folder, val=None, val_images="images", val_mattes="mattes")


def ocr_data(folder, rng, count, size):
    """One label in ten is misspelled and one unreadable, so that no score is a plain 1."""
    lines = []
    for index in range(count):
        page, regions = np.full((*size, 3), 235, np.int16), []
        for top in range(6, size[0] - 24, 32):
            letters = rng.integers(3, size=rng.integers(2, min(size[1] // 18, 14)))
            width = 16 * len(letters) + 8
            left = int(rng.integers(4, size[1] - width - 3))
            page[top : top + 20, left : left + width] = 50
            for place, letter in enumerate(letters):
                start = left + 8 + 16 * place
                page[top + 2 : top + 18, start : start + 8] = COLORS[2 + letter]
            text = "".join(LETTERS[letter] for letter in letters)
            text = rng.choice([text, text + "a", "###"], p=[0.8, 0.1, 0.1])
            corners = np.array([(0, 0), (width, 0), (width, 20), (0, 20)]) + np.array([left, top])
            regions.append({"polygon": corners.tolist(), "text": text})
        save_image(folder / f"images/val/{index:04d}.jpg", _grainy(rng, page))
        lines.append(json.dumps({"image": f"{index:04d}.jpg", "regions": regions}) + "\n")
    (folder / "labels").mkdir(exist_ok=True)
    (folder / "labels/val.jsonl").write_text("".join(lines), encoding="utf-8")
    return folder


@dataclass(frozen=True)
class Conv:
    weights: np.ndarray  # outputs x inputs [x height x width]
    biases: object = 0
    stride: int | None = None  # of a layer that spans the whole height; else the size is kept
    then: str | None = None  # Relu, Sigmoid, DepthToSpace (by 2), or Softmax (over steps)

    def arrays(self):
        weights = np.asarray(self.weights, np.float32)
        weights = weights if weights.ndim == 4 else weights[..., None, None]
        return weights, np.broadcast_to(self.biases, len(weights)).astype(np.float32)

    @property
    def padding(self):
        return 0 if self.stride else self.arrays()[0].shape[-1] // 2


def save_network(path, layers, metadata, shape=("batch", 3, "height", "width"), names=None):
    source, result = names or ("images", "output")
    nodes, constants = [], {"axis": np.array([2])}

    def add(kind, *inputs, **settings):
        before = nodes[-1].output[0] if nodes else source
        nodes.append(helper.make_node(kind, [before, *inputs], [f"t{len(nodes)}"], **settings))

    for place, layer in enumerate(layers):
        constants[f"w{place}"], constants[f"b{place}"] = layer.arrays()
        strides = [layer.stride or 1] * 2
        add("Conv", f"w{place}", f"b{place}", strides=strides, pads=[layer.padding] * 4)
        if layer.then == "DepthToSpace":
            add("DepthToSpace", blocksize=2, mode="CRD")
        elif layer.then == "Softmax":
            add("Squeeze", "axis")
            add("Transpose", perm=[0, 2, 1])
            add("Softmax", axis=2)
        elif layer.then:
            add(layer.then)
    nodes[-1].output[0] = result
    used = {name for node in nodes for name in node.input}
    graph = helper.make_graph(
        nodes,
        "network",
        [helper.make_tensor_value_info(source, TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(result, TensorProto.FLOAT, None)],
        [numpy_helper.from_array(a, name) for name, a in constants.items() if name in used],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    model = onnx.shape_inference.infer_shapes(model)
    helper.set_model_props(model, metadata)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path


def torch_network(layers):
    import torch

    class Steps(torch.nn.Module):
        def forward(self, maps):
            return maps[:, :, 0].transpose(1, 2).softmax(2)

    after = {"Relu": torch.nn.ReLU(), "Sigmoid": torch.nn.Sigmoid(), None: torch.nn.Identity()}
    after |= {"DepthToSpace": torch.nn.PixelShuffle(2), "Softmax": Steps()}
    network = torch.nn.Sequential()
    for layer in layers:
        weights, biases = map(torch.tensor, layer.arrays())
        outputs, inputs, *kernel = weights.shape
        conv = torch.nn.Conv2d(inputs, outputs, tuple(kernel), layer.stride or 1, layer.padding)
        conv.weight, conv.bias = torch.nn.Parameter(weights), torch.nn.Parameter(biases)
        network.extend([conv, after[layer.then]])
    return network.eval()


def _per_channel(kernels):
    """Each kernel on each of three channels: 3 * kernels x 3 x height x width."""
    kernels = np.asarray(kernels, float)
    return np.einsum("oi,khw->okihw", np.eye(3), kernels).reshape(-1, 3, *kernels.shape[1:])


_SOBEL = np.outer([1, 2, 1], [-1, 0, 1]) / 4
_HALVES = np.array([[0.25, 0.75, 0], [0, 0.75, 0.25]])
_REDNESS = np.array([(2, -1, -1), (-1, 2, -1), (-1, -1, 2)])

RECOGNIZER = (
    Conv(
        np.vstack([np.zeros(3), 10 * _REDNESS[:, ::-1]])[..., None, None] * np.ones((48, 4)) / 192,
        [0, -6, -6, -6],
        stride=4,
        then="Softmax",
    ),
)


@dataclass(frozen=True)
class Case:
    name: str
    write_data: Callable
    layers: tuple
    recipe: dict
    size: tuple = (64, 64)
    recognizer: tuple | None = None

    def __str__(self):
        return self.name

    def build(self, folder):
        return self.model(Path(folder) / f"{self.name}.onnx"), self.data(folder)

    def damaged(self, folder):
        first, *rest = self.layers
        weights, biases = first.arrays()
        noise = np.random.default_rng(1).normal(size=weights.shape) * np.abs(weights).mean()
        layers = (Conv(weights / 8 + noise / 4, biases, first.stride, first.then), *rest)
        return save_network(Path(folder) / f"{self.name}_damaged.onnx", layers, self._metadata())

    def options(self, folder):
        if not self.recognizer:
            return {}
        path, characters = Path(folder) / "recognizer.onnx", {"character": "\n".join(LETTERS)}
        return {"recognizer": str(save_network(path, self.recognizer, characters))}

    def data(self, folder, count=24, size=None):
        rng = np.random.default_rng(0)
        return self.write_data(Path(folder) / self.name, rng, count, size or self.size)

    def model(self, path, metadata=None, **signature):
        """Without `metadata`, the model carries its recipe."""
        metadata = self._metadata() if metadata is None else metadata
        return save_network(path, self.layers, metadata, **signature)

    def module(self):
        """The same model in PyTorch."""
        return torch_network(self.layers)

    def _metadata(self):
        return {"deployval_recipe": json.dumps(self.recipe)}


_STRETCH = {"kind": "stretch", "size": [64, 64], "filter": "pil-bilinear"}
_IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}

EDGE = Case(
    "edge",
    edge_data,
    (
        Conv(_per_channel([_SOBEL, -_SOBEL, _SOBEL.T, -_SOBEL.T]), then="Relu"),
        Conv(np.full((1, 12), 4), -3.5, then="Sigmoid"),
    ),
    {"task": "edge", "resize": _STRETCH, "head": {"kind": "dense_map"}},
    size=(96, 128),
)
RESTORE = Case(
    "restore",
    restore_data,
    (Conv(_per_channel([np.outer(y, x) for y in _HALVES for x in _HALVES]), then="DepthToSpace"),),
    {"task": "restore", "resize": {"kind": "pad"}, "head": {"kind": "restored"}},
)
ALBEDO = Case(
    "albedo",
    albedo_data,
    (
        Conv(np.vstack([np.eye(3)] * 2), [-0.12] * 3 + [-0.5] * 3, then="Relu"),
        Conv(np.hstack([0.45 * np.eye(3), np.eye(3)])),
    ),
    {"task": "albedo", "resize": _STRETCH, "head": {"kind": "dense_map", "channels": 3}},
)
MATTE = Case(
    "matte",
    matte_data,
    (Conv([(1.5, -1.5, 0)], 0.3),),
    {
        "task": "matte",
        "resize": _STRETCH,
        "pixels": _IMAGENET,
        "head": {"kind": "dense_map", "activation": "sigmoid"},
    },
)
OCR = Case(
    "ocr",
    ocr_data,
    (
        Conv([(-4, -4, -4)], 12, then="Sigmoid"),
        Conv(np.full((1, 1, 11, 11), 150 / 121), -142, then="Sigmoid"),
    ),
    {
        "task": "ocr",
        "resize": {"kind": "shrink", "size": [960, 960]},
        "pixels": {"order": "bgr", **_IMAGENET},
        "head": {"kind": "text_regions"},
    },
    size=(96, 128),
    recognizer=RECOGNIZER,
)
CASES = [EDGE, RESTORE, ALBEDO, MATTE, OCR]
