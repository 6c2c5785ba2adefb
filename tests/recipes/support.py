"""Pictures, stand-in engines and comparisons for the tests of recipes."""

from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from deployval.core.limits import Limits
from deployval.core.opencv import cv2
from deployval.core.option_parsing import parse_options
from deployval.pipeline.clock import Clock
from deployval.pipeline.loading import load_model
from deployval.recipes.feed import Feeder
from deployval_engines.protocol import EngineInfo, TensorSpec


def picture(height, width, seed=0):
    """Smooth blobs with fine noise, so that every resize filter gives other pixels."""
    random = np.random.RandomState(seed)
    blobs = cv2.resize(random.randint(0, 226, (5, 7, 3), np.uint8), (width, height))
    return blobs + random.randint(0, 30, blobs.shape, np.uint8)


PICTURES = [picture(211, 347), picture(93, 58, seed=1)]


@dataclass
class Canned:
    """An engine that gives the same outputs whatever it is fed."""

    outputs: dict
    inputs: dict = field(default_factory=lambda: {"images": (1, 3, 64, 64)})
    metadata: dict = field(default_factory=dict)
    dtypes: dict = field(default_factory=dict)
    files: tuple = ()
    feeds: list = field(default_factory=list)

    @property
    def info(self):
        inputs = [TensorSpec(k, self.dtypes.get(k, "float32"), v) for k, v in self.inputs.items()]
        outputs = [TensorSpec(name, out.dtype.name, None) for name, out in self.outputs.items()]
        return EngineInfo(
            "canned", "1", "cpu", "fp32", tuple(inputs), tuple(outputs), self.metadata, self.files
        )

    def infer(self, feed):
        self.feeds.append({name: array.copy() for name, array in feed.items()})
        return {name: output.copy() for name, output in self.outputs.items()}

    def close(self):
        pass


@contextmanager
def loaded(source, **options):
    with load_model(source, parse_options({"workers": 0, "threads": 1, **options})) as model:
        yield model


def tensor_for(model, image):
    feed, _ = Feeder(model.recipe, model.engine.info.inputs)([image], 1)
    return next(iter(feed.values())).copy()


def predict(model, image, **limits):
    return model.predictor(Limits(**limits))([image], Clock())[0]


def assert_same_boxes(ours, boxes, scores, classes, pixels=0.01, score=1e-5):
    """The same detections, in any order, and not none."""
    boxes, scores, classes = np.asarray(boxes), np.asarray(scores), np.asarray(classes)
    assert len(ours) == len(scores) > 0
    alike = (
        (np.abs(ours.boxes[:, None] - boxes).max(axis=2) <= pixels)
        & (np.abs(ours.scores[:, None] - scores) <= score)
        & (ours.classes[:, None] == classes)
    )
    assert alike.any(axis=0).all() and alike.any(axis=1).all()


def liven(network, side, channels=3, brightest=1):
    """Untrained weights give every anchor the same score. Fresh statistics spread the scores."""
    import torch

    images = np.stack([picture(side, side, seed) for seed in range(4 if side > 64 else 16)])
    images[::2, side * 2 // 3 :] = 114  # as padding is
    example = torch.from_numpy(images[..., :channels]).permute(0, 3, 1, 2) * (brightest / 255)
    norms = [layer for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    network.eval()
    for layer in norms:
        layer.momentum = None
        layer.reset_running_stats()
        torch.nn.init.constant_(layer.weight, 0.3)
        layer.train()
    with torch.no_grad():
        network(example)
    return network.eval()


def rgb(image):
    return np.ascontiguousarray(image[..., ::-1])
