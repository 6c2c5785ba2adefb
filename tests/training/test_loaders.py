from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from deployval import DeployvalError, Model, val_fn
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


@pytest.mark.parametrize("options", [{"workers": 2}, {"workers": 0, "batch": 4}])
def test_a_loader_may_refill_one_buffer_and_one_target(items, options):
    padded = [(np.zeros((400, 400, 3), np.uint8), target) for _, target in items[:12]]
    for (canvas, _), (image, _) in zip(padded, items, strict=False):
        canvas[: image.shape[0], : image.shape[1]] = image[:400, :400]

    def refilling():
        buffer, labels = np.empty((400, 400, 3), np.uint8), {}
        for image, target in padded:
            buffer[:] = image
            labels.update(target)
            yield buffer, labels

    assert accuracy(val(val_loader=refilling(), **options)) == accuracy(val(val_loader=padded))


def test_an_image_that_is_listed_as_left_out_of_a_loader_is_not_scored(items):
    class Loader(list):
        dataset = SimpleNamespace(coco=SimpleNamespace())

    sizes = [dict(zip(("height", "width"), i.shape, strict=False)) for i, _ in items[:3]]
    boxes = [[5, 5, 20, 20], [5, 5, -20, 20], [5, 5, 20, 20]]
    Loader.dataset.coco.dataset = {
        "images": [{"id": n, "file_name": f"{n}.jpg", **size} for n, size in enumerate(sizes)],
        "categories": [{"id": n, "name": name} for n, name in enumerate(NAMES)],
        "annotations": [
            {"id": n, "image_id": n, "category_id": 0, "bbox": box} for n, box in enumerate(boxes)
        ],
    }
    model = Model(MODEL, verbose=False, skip_bad=True)

    model.val(val_loader=Loader((image, {"image_id": n}) for n, (image, _) in enumerate(items[:3])))

    assert [image.id for image in model.last_run.evidence.images] == [0, 2]
    assert [entry.index for entry in model.last_run.record.skipped] == [1]


def test_a_taken_folder_is_refused_before_a_generator_is_spent(items):
    val(val_loader=items[:2], save_dir="out")
    generator = iter(items)

    with pytest.raises(DeployvalError, match="already holds"):
        val(val_loader=generator, save_dir="out")

    assert len(list(generator)) == 60


@pytest.mark.parametrize("option", [{"split": "test"}, {"images": "pictures"}])
def test_options_that_a_loader_would_ignore_are_refused(items, option):
    with pytest.raises(DeployvalError, match="brings its own"):
        val(val_loader=items, **option)


@pytest.mark.parametrize("option", [{"iou": 0.5}, {"imgsz": 320}, {"shard": "1/2"}])
def test_options_that_a_training_hook_would_ignore_are_refused(option):
    with pytest.raises(DeployvalError, match=next(iter(option))):
        val_fn(lambda outputs, sizes: [], **option)
