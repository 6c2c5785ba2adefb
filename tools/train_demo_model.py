"""Train the demo's detector on generated drawings, and export it to ONNX.

    python tools/train_demo_model.py

Needs PyTorch and a few minutes of one CPU core. It is seeded, but another CPU or PyTorch
version rounds differently and so gives slightly different weights.
"""

from __future__ import annotations

import argparse
import io
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from deployval.core.arrays import Array, Image
from deployval.core.opencv import cv2, single_threaded
from deployval.demo import MODEL
from deployval.demo.shapes import NAMES, draw_scene

SIZE = 128
FILL = 114
STRIDE = 8
CELLS = (SIZE // STRIDE) ** 2
REACH = 16  # how far from its own center, in pixels, a cell can place a box's center
BATCH = 16
BACKGROUND = -1

RECIPE = f"""\
name: shapes
task: detect
resize: {{kind: letterbox, size: [{SIZE}, {SIZE}], anchor: center, fill: {FILL}}}
pixels: {{order: rgb, divisor: 255}}
head: {{kind: dense_boxes, layout: channels_first, boxes: centers}}
names: [{", ".join(NAMES)}]
"""


def cell_centers() -> Array:
    """x and y of every cell in input pixels, row by row: [2, CELLS]."""
    steps = np.arange(STRIDE / 2, SIZE, STRIDE, dtype=np.float32)
    return np.stack(np.meshgrid(steps, steps)).reshape(2, CELLS)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, features: Tensor) -> Tensor:
        return self.norm(self.conv(features)).relu()


class Head(nn.Module):
    """One box and one probability per class for each cell: [batch, 4 + classes, CELLS]."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.centers = nn.Conv2d(inputs, 2, 1)
        self.sizes = nn.Conv2d(inputs, 2, 1)
        self.classes = nn.Conv2d(inputs, len(NAMES), 1)
        # Start from what is usual: a smallish box, and no object.
        nn.init.constant_(self.sizes.bias, -1.5)
        nn.init.constant_(self.classes.bias, -4.0)
        self.register_buffer("origins", torch.from_numpy(cell_centers() - REACH)[None])

    def forward(self, features: Tensor) -> Tensor:
        centers, sizes, scores = (
            conv(features).reshape(-1, conv.out_channels, CELLS).sigmoid()
            for conv in (self.centers, self.sizes, self.classes)
        )
        boxes = torch.cat([centers * (2.0 * REACH) + self.origins, sizes * float(SIZE)], dim=1)
        return torch.cat([boxes, scores], dim=1)


class Detector(nn.Module):
    """Predicts at stride 8, with a branch at stride 16 that sees the whole of a large shape."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = Block(3, 16, stride=2)
        self.down4 = Block(16, 16, stride=2)
        self.down8 = Block(16, 32, stride=2)
        self.detail = Block(32, 32)
        self.down16 = Block(32, 40, stride=2)
        self.context1 = Block(40, 40)
        self.context2 = Block(40, 40)
        self.lateral = Block(40, 32, kernel=1)
        self.merge = Block(32, 32)
        self.head = Head(32)

    def forward(self, images: Tensor) -> Tensor:
        detail = self.detail(self.down8(self.down4(self.stem(images))))
        context = self.lateral(self.context2(self.context1(self.down16(detail))))
        return self.head(self.merge(detail + functional.interpolate(context, scale_factor=2.0)))


def letterbox(image: Image, boxes: Array) -> tuple[Image, Array]:
    """The RGB input, and the corner boxes in its pixels.

    Kept apart from deployval's own resizing, so that the model cannot learn a fault in it.
    """
    extent = np.array(image.shape[1::-1])
    fitted = np.round(extent * SIZE / extent.max()).astype(int)
    (width, height), (left, top) = fitted.tolist(), (SIZE - fitted) // 2
    canvas = np.full((SIZE, SIZE, 3), FILL, np.uint8)
    canvas[top : top + height, left : left + width] = cv2.resize(image, (width, height))[..., ::-1]
    return canvas, boxes * np.tile(fitted / extent, 2) + (left, top, left, top)


def assign_cells(boxes: Array, classes: Array) -> tuple[Array, Array]:
    """Each cell's box (center and size) and class: the nearest object's, if it is close."""
    centers, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    distances = np.abs(centers[:, :, None] - cell_centers()).max(axis=1)
    nearest = distances.argmin(axis=0)
    radii = np.clip(sizes.min(axis=1) / 3, 0.75 * STRIDE, 1.5 * STRIDE)
    close = distances.min(axis=0) <= radii[nearest]
    return np.hstack([centers, sizes])[nearest], np.where(close, classes[nearest], BACKGROUND)


def draw_pool(count: int, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """Inputs, and every cell's target box and class."""
    # The spawn key keeps this stream apart from those of the plain seeds that datasets use.
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(1,)))
    images = np.empty((count, SIZE, SIZE, 3), np.uint8)
    cell_boxes = np.empty((count, CELLS, 4), np.float32)
    cell_classes = np.empty((count, CELLS), np.int64)
    for index in range(count):
        image, boxes, classes = draw_scene(rng)
        if index % 2:  # datasets are saved as JPEG, which blurs the edges of colors
            image = cv2.imdecode(cv2.imencode(".jpg", image)[1], cv2.IMREAD_COLOR)
        images[index], boxes = letterbox(image, boxes)
        cell_boxes[index], cell_classes[index] = assign_cells(boxes, classes)
    return torch.from_numpy(images), torch.from_numpy(cell_boxes), torch.from_numpy(cell_classes)


def paired_iou(boxes: Tensor, others: Tensor) -> Tensor:
    """IoU row by row, of boxes given by center and size."""
    sizes, other_sizes = boxes[:, 2:], others[:, 2:]
    overlap = (sizes + other_sizes) / 2 - (boxes[:, :2] - others[:, :2]).abs()
    shared = overlap.minimum(sizes.minimum(other_sizes)).clamp(min=0).prod(dim=1)
    return shared / (sizes.prod(dim=1) + other_sizes.prod(dim=1) - shared)


def detection_loss(output: Tensor, cell_boxes: Tensor, cell_classes: Tensor) -> Tensor:
    boxes, scores = output.transpose(1, 2).split([4, len(NAMES)], dim=2)
    on_object = cell_classes != BACKGROUND
    found, wanted = boxes[on_object], cell_boxes[on_object]
    iou = paired_iou(found, wanted)
    # IoU alone gives no gradient while two boxes are apart.
    box_loss = (1 - iou).sum() + ((found - wanted).abs() / wanted[:, 2:3]).mean(dim=1).sum()
    # Scores learn their box's IoU, so that NMS keeps the best box.
    targets = torch.zeros_like(scores)
    targets[on_object] = (
        functional.one_hot(cell_classes[on_object], len(NAMES)) * iou.detach()[:, None]
    )
    class_loss = functional.binary_cross_entropy(scores, targets, reduction="sum")
    return (2 * box_loss + class_loss) / on_object.sum()


def train(scenes: int, epochs: int, seed: int) -> Detector:
    torch.manual_seed(seed)
    images, cell_boxes, cell_classes = draw_pool(scenes, seed)
    model = Detector().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    steps = -(-scenes // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, epochs * steps, pct_start=0.1)
    for epoch in range(1, epochs + 1):
        total = 0.0
        for batch in torch.randperm(scenes).split(BATCH):
            output = model(images[batch].permute(0, 3, 1, 2) / 255)
            loss = detection_loss(output, cell_boxes[batch], cell_classes[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch}/{epochs}: loss {total / steps:.3f}", flush=True)
    return model.to(memory_format=torch.contiguous_format).eval()


def tidy_weights(graph: onnx.GraphProto) -> None:
    """Make constants initializers, as quantizers expect, and name weights after their layers."""
    for node in [node for node in graph.node if node.op_type == "Constant"]:
        graph.initializer.append(node.attribute[0].t)
        graph.initializer[-1].name = node.output[0]
        graph.node.remove(node)
    weights = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Conv":
            layer = ".".join(node.name.split("/")[1:-1])
            for position, role in ((1, "weight"), (2, "bias")):
                weights[node.input[position]].name = f"{layer}.{role}"
                node.input[position] = f"{layer}.{role}"


def export(model: Detector, path: Path) -> None:
    buffer = io.BytesIO()
    # The tracing exporter writes opset 17 directly, and records no source paths.
    torch.onnx.export(
        model,
        (torch.zeros(1, 3, SIZE, SIZE),),
        buffer,
        dynamo=False,
        opset_version=17,
        input_names=["images"],
        output_names=["output0"],
        dynamic_axes={"images": {0: "batch"}, "output0": {0: "batch"}},
    )
    exported = onnx.load_from_string(buffer.getvalue())
    exported.ir_version = 8
    # The exporter leaves these two sizes symbolic, though only the batch varies.
    _, channels, cells = exported.graph.output[0].type.tensor_type.shape.dim
    channels.dim_value, cells.dim_value = 4 + len(NAMES), CELLS
    tidy_weights(exported.graph)
    onnx.helper.set_model_props(exported, {"deployval_recipe": RECIPE})
    onnx.checker.check_model(exported, full_check=True)
    onnx.save(exported, path)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train and export the demo's detector.")
    parser.add_argument("--output", type=Path, default=MODEL)
    parser.add_argument("--scenes", type=int, default=5000)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    with single_threaded():
        export(train(options.scenes, options.epochs, options.seed), options.output)
    print(f"Wrote {options.output} ({options.output.stat().st_size / 1000:.0f} KB)")


if __name__ == "__main__":
    main()
