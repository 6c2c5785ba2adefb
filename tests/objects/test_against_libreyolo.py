"""LibreYOLO's own preprocessing, decoding and metrics, given the same inputs as ours."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from deployval.core.errors import RecipeError
from deployval.core.evidence import Evidence
from deployval.core.opencv import cv2
from deployval.core.predictions import ClassScores, Instances
from deployval.core.truths import ClassTruth, ImageRef
from deployval.datasets import open_dataset
from deployval.datasets.dataset import DatasetRequest
from deployval.tasks import task_class
from deployval.tasks.task import Scoring
from tests.objects.likeness import assert_same_keypoints, assert_same_rectangles, mask_difference
from tests.recipes.support import Canned, loaded, picture, predict

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]

SIDE, ROWS, NAMES = 64, 40, {0: "a", 1: "b", 2: "c"}
IMAGE = picture(41, SIDE)  # its long side fits, so validating and predicting resize it alike


@pytest.fixture
def torch(torch):
    pytest.importorskip("libreyolo")
    return torch


def random_outputs(**kinds):
    rng = np.random.default_rng(0)
    centers = rng.uniform((0.2, 0.1, 0.1, 0.1), (0.8, 0.6, 0.4, 0.3), (ROWS, 4))
    grids = np.array([cv2.resize(rng.normal(0, 3, (4, 4)), (16, 16)) for _ in range(ROWS)])
    angles = rng.uniform(-1.5, 1.5, (ROWS, 1))
    corners = np.hstack([centers[:, :2] - centers[:, 2:] / 2, centers[:, :2] + centers[:, 2:] / 2])
    values = {
        "logits": rng.normal(size=(ROWS, 3)),
        "two_logits": rng.normal(size=(ROWS, 2)),
        "scores": rng.random((ROWS, 3)),
        "centers": centers,
        "corner_pixels": corners * SIDE,
        "turned": np.hstack([centers, angles / np.pi]),
        "turned_pixels": np.hstack([centers * SIDE, angles]),
        "angles": angles,
        "mask_logits": grids,
        "mask_probabilities": 1 / (1 + np.exp(-grids)),
        "flat_points": rng.random((ROWS, 10)),
        "point_pixels": rng.random((ROWS, 5, 2)) * SIDE,
        "point_scores": rng.random((ROWS, 5)),
        "points": rng.random((ROWS, 5, 3)),
        "grouped_points": rng.uniform(-1, 1, (ROWS, 15, 8)),
        "classes": rng.normal(size=3),
    }
    return {name: values[kind][None].astype(np.float32) for name, kind in kinds.items()}


def both_predict(family, task, outputs, **settings):
    """Our prediction and theirs, once both have fed the model the same pixels."""
    from libreyolo.backends.base import BaseBackend
    from PIL import Image

    fed = []

    class Backend(BaseBackend):
        def _run_inference(self, blob):
            fed.append(np.asarray(blob))
            return [output.copy() for output in outputs.values()]

    backend = Backend(
        **dict(model_path="m.onnx", nb_classes=3, device="cpu", imgsz=SIDE, names=NAMES),
        **dict(model_family=family, model_size="s", task=task, supported_tasks=(task,)),
        **dict(default_task=task, **settings),
    )
    theirs = backend(Image.fromarray(IMAGE[..., ::-1]), conf=0.3, iou=0.4)
    metadata = dict(model_family=family, task=task, size="s", imgsz=SIDE, names=NAMES, **settings)
    texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in metadata.items()}
    engine = Canned(outputs, metadata=texts)
    with loaded(engine) as model:
        ours = predict(model, IMAGE, conf=0.3, iou=0.4)
    difference = np.abs(engine.feeds[-1]["images"] - fed[-1]).max() / np.ptp(fed[-1]) * 255
    return ours, theirs[0] if isinstance(theirs, list) else theirs, difference


QUERIES = dict(pred_logits="logits", pred_boxes="centers")
RFDETR = dict(dets="centers", labels="logits")
NAS_POSE = dict(boxes="corner_pixels", scores="scores", xy="point_pixels", conf="point_scores")


@pytest.mark.parametrize(
    ("family", "outputs", "share"),
    [
        # LibreYOLO resizes these twice, to the input and then to the image.
        ("dfine", {**QUERIES, "pred_masks": "mask_probabilities"}, 0.003),
        ("ec", {**QUERIES, "pred_masks": "mask_logits"}, 1e-4),
        ("gtr", {**QUERIES, "pred_masks": "mask_logits"}, 1e-4),
        ("rfdetr", {**RFDETR, "masks": "mask_logits"}, 1e-4),
    ],
)
def test_masks_are_libreyolos(torch, family, outputs, share):
    ours, theirs, levels = both_predict(family, "segment", random_outputs(**outputs))

    boxes = theirs.boxes
    assert mask_difference(ours, boxes.conf, boxes.cls, boxes.xyxy, theirs.masks.data) < share
    assert levels < 1.5  # it predicts with Pillow where it validates with OpenCV


@pytest.mark.parametrize(
    ("family", "outputs", "settings"),
    [
        ("ec", dict(pred_logits="two_logits", pred_keypoints="flat_points"), {}),
        ("gtr", dict(pred_logits="two_logits", pred_keypoints="flat_points"), {}),
        ("rfdetr", {**RFDETR, "keypoints": "points"}, {}),
        (
            "rfdetr",
            {**RFDETR, "keypoints": "grouped_points"},
            {"num_keypoints_per_class": [0, 5, 2]},
        ),
        ("yolonas", NAS_POSE, {}),
    ],
)
def test_keypoints_are_libreyolos(torch, family, outputs, settings):
    ours, theirs, levels = both_predict(family, "pose", random_outputs(**outputs), **settings)

    assert_same_keypoints(ours, theirs.boxes.conf, theirs.boxes.cls, theirs.keypoints.data)
    assert levels < (1 if family == "rfdetr" else 0.01)  # that one resizes floats


@pytest.mark.parametrize(
    ("family", "outputs"),
    [
        ("rtdetrv2", dict(pred_logits="logits", pred_boxes="turned")),
        ("gtr", dict(pred_logits="logits", pred_boxes="turned")),
        ("yolonas", dict(boxes="turned_pixels", scores="scores")),
    ],
)
def test_oriented_boxes_are_libreyolos(torch, family, outputs):
    ours, theirs, levels = both_predict(family, "obb", random_outputs(**outputs))

    rows = np.asarray(theirs.obb.data)
    assert_same_rectangles(ours, rows[:, 5], rows[:, 6], rows[:, :5])
    assert levels < 0.01


def test_rfdetrs_oriented_boxes_are_those_of_the_native_model(torch):
    from libreyolo.postprocess.rfdetr import postprocess

    outputs = random_outputs(**RFDETR, angles="angles")
    ours, _, _ = both_predict("rfdetr", "obb", outputs)
    native = dict(zip(("pred_boxes", "pred_logits", "pred_angles"), outputs.values(), strict=True))
    native = {name: torch.from_numpy(output) for name, output in native.items()}
    rows = postprocess(native, torch.tensor([IMAGE.shape[:2]]), 3 * ROWS)[0]["obb"].numpy()

    rows = rows[rows[:, 5] > 0.3]
    assert_same_rectangles(ours, rows[:, 5], rows[:, 6], rows[:, :5])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"crop_pct": 0.95, "interpolation": "bicubic"},
        {"resize_mode": "stretch", "norm_mean": [0.5] * 3, "norm_std": [0.5] * 3},
    ],
)
def test_classifiers_are_fed_and_read_as_libreyolo_does(torch, settings):
    outputs = random_outputs(output="classes")

    ours, theirs, levels = both_predict("resnet", "classify", outputs, **settings)

    assert levels < 0.01 and ours.scores == pytest.approx(np.asarray(theirs.probs.data), abs=1e-6)


@pytest.mark.parametrize(("family", "task"), [("hrnet", "pose"), ("rtmdet", "segment")])
def test_a_family_that_is_not_supported_is_refused_by_name(family, task):
    engine = Canned({}, metadata={"model_family": family, "task": task})

    with pytest.raises(RecipeError, match=f"{family}.* {task}"), loaded(engine):
        pass


def disturbed(truth, rng, classes):
    """Several tries at each object, some with another class."""
    rows = np.arange(len(truth)).repeat(5)
    rotated = truth.rotated[rows]
    rotated[:, :4] += rng.normal(0, 0.07, (len(rows), 4)) * rotated[:, [3]]
    rotated[:, 4] += rng.normal(0, 0.05, len(rows))
    wrong = rng.integers(classes, size=len(rows))
    found = np.where(rng.random(len(rows)) < 0.2, wrong, truth.classes[rows]).astype(np.int32)
    scores = rng.random(len(rows)).astype(np.float32)
    instances = Instances(truth.boxes[rows], scores, found, rotated=rotated.astype(np.float32))
    return instances.take(np.argsort(-scores))


@pytest.mark.parametrize("thresholds", [None, (0.3, 0.5, 0.6)])
@pytest.mark.parametrize("source", ["dota8", "drawn"])
def test_oriented_box_keys_are_libreyolos(torch, request, built, source, thresholds):
    from libreyolo.validation.obb_validator import OBBValidator

    data = built("obb")[1] if source == "drawn" else request.getfixturevalue("test_data") / source
    dataset, rng = open_dataset(DatasetRequest(data, "obb")), np.random.default_rng(0)
    examples = [dataset.load(index) for index in range(len(dataset))]
    options = {"iou_thresholds": thresholds} if thresholds else {}
    task = task_class("obb")(Scoring(task="obb", names=dataset.names, options=options))
    peer = OBBValidator.__new__(OBBValidator)
    peer.nc, peer.iou_thresholds = len(dataset.names), task.thresholds.tolist()
    peer.config = SimpleNamespace(save_json=False, save_plots=False)
    peer._gt_by_image = {
        e.ref.index: list(zip(e.truth.classes.tolist(), e.truth.rotated, strict=True))
        for e in examples
    }
    peer._init_metrics()
    rows = []
    for example in examples:
        found = disturbed(example.truth, rng, peer.nc)
        rows.append((example.ref, task.measure(found, example.truth, example.ref.size)))
        table = np.column_stack([found.rotated, found.scores, found.classes])
        peer._update_metrics([{"obb": torch.from_numpy(table)}], None, None, [example.ref.index])

    metrics = task.reduce(Evidence.from_rows(rows)).metrics

    assert 0.1 < metrics[task.main_key] < 0.95
    assert metrics == pytest.approx(peer._compute_metrics(), abs=1e-6)


@pytest.mark.parametrize("classes", [3, 40])
def test_classification_keys_are_libreyolos(torch, classes):
    from libreyolo.validation.classify_validator import ClassifyValidator

    rng = np.random.default_rng(0)
    labels = rng.integers(classes - 1, size=200)
    logits = rng.normal(size=(200, classes)) + 1.5 * np.eye(classes)[labels]
    peer = ClassifyValidator.__new__(ClassifyValidator)
    peer.config = SimpleNamespace(visualize=False)
    peer._init_metrics()
    peer._update_metrics(torch.from_numpy(logits), torch.from_numpy(labels), None)
    task = task_class("classify")(Scoring(task="classify", names=tuple(map(str, range(classes)))))
    evidence = Evidence.from_rows(
        (
            ImageRef(index, index, "", (1, 1), ""),
            task.measure(ClassScores(logits[index], np.arange(classes)), ClassTruth(label), (1, 1)),
        )
        for index, label in enumerate(labels)
    )

    assert task.reduce(evidence).metrics == pytest.approx(peer._compute_metrics(), abs=1e-12)
