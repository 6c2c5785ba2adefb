from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from deployval import DeployvalError, Model
from deployval.datasets import DatasetRequest, open_dataset
from deployval.demo.shapes import NAMES
from deployval.training.items import as_truth
from tests.support.demo import MODEL, accuracy


@pytest.fixture(scope="module")
def items(shapes):
    dataset = open_dataset(DatasetRequest(shapes))
    examples = map(dataset.load, range(len(dataset)))
    return [
        (e.image[..., ::-1], {"boxes": e.truth.boxes, "labels": e.truth.classes}) for e in examples
    ]


def val(*data, **options):
    return Model(MODEL).val(*data, verbose=False, **options)


FORMS = {
    "generator": iter,
    "pillow": lambda items: [(Image.fromarray(image), target) for image, target in items],
    "floats": lambda items: [(image.transpose(2, 0, 1) / 255, target) for image, target in items],
    "batches": lambda items: [tuple(zip(*items[i : i + 7], strict=True)) for i in range(0, 60, 7)],
    "names": lambda items: [
        (i, {**t, "labels": [NAMES[c] for c in t["labels"]]}) for i, t in items
    ],
}


@pytest.mark.parametrize("form", FORMS)
def test_a_loader_scores_like_the_same_dataset_on_disk(shapes, items, form):
    assert accuracy(val(val_loader=FORMS[form](items))) == pytest.approx(accuracy(val(shapes)))


def test_a_loaders_own_class_order_is_matched_by_name(shapes, items):
    class Reversed(list):
        names = NAMES[::-1]

    loader = Reversed((image, {**t, "labels": 3 - t["labels"]}) for image, t in items)

    assert accuracy(val(val_loader=loader)) == pytest.approx(accuracy(val(shapes)))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"boxes": [[0.5, 0.5, 0.6, 0.7]], "labels": [0]}, "in pixels"),
        ({"boxes": [[50, 50, 20, 20]], "labels": [0]}, "x1, y1, x2, y2"),
        ({"boxes": [[5, 5, 20, 20]], "labels": [4]}, "labels 4"),
        ({"image_id": 0}, "the id 0"),
    ],
)
def test_targets_that_would_score_wrongly_are_refused(items, change, cause):
    with pytest.raises(DeployvalError, match=cause):
        val(val_loader=[(image, {**target, **change}) for image, target in items[:3]])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"val_loader": []}, "not both"),
        ({"val_loss": True}, "needs loss_fn"),
        ({"val_loss": True, "loss_fn": len, "augment": True}, "augment"),
    ],
)
def test_options_that_do_not_go_together_stop_the_run_before_it_starts(
    shapes, tmp_path, options, cause
):
    with pytest.raises(DeployvalError, match=cause):
        val(shapes, **options)

    assert not (tmp_path / "runs").exists()


def test_the_loss_comes_from_the_same_forward_pass_on_onnx_runtime(shapes, items):
    batches = []

    def loss_fn(outputs, targets):
        batches.append(outputs["output0"].shape[0])
        assert targets[0]["placement"].canvas == (128, 128)
        return {"objects": sum(len(target["boxes"]) for target in targets), "one": np.float32(1)}

    metrics = val(shapes, val_loss=True, loss_fn=loss_fn, batch=25)

    objects = sum(len(target["boxes"]) for _, target in items)
    assert sorted(batches) == [10, 25, 25]
    assert metrics["metrics/loss/objects"] == pytest.approx(objects / 3)
    assert metrics["metrics/loss"] == pytest.approx(objects / 3 + 1)


@pytest.mark.parametrize(
    ("task", "target", "cause"),
    [
        ("classify", [0, 0, 1, 0], "not one-hot"),
        ("classify", None, "one class"),
        ("detect", 1, "mapping with boxes, labels"),
        ("segment", {"boxes": [[1, 1, 9, 9]], "labels": [0]}, "boxes, labels, masks"),
        ("detect", {"boxes": [[1, 1, 9, 9]], "labels": [0], "iscrowd": [0, 1]}, "2 iscrowd"),
        ("depth", np.ones((20, 20)), "Pass data"),
    ],
)
def test_a_target_that_does_not_fit_the_task_is_refused(task, target, cause):
    with pytest.raises(DeployvalError, match=cause):
        as_truth(target, (20, 20), NAMES, task)


def test_a_loss_that_is_no_number_is_refused(shapes):
    with pytest.raises(DeployvalError, match="must return a number"):
        val(shapes, val_loss=True, loss_fn=lambda outputs, targets: (1.0, {}))


def test_a_spent_generator_is_refused_and_leaves_no_run(tmp_path):
    with pytest.raises(DeployvalError, match="read only once"):
        val(val_loader=iter(()))

    assert not (tmp_path / "runs").exists()


def test_a_loader_may_drop_its_last_batch_only_if_that_loses_nothing(items):
    class Loader(list):
        names = np.array(NAMES)

    loader = Loader(items)
    loader.batch_sampler = SimpleNamespace(drop_last=True, batch_size=6, sampler=range(60))
    assert val(val_loader=loader)["speed/images_seen"] == 60

    loader.batch_sampler.batch_size = 8
    with pytest.raises(DeployvalError, match="drop_last"):
        val(val_loader=loader)
