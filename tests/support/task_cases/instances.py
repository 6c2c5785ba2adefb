"""The demo's detector, extended in its graph to each task that finds objects, and a classifier.

The extended models have Ultralytics' metadata and output layouts.
"""

from dataclasses import dataclass

import cv2
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from deployval.demo import MODEL
from deployval.demo.shapes import NAMES, draw_dataset

IMAGES = 40
SIDE = 128
COLORS = ("blue", "green", "red")
ANGLE = 0.3
# Each keypoint's place in its box, from the middle, in widths and heights.
KEYPOINTS = np.array([(0, -0.5), (-0.5, 0.5), (0.5, 0.5)])


class Graph:
    """Appends nodes to a model. Arguments that are not names become constants."""

    def __init__(self, model):
        self.model = model

    def __call__(self, op, *inputs, **attributes):
        graph = self.model.graph
        name = f"added_{len(graph.node)}"
        names = []
        for place, value in enumerate(inputs):
            if not isinstance(value, str):
                array = np.asarray(value)
                array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
                graph.initializer.append(numpy_helper.from_array(array, f"{name}_{place}"))
            names.append(value if isinstance(value, str) else f"{name}_{place}")
        graph.node.append(helper.make_node(op, names, [name], name=name, **attributes))
        return name

    def output(self, value, name, *shape):
        self.model.graph.node.append(helper.make_node("Identity", [value], [name], name=name))
        info = helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])
        self.model.graph.output.append(info)

    def describe(self, task, names, **more):
        metadata = dict(author="Ultralytics", task=task, imgsz=[SIDE, SIDE], stride=8, **more)
        metadata |= dict(names=dict(enumerate(names)), end2end=False)
        helper.set_model_props(self.model, {key: str(value) for key, value in metadata.items()})
        return self.model


def _detector_with(task, weights, bias, **metadata):
    """The detector, with further columns that are `weights` times its own plus `bias`."""
    add = Graph(onnx.load(MODEL))
    add.model.graph.node[-1].output[0] = "detections"
    del add.model.graph.output[:]
    table = "detections"
    if len(bias):
        columns = add("Add", add("MatMul", weights, table), np.reshape(bias, (-1, 1)))
        table = add("Concat", table, columns, axis=1)
    add.output(table, "output0", 8 + len(bias), 256)
    add.describe(task, NAMES, **metadata)
    return add


def _detect_model(damaged):
    if not damaged:
        return onnx.load(MODEL)
    add = Graph(onnx.load(MODEL))
    add.model.graph.node[-1].output[0] = "detections"
    del add.model.graph.output[:]
    shifted = add("Add", "detections", np.array([3.0, 3, 0, 0, 0, 0, 0, 0])[:, None])
    add.output(shifted, "output0", 8, 256)
    return add.model


def _segment_model(damaged):
    """A prototype for each color, which a box weighs by its class scores."""
    weights = np.zeros((3, 8))
    for index, name in enumerate(NAMES):
        weights[COLORS.index(name.split()[0]), 4 + index] = 1
    add = _detector_with("segment", weights, np.zeros(3))
    excess = (np.eye(3) * 1.5 - 0.5)[::-1, :, None, None]
    logits = add("Conv", "images", excess, np.full(3, -0.58 if damaged else -0.28))
    add.output(
        add("AveragePool", logits, kernel_shape=[2, 2], strides=[2, 2]), "output1", 3, 64, 64
    )
    return add.model


def _pose_model(damaged):
    weights = np.zeros((len(KEYPOINTS), 3, 8))
    weights[:, 0, 0] = weights[:, 1, 1] = 1
    weights[:, 0, 2], weights[:, 1, 3] = KEYPOINTS.T * (0.7 if damaged else 1)
    bias = np.tile([0, 0, 1.0], len(KEYPOINTS))
    return _detector_with("pose", weights.reshape(-1, 8), bias, kpt_shape=[len(KEYPOINTS), 3]).model


def _obb_model(damaged):
    return _detector_with("obb", np.zeros((1, 8)), [ANGLE + 0.6 * damaged]).model


def _classify_model(damaged):
    """The color whose channel is brightest. Damaged, it is given BGR."""
    images = helper.make_tensor_value_info("images", TensorProto.FLOAT, ["batch", 3, SIDE, SIDE])
    graph = helper.make_graph([], "colors", [images], [])
    add = Graph(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8))
    kernels = 40 * np.eye(3)[:: 1 if damaged else -1, :, None, None]
    logits = add("Flatten", add("GlobalAveragePool", add("Conv", "images", kernels)))
    add.output(add("Softmax", logits, axis=1), "output0", 3)
    return add.describe("classify", COLORS)


def _outline(index, center, sides, aspect):
    shape = NAMES[index].split()[1]
    turns = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    circle = np.stack([np.cos(turns), np.sin(turns)], axis=1) / 2
    square = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2
    return center + sides * {"circle": circle, "square": square, "triangle": KEYPOINTS}[shape]


def _posed(index, center, sides, aspect):
    points = np.column_stack([center + sides * KEYPOINTS, np.full(len(KEYPOINTS), 2)])
    return np.concatenate([center, sides, points.ravel()])


def _turned(index, center, sides, aspect):
    corners = cv2.boxPoints(((0, 0), tuple(1000 * sides * aspect), np.degrees(ANGLE)))
    return center + corners / aspect / 1000


def _relabeled_shapes(relabel, settings=""):
    def draw(folder):
        data = draw_dataset(folder, IMAGES, seed=1)
        for file in (folder / "labels" / "val").iterdir():
            height, width = cv2.imread(str(folder / "images/val" / f"{file.stem}.jpg")).shape[:2]
            aspect, lines = np.array([width, height]) / max(height, width), []
            for row in np.loadtxt(file, ndmin=2):
                values = relabel(int(row[0]), row[1:3], row[3:5], aspect).ravel()
                lines.append(" ".join([str(int(row[0])), *(f"{value:.6f}" for value in values)]))
            file.write_text("\n".join(lines))
        data.write_text(data.read_text() + settings)
        return data

    return draw


def _tinted_pictures(folder):
    """One in ten has another class's tint, so that the score is not perfect."""
    rng = np.random.default_rng(1)
    for number in range(IMAGES):
        image = rng.integers(40, 160, (rng.integers(130, 200), rng.integers(130, 200), 3), np.uint8)
        image[..., (number + (number % 10 == 9)) % 3] += np.uint8(rng.integers(20, 80))
        path = folder / "val" / COLORS[number % 3] / f"tint_{number:03d}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), image)
    return folder


@dataclass(frozen=True)
class Case:
    name: str
    model: object
    draw: object

    def __str__(self):
        return self.name

    def build(self, folder):
        """The model's path and the dataset's."""
        return self._saved(folder, damaged=False), self.draw(folder / f"{self.name}_data")

    def damaged(self, folder):
        return self._saved(folder, damaged=True)

    def _saved(self, folder, damaged):
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{self.name}{'_damaged' * damaged}.onnx"
        onnx.save(self.model(damaged), path)
        return path


_POSE_SETTINGS = "kpt_shape: [3, 3]\nflip_idx: [0, 2, 1]\nkpt_oks_sigmas: [0.05, 0.05, 0.05]\n"
CASES = (
    Case("detect", _detect_model, lambda folder: draw_dataset(folder, IMAGES, seed=1)),
    Case("segment", _segment_model, _relabeled_shapes(_outline)),
    Case("pose", _pose_model, _relabeled_shapes(_posed, _POSE_SETTINGS)),
    Case("obb", _obb_model, _relabeled_shapes(_turned)),
    Case("classify", _classify_model, _tinted_pictures),
)
