import json
from types import SimpleNamespace

import numpy as np
import pytest

from deployval.recipes.makers.libreyolo import FAMILIES
from tests.recipes.support import (
    PICTURES,
    Canned,
    assert_same_boxes,
    liven,
    loaded,
    picture,
    predict,
    tensor_for,
)

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]

SIDE = 128
QUERIES = "dfine deim rtdetr rtdetrv2 rtdetrv4 deimv2 tinyformer gtr ec"
SPARSE_QUERIES = "lwdetr deformable_detr dinodetr"
# Where LibreYOLO feeds an export differently from the native model, the native way is right.
NATIVE_PREPROCESSORS = {
    "yolo7": "YOLO9",
    "yolo1": "DFINE",
    **dict.fromkeys(("yolo2", "yolo3", "yolo4"), "Darknet"),
    **dict.fromkeys(("faster_rcnn", "mask_rcnn"), "FasterRCNN"),
    "retinanet": "RetinaNet",
    "fcos": "FCOS",
    "ssd": "SSD",
}


@pytest.fixture
def libreyolo(torch):
    return pytest.importorskip("libreyolo")


def their_tensor(backend, image, side):
    from libreyolo.data.cache import ImageCacheMixin
    from libreyolo.validation import preprocessors

    native = NATIVE_PREPROCESSORS.get(backend.model_family)
    step = (
        getattr(preprocessors, f"{native}ValPreprocessor")((side, side))
        if native
        else backend._get_val_preprocessor(side)
    )
    if not step.wants_unresized_image:
        image = ImageCacheMixin._resize_decoded(SimpleNamespace(img_size=(side, side)), image)
    tensor = step(image, np.zeros((0, 5)), (side, side))[0]
    scaled = step.custom_normalization or not step.normalize or tensor.max() <= 1
    return tensor[None] if scaled else tensor[None] / 255


def assert_like_libreyolo(model, backend, side, images=PICTURES):
    for image in images:
        tensor = tensor_for(model, image)
        theirs = their_tensor(backend, image, side)
        np.testing.assert_allclose(tensor, theirs, atol=2e-5 * np.abs(theirs).max())
        outputs = model.engine.infer({model.engine.info.inputs[0].name: tensor})
        ratio = side / max(image.shape[:2]) if backend.model_family == "efficientdet" else None
        found = backend._postprocess(
            list(outputs.values()), 0.001, 0.6, image.shape[1::-1], side, ratio=ratio
        )
        assert_same_boxes(predict(model, image), found["boxes"], found["scores"], found["classes"])


def backend_of(family, size, classes, side):
    from libreyolo.backends.base import BaseBackend

    class Decoder(BaseBackend):
        _dynamic_spatial_axes = True

        def _run_inference(self, blob):
            raise AssertionError

    names = {index: f"c{index}" for index in range(classes)}
    return Decoder(
        model_path="", nb_classes=classes, device="cpu", imgsz=side, names=names,
        model_family=family, model_size=size,
    )  # fmt: skip


def random_outputs(family, classes, side, canvas):
    """Outputs in the family's layout, with more candidates than any of its caps allows."""
    random = np.random.RandomState(0)

    def cells(*strides):
        return [-(-canvas[0] // stride) * -(-canvas[1] // stride) for stride in strides]

    def boxes(count):
        centers, halves = (
            random.uniform(0.05, 0.6, (count, 2)),
            random.uniform(0.02, 0.4, (count, 2)),
        )
        return np.hstack([centers - halves, centers + halves]) * side

    def scores(count):
        return random.rand(count, classes) ** 8

    def table(count):
        return np.hstack([boxes(count), scores(count)])

    def queries(width):
        return random.normal(-3, 2, (60, width)), random.uniform(0.1, 0.9, (60, 4))

    count, levels = sum(cells(8, 16, 32)), cells(8, 16, 32, 64, 128)
    best_first = -np.sort(-random.rand(100))
    labels = random.randint(0, classes, 100)
    named = ("pred_logits", "pred_boxes")
    layouts = {
        "yolo1 yolo2 yolo3 yolo4 yolo7 yolo9 yolo9_p2 yolo9_e2e": {"output": table(count).T},
        "yolox": {"output": np.hstack([abs(boxes(count)), random.rand(count, 1), scores(count)])},
        "rtmdet": {"output": table(count)},
        "picodet": {"output": table(sum(cells(8, 16, 32, 64)))},
        "ppyoloe yolonas": {"boxes": boxes(count * 4), "scores": scores(count * 4)},
        QUERIES: dict(zip(named, queries(classes), strict=True)),
        SPARSE_QUERIES: dict(zip(named, queries(91), strict=True)),
        "detr": dict(zip(named, queries(92), strict=True)),
        "rfdetr": dict(zip(("dets", "labels"), queries(91)[::-1], strict=True)),
        "retinanet": {"output": table(9 * sum(levels))},
        "fcos": {"output": np.insert(table(sum(levels)), 4, np.repeat(range(5), levels), axis=1)},
        "ssd": {"output": table(8732).T},
        "efficientdet": {"output": np.column_stack([boxes(100), best_first, labels - 1])},
        "centernet": {"output": np.column_stack([boxes(100), best_first, labels])},
    }
    if family.endswith("rcnn"):
        return {"boxes": boxes(100).astype("f4") / 2, "scores": best_first, "labels": labels}
    outputs = next(found for families, found in layouts.items() if family in families.split())
    return {name: output[None].astype(np.float32) for name, output in outputs.items()}


class AnySize(Canned):
    def infer(self, feed):
        family, classes = self.metadata["model_family"], int(self.metadata["nc"])
        return random_outputs(
            family, classes, int(self.metadata["imgsz"]), feed["images"].shape[2:]
        )


@pytest.mark.parametrize(
    ("family", "size"), [*((family, "s") for family in FAMILIES), ("deimv2", "n"), ("lwdetr", "t")]
)
def test_every_family_is_fed_and_read_as_their_functions_do(libreyolo, family, size):
    classes = 80 if family in [*SPARSE_QUERIES.split(), "detr", "rfdetr"] else 6
    side = {"ssd": 300, "yolonas": 640}.get(family, SIDE)
    backend = backend_of(family, size, classes, side)
    if family in ("yolo1", "yolo2", "yolo3", "yolo4", "yolo7", "yolo9_p2"):
        # Their export path suppresses across classes for these, unlike the native models.
        backend._build_result = backend_of("yolo9", size, classes, side)._build_result
    metadata = {"model_family": family, "size": size, "nc": str(classes), "imgsz": str(side)}
    engine = AnySize(
        {}, {"images": (1, 3, None, None)}, metadata | {"names": json.dumps(backend.names)}
    )
    with loaded(engine) as model:
        assert_like_libreyolo(model, backend, side)


def untrained(torch, libreyolo, maker, size, side=64):
    live = getattr(libreyolo, maker)(None, size=size, nb_classes=3, device="cpu")
    for name, bias in live.model.named_parameters():
        if name.endswith("bias") and bias.min() < -3:
            torch.nn.init.constant_(bias, -1)
    liven(live.model, side, brightest=255 if maker == "LibreYOLOX" else 1)
    return live


@pytest.mark.parametrize(
    ("maker", "size", "side"), [("LibreYOLO9", "t", 64), ("LibreYOLOX", "n", 64)]
)
def test_a_live_model_its_checkpoint_and_its_export_agree(torch, libreyolo, maker, size, side):
    live = untrained(torch, libreyolo, maker, size, side)
    live.save("best.pt")
    live.export(format="onnx", output_path="best.onnx", imgsz=side, simplify=False)
    weights = {name: value.clone() for name, value in live.model.state_dict().items()}

    with loaded("best.onnx") as export:
        assert_like_libreyolo(export, libreyolo.LibreYOLO("best.onnx"), side)
        feed = {"images": tensor_for(export, PICTURES[0])}
        right = export.engine.infer(feed)
    for source in ("best.pt", live):
        with loaded(source, imgsz=side) as model:
            assert model.recipe == export.recipe
            assert model.engine.info.metadata == export.engine.info.metadata
            assert model.engine.info.inputs == export.engine.info.inputs
            found = model.engine.infer(feed)
        assert list(found) == list(right)
        np.testing.assert_allclose(found["output"], right["output"], rtol=1e-3, atol=1e-3)
    assert all(torch.equal(value, weights[k]) for k, value in live.model.state_dict().items())


def test_an_export_with_nms_is_scored_on_its_raw_output_unless_its_rows_are_asked_for(
    torch, libreyolo
):
    live = untrained(torch, libreyolo, "LibreYOLO9", "t")
    live.export(format="onnx", output_path="nms.onnx", imgsz=64, simplify=False, nms=True)
    backend, image = libreyolo.LibreYOLO("nms.onnx"), picture(64, 40)
    with loaded("nms.onnx") as model:
        assert_like_libreyolo(model, backend, 64)
        assert "below 0.25 " in model.match.assumptions[-1]
        recipe = model.match.assumptions[0].split()[-1].rstrip(".")
    with loaded("nms.onnx", recipe=recipe) as model:
        rows = model.engine.infer({"images": tensor_for(model, image)})["output"][0]
        np.testing.assert_array_equal(predict(model, image).scores, rows[rows[:, 4] > 0, 4])
    assert rows[0, 4] > 0.25


def test_a_checkpoint_of_a_family_with_an_export_wrapper_finds_what_they_find(torch, libreyolo):
    live = libreyolo.LibreDFINE(None, size="n", nb_classes=3, device="cpu")
    live.save("best.pt")
    with loaded("best.pt", imgsz=256) as model:
        assert [spec.name for spec in model.engine.info.outputs] == ["pred_logits", "pred_boxes"]
        assert_like_libreyolo(model, backend_of("dfine", "n", 3, 256), 256, PICTURES[:1])


@pytest.mark.parametrize(
    ("maker", "size", "task", "output"),
    [
        ("LibreMobileNetV4", "s", "classify", "output"),
        ("LibrePIDNet", "s", "semantic", "semantic_logits"),
        ("LibreTEED", "t", "edge", "edges"),
    ],
)
def test_checkpoints_for_other_tasks_open_as_their_exports(libreyolo, maker, size, task, output):
    getattr(libreyolo, maker)(None, size=size, device="cpu").save("best.pt")
    with loaded("best.pt", imgsz=64) as model:
        assert model.recipe.task == task
        assert list(model.engine.infer({"images": tensor_for(model, PICTURES[0])})) == [output]
