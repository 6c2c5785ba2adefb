"""Small generated datasets, and real ONNX models that score well on them.

Every model is one convolution that reads the answer from the colors of a noisy picture. Its
damaged copy takes blue for red.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import onnx
import yaml
from onnx import TensorProto, helper, numpy_helper

# RGB. The first two are the ground's; the last two, for panoptic, are objects of one class.
COLORS = np.array([(40, 40, 40), (200, 200, 200), (220, 50, 30), (40, 210, 50), (30, 60, 220)])
REGIONS = ("floor", "wall", "red", "green", "blue")
SEGMENTS = ("floor", "wall", "red", "cool")
SEGMENT_CLASSES = (0, 1, 2, 3, 3)
DOTS = ("red", "green", "blue")


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    assert cv2.imwrite(str(path), pixels[..., ::-1] if pixels.ndim == 3 else pixels)


def save_yaml(folder, **values):
    path = Path(folder) / "data.yaml"
    path.write_text(yaml.safe_dump({"val": "images/val", **values}), encoding="utf-8")
    return path


def _photograph(rng, rgb, folder, index):
    noisy = rgb + rng.integers(-12, 13, rgb.shape, np.int16)
    save_image(folder / f"images/val/{index:04d}.jpg", noisy.clip(0, 255).astype(np.uint8))


def _regions(rng, size):
    """A wall, a floor and three discs, as places in COLORS."""
    height, width = size
    regions = np.zeros(size, np.uint8)
    regions[: int(height * rng.uniform(0.3, 0.7))] = 1
    for color in rng.permutation([2, 3, 4]).tolist():
        center = int(width * rng.uniform(0.15, 0.85)), int(height * rng.uniform(0.15, 0.85))
        cv2.circle(regions, center, int(min(size) * rng.uniform(0.12, 0.25)), color, -1)
    return regions


def _hills(rng, size):
    return cv2.resize(rng.random((4, 4), np.float32), size[::-1], interpolation=cv2.INTER_CUBIC)


def semantic_data(folder, rng, count, size):
    for index in range(count):
        regions = _regions(rng, size)
        _photograph(rng, COLORS[regions], folder, index)
        regions[:, :2] = 255
        save_image(folder / f"masks/val/{index:04d}.png", regions)
    return save_yaml(folder, names=list(REGIONS), masks_dir="masks")


def panoptic_data(folder, rng, count, size):
    ids = np.array([7, 300, 70000, 12, 9000000, 0])
    colors = np.stack([ids & 255, ids >> 8 & 255, ids >> 16], axis=1).astype(np.uint8)
    images, annotations = [], []
    for index in range(count):
        regions = _regions(rng, size)
        _photograph(rng, COLORS[regions], folder, index)
        regions[:, :2] = 5
        name = f"{index:04d}"
        save_image(folder / f"panoptic/{name}.png", colors[regions])
        segments = [
            {
                "id": int(ids[k]),
                "category_id": 10 + label,
                "iscrowd": int(k == 4 and index % 5 == 0),
            }
            for k, label in enumerate(SEGMENT_CLASSES)
            if (regions == k).any()
        ]
        images.append({"id": index, "file_name": f"{name}.jpg"})
        annotations.append(
            {"image_id": index, "file_name": f"{name}.png", "segments_info": segments}
        )
    categories = [{"id": 10 + i, "name": n, "isthing": int(i > 1)} for i, n in enumerate(SEGMENTS)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "panoptic.json").write_text(json.dumps(document), encoding="utf-8")
    paths = {"annotations": {"val": "panoptic.json"}, "panoptic_dir": "panoptic"}
    return save_yaml(folder, names=list(SEGMENTS), **paths)


def depth_data(folder, rng, count, size):
    for index in range(count):
        nearness = (0.15 + 0.7 * _hills(rng, size)).clip(0.1, 0.95)
        rgb = np.dstack([nearness, _hills(rng, size), _hills(rng, size)])
        _photograph(rng, 255 * rgb, folder, index)
        millimeters = (1000 / nearness).astype(np.uint16)
        millimeters[: size[0] // 16] = 0
        save_image(folder / f"depths/val/{index:04d}.png", millimeters)
    return save_yaml(folder, depth_scale=1000, names=["depth"])


def normal_data(folder, rng, count, size):
    for index in range(count):
        slopes = [2 * _hills(rng, size) - 1 for _ in range(2)]
        normals = np.dstack([*slopes, np.full(size, -1, np.float32)])
        shares = normals / np.linalg.norm(normals, axis=2, keepdims=True) / 2 + 0.5
        _photograph(rng, 255 * shares, folder, index)
        save_image(folder / f"normals/val/{index:04d}.png", (shares * 65535).astype(np.uint16))
        if index % 2:
            save_image(folder / f"masks/val/{index:04d}.png", _regions(rng, size))
    return save_yaml(folder, names=["normal"])


def point_data(folder, rng, count, size):
    """Dots near the middles of an 8 x 8 grid's cells, none beside another."""
    (folder / "labels/val").mkdir(parents=True, exist_ok=True)
    for index in range(count):
        regions, rows = np.zeros(size, np.uint8), []
        for cell in rng.permutation(16)[: rng.integers(2, 9)]:
            label = int(rng.integers(3))
            x, y = (np.array(divmod(cell, 4)) * 2 + 0.5) / 8 + rng.uniform(-0.012, 0.012, 2)
            center, axes = (int(x * size[1]), int(y * size[0])), (size[1] // 14, size[0] // 14)
            cv2.ellipse(regions, center, axes, 0, 0, 360, 2 + label, -1)
            rows.append(f"{label} {x:.6f} {y:.6f} 0.08 0.08\n")
        _photograph(rng, COLORS[regions], folder, index)
        (folder / f"labels/val/{index:04d}.txt").write_text("".join(rows), encoding="utf-8")
    return save_yaml(folder, names=list(DOTS))


def nearest_color(colors, sharpness=20):
    """Weights and biases whose largest output is that of the nearest of the colors."""
    shares = np.asarray(colors) / 255
    return sharpness * 2 * shares, -sharpness * np.square(shares).sum(axis=1)


def _own_color():
    """Positive only near each of COLORS, which are corners of their convex hull."""
    shares = COLORS / 255
    weights = np.array([(-1, -1, -1), (1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)], float)
    values = np.sort(weights @ shares.T, axis=1)
    # Uneven, so that no pixel lies exactly on a border, where the last bit would decide.
    return 20 * weights, -10 * (values[:, -1] + values[:, -2]) + np.sqrt([2, 3, 5, 7, 11]) / 100


@dataclass(frozen=True)
class Case:
    name: str
    write_data: Callable
    layer: tuple  # weights, outputs x RGB, and biases
    stride: int  # the side of the squares of pixels that it averages
    head: dict
    names: tuple = ()
    class_logits: np.ndarray | None = None  # a constant first output

    def __str__(self):
        return self.name

    def recipe(self, side=64):
        resize = {"kind": "stretch", "size": [side, side], "filter": "pil-bilinear"}
        return {"task": self.name, "resize": resize, "head": self.head, "names": self.names or None}

    def build(self, folder):
        return self.model(Path(folder) / f"{self.name}.onnx"), self.data(folder)

    def damaged(self, folder):
        return self.model(Path(folder) / f"{self.name}_damaged.onnx", swapped=True)

    def data(self, folder, count=24, size=(64, 64)):
        return self.write_data(Path(folder) / self.name, np.random.default_rng(0), count, size)

    def kernel(self, swapped=False):
        weights, biases = (np.asarray(part, np.float32) for part in self.layer)
        weights = weights[:, ::-1] if swapped else weights
        square = np.full((self.stride, self.stride), self.stride**-2, np.float32)
        return weights[..., None, None] * square, biases

    def model(self, path, side=64, swapped=False, metadata=None):
        """Without `metadata`, the model carries its recipe."""
        constants = dict(zip(("weights", "biases"), self.kernel(swapped), strict=True))
        strides = [self.stride] * 2
        nodes = [helper.make_node("Conv", ["images", *constants], ["maps"], strides=strides)]
        outputs = {"maps": ["batch", len(constants["biases"]), *[side // self.stride] * 2]}
        if self.class_logits is not None:
            constants |= {"table": self.class_logits[None], "start": np.array([0])}
            constants |= {"end": np.array([1]), "rest": np.array([1, 1])}
            nodes += [
                helper.make_node("Shape", ["images"], ["shape"]),
                helper.make_node("Slice", ["shape", "start", "end"], ["count"]),
                helper.make_node("Concat", ["count", "rest"], ["repeats"], axis=0),
                helper.make_node("Tile", ["table", "repeats"], ["classes"]),
            ]
            outputs = {"classes": ["batch", *self.class_logits.shape], **outputs}
        graph = helper.make_graph(
            nodes,
            self.name,
            [helper.make_tensor_value_info("images", TensorProto.FLOAT, ["batch", 3, side, side])],
            [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in outputs.items()],
            [numpy_helper.from_array(array, name) for name, array in constants.items()],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        helper.set_model_props(
            model, metadata or {"deployval_recipe": json.dumps(self.recipe(side))}
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        onnx.save(model, path)
        return path

    def module(self):
        """The same model in PyTorch."""
        import torch

        case, (weights, biases) = self, map(torch.from_numpy, self.kernel())

        class Network(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.weights, self.biases = map(torch.nn.Parameter, (weights, biases))

            def forward(self, images):
                maps = torch.nn.functional.conv2d(images, self.weights, self.biases, case.stride)
                if case.class_logits is None:
                    return maps
                return torch.from_numpy(case.class_logits).repeat(len(images), 1, 1), maps

        return Network().eval()


SEMANTIC = Case("semantic", semantic_data, nearest_color(COLORS), 2, {"kind": "label_map"}, REGIONS)
PANOPTIC = Case(
    "panoptic",
    panoptic_data,
    _own_color(),
    2,
    {"kind": "mask_queries", "stuff": [0, 1]},
    SEGMENTS,
    class_logits=8 * np.eye(len(SEGMENTS) + 1, dtype=np.float32)[list(SEGMENT_CLASSES)],
)
DEPTH = Case(
    "depth", depth_data, ([(3, 0, 0)], [0.5]), 2, {"kind": "dense_map", "encoding": "inverse_depth"}
)
NORMAL = Case(
    "normal", normal_data, (2 * np.eye(3), [-1] * 3), 2, {"kind": "dense_map", "channels": 3}
)
POINT = Case(
    "point", point_data, nearest_color(COLORS[[0, 2, 3, 4]]), 8, {"kind": "point_grid"}, DOTS
)
CASES = [SEMANTIC, PANOPTIC, DEPTH, NORMAL, POINT]
