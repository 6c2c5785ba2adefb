"""A second detector, unlike the demo's in every convention, trained in seconds with PyTorch.

It gives DETR's outputs (logits, and boxes as shares of the input, with no NMS), and takes
stretched BGR images less a mean.
"""

import numpy as np
import onnx

from deployval.core.opencv import cv2
from deployval.demo.shapes import NAMES, draw_scene

SIZE, CELLS = 64, 8
MEAN, STD = (0.406, 0.456, 0.485), (0.225, 0.224, 0.229)
RECIPE = f"""\
name: queries
resize: {{kind: stretch, size: [{SIZE}, {SIZE}]}}
pixels: {{order: bgr, mean: {list(MEAN)}, std: {list(STD)}}}
head: {{kind: query_boxes, activation: sigmoid, clip: true}}
names: [{", ".join(NAMES)}]
"""


def _scenes(count):
    """Inputs, and the class and box of the one query that answers for each object."""
    rng = np.random.default_rng(7)
    images = np.empty((count, SIZE, SIZE, 3), np.float32)
    labels = np.zeros((count, CELLS**2, len(NAMES)), np.float32)
    targets = np.zeros((count, CELLS**2, 4), np.float32)
    for index in range(count):
        image, boxes, classes = draw_scene(rng)
        images[index] = (cv2.resize(image, (SIZE, SIZE)) / 255 - MEAN) / STD
        boxes = boxes / np.tile(image.shape[1::-1], 2)
        centers = (boxes[:, :2] + boxes[:, 2:]) / 2
        queries = (centers * CELLS).astype(int) @ (1, CELLS)
        labels[index, queries, classes] = 1
        targets[index, queries] = np.hstack([centers, boxes[:, 2:] - boxes[:, :2]])
    return images.transpose(0, 3, 1, 2).copy(), labels, targets


def train(path, steps=900):
    import torch
    from torch import nn

    def block(inputs, outputs, stride):
        conv = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        return conv, nn.BatchNorm2d(outputs), nn.ReLU()

    class Queries(nn.Module):
        def __init__(self):
            super().__init__()
            sizes = (3, 12, 2), (12, 24, 2), (24, 32, 2), (32, 32, 1), (32, 32, 1)
            self.body = nn.Sequential(*(layer for size in sizes for layer in block(*size)))
            self.classes, self.boxes = nn.Linear(32, len(NAMES)), nn.Linear(32, 4)
            nn.init.constant_(self.classes.bias, -4)
            cells = np.indices((CELLS, CELLS))[::-1].reshape(2, -1).T
            anchors = np.hstack([(cells + 0.5) / CELLS, np.full(cells.shape, 0.25)])
            self.register_buffer("anchors", torch.tensor(anchors, dtype=torch.float32).logit())

        def forward(self, images):
            queries = self.body(images).flatten(2).transpose(1, 2)
            return self.classes(queries), (self.boxes(queries) * 0.25 + self.anchors).sigmoid()

    torch.manual_seed(0)
    images, labels, targets = map(torch.from_numpy, _scenes(2000))
    model = Queries()
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps)
    for rows in torch.randint(len(images), (steps, 16)):
        logits, boxes = model(images[rows])
        wanted, filled = targets[rows], labels[rows].any(dim=2)
        errors = (boxes - wanted)[filled].abs() / wanted[filled][:, 2:].repeat(1, 2)
        named = nn.functional.binary_cross_entropy_with_logits(
            logits, labels[rows], reduction="sum"
        )
        optimizer.zero_grad()
        ((named + 2 * errors.sum()) / filled.sum()).backward()
        optimizer.step()
        schedule.step()
    names = ["images", "pred_logits", "pred_boxes"]
    torch.onnx.export(
        model.eval(),
        images[:1],
        path,
        input_names=names[:1],
        output_names=names[1:],
        dynamic_axes={name: {0: "batch"} for name in names},
        opset_version=17,
        dynamo=False,
    )
    exported = onnx.load(path)
    onnx.helper.set_model_props(exported, {"deployval_recipe": RECIPE})
    onnx.save(exported, path)
    return path
