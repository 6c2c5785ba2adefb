import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from deployval import Model
from deployval.core.errors import RecipeError
from deployval.recipes.makers.torchvision import TORCHVISION
from deployval.recipes.makers.ultralytics import DETECT
from deployval.recipes.recognition import choose_recipe, resolve_recipe
from tests.recipes.support import Canned, loaded, picture, predict
from tests.support.demo import MAP, MODEL

RANDOM = np.random.RandomState(0)
CELLS = 64 + 16 + 4  # on the 64x64 canvas
NAMES = {"names": "{0: 'a', 1: 'b', 2: 'c'}"}
ULTRALYTICS = {"author": "Ultralytics", "task": "detect", "imgsz": "[64, 64]", **NAMES}


def centers(count):
    return RANDOM.uniform(1, 63, (count, 4))


def corners(count):
    return np.sort(centers(count), axis=1)


def rows(*columns):
    """Whole numbers stand for that many columns of scores."""
    count = next(len(column) for column in columns if not isinstance(column, int))
    parts = [RANDOM.rand(count, c) if isinstance(c, int) else c for c in columns]
    return np.column_stack(parts)[None].astype(np.float32)


def columns(*parts):
    return rows(*parts).transpose(0, 2, 1)


def ids(count):
    return RANDOM.randint(0, 3, count)


def logits(count, width):
    return RANDOM.normal(0, 2, (count, width))


COUNTED = {
    "det_classes": ids(9)[None].astype(np.int32),
    "det_scores": RANDOM.rand(1, 9).astype(np.float32),
    "num_dets": np.array([[5]], np.int32),
    "det_boxes": rows(corners(9)),
}
LISTS = {"7": rows(corners(9))[0], "8": RANDOM.rand(9).astype("f4"), "9": ids(9)}
BY_STRIDE = {f"{n}x{w}": rows(RANDOM.rand(n, w)) for w in (3, 32) for n in (64, 16, 4, 1)}
SIZED = {"images": (1, 3, 64, 64), "orig_target_sizes": (1, 2)}
BARE = [
    ("ultralytics", Canned({"output0": columns(centers(CELLS), 3)})),
    ("ultralytics", Canned({"y": columns(centers(50) / 64, 3)})),
    ("ultralytics_transposed", Canned({"output0": rows(centers(21), 80)}, {"x": (1, 3, 32, 32)})),
    ("ultralytics_final", Canned({"output0": rows(corners(300), 1, ids(300))})),
    ("ultralytics_rtdetr", Canned({"output0": rows(centers(300) / 64, 1, ids(300))})),
    ("yolo9", Canned({"output": columns(corners(CELLS), 3)})),
    ("yolov5", Canned({"output0": rows(centers(3 * CELLS), 4)})),
    ("yolov5", Canned({"output0": rows(centers(3 * CELLS), 2)})),
    ("yolov7", Canned({"output": rows(centers(3 * CELLS), 4)})),
    ("yolov7_nms", Canned({"output": rows(np.zeros(5), corners(5), ids(5), 1)[0]})),
    ("yolox", Canned({"output": rows(logits(CELLS, 4), 4)})),
    ("yolox_decoded", Canned({"output": rows(centers(CELLS), 4)})),
    ("nanodet_plus", Canned({"output": rows(3, logits(CELLS + 1, 32))})),
    ("nanodet", Canned({f"{n}": rows(3, logits(n, 32)) for n in (64, 16, 4)})),
    ("nanodet", Canned({f"{n}{w}": rows(RANDOM.rand(n, w)) for n in (64, 16, 4) for w in (3, 32)})),
    ("dfine", Canned({"0": ids(9)[None], "1": rows(corners(9)), "2": RANDOM.rand(1, 9)}, SIZED)),
    ("efficient_nms", Canned(COUNTED)),
    ("torchvision", Canned(LISTS, {"image": (3, None, None)})),
    ("rfdetr", Canned({"dets": rows(centers(9) / 64), "labels": rows(logits(9, 4))})),
    ("detr", Canned({"logits": rows(logits(9, 92)), "pred_boxes": rows(centers(9) / 64)})),
    (
        "dfine",
        Canned(
            {"labels": ids(9)[None], "boxes": rows(corners(9)), "scores": RANDOM.rand(1, 9)}, SIZED
        ),
    ),
]


@pytest.mark.parametrize(("name", "engine"), BARE, ids=[name for name, _ in BARE])
def test_a_model_without_metadata_is_told_by_its_outputs_and_says_what_it_assumed(name, engine):
    with loaded(engine) as model:
        assert model.recipe.name == name
        assert model.match.assumptions
        found = predict(model, picture(64, 64))
    assert len(found) and (found.boxes[:, 2:] - found.boxes[:, :2]).max() > 8


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ({"y": rows(centers(CELLS), 3)}, "fit equally: ultralytics_transposed .* yolox_decoded"),
        ({"output0": columns(corners(CELLS), 3)}, "fit equally: yolo9 .* ultralytics "),
        (
            {"logits": rows(logits(9, 4)), "pred_boxes": rows(centers(9))},
            "equally: detr .* hf_rt_detr",
        ),
        ({"y": columns(logits(CELLS, 4), 4)}, "No recipe"),  # YOLOX's offsets, transposed
        ({"outputs": rows(centers(CELLS), np.ones(CELLS), 3)}, "No recipe"),  # YOLOv6
        (BY_STRIDE, "fit equally: nanodet_plus .* picodet"),
        ({"output0": columns(centers(CELLS), 1, centers(CELLS))}, r"No recipe .* \[1, 9, 84\]"),
        (
            {f"{n}": np.zeros((1, 3, n, n, 8), "f4") for n in (8, 4, 2)},
            "anchors are not in the file",
        ),
    ],
)
def test_what_cannot_be_told_is_not_guessed(outputs, message):
    with pytest.raises(RecipeError, match=message):
        choose_recipe(Canned(outputs))


@pytest.mark.parametrize(
    ("box", "size"),
    [
        ([32, 48, 48, 56], (64, 64)),
        ([32 / 64, 48 / 64, 48 / 64, 56 / 64], (64, 64)),
        ([40, 52, 16, 8], (64, 64)),
        ([40 / 64, 52 / 64, 16 / 64, 8 / 64], (64, 64)),
        # Here 300 rows are also as many as there are cells, or anchors.
        ([32, 48, 48, 56], (192, 320)),
        ([32, 48, 48, 56], (128, 160)),
    ],
)
def test_final_rows_are_read_as_corners_or_centers_in_pixels_or_shares(box, size):
    table = np.zeros((1, 300, 6), np.float32)
    table[0, 0] = [*box, 0.9, 1]
    with loaded(Canned({"output0": table}, {"images": (1, 3, *size)})) as model:
        found = predict(model, picture(*size))
    assert (found.boxes.tolist(), found.classes.tolist()) == ([[32, 48, 48, 56]], [1])


def test_picodet_is_fed_rgb_and_its_boxes_start_from_the_cells_centers():
    outputs = {name: np.zeros_like(output) for name, output in BY_STRIDE.items()}
    outputs["64x3"][0, 3 * 8 + 4, 2] = 0.9  # the cell whose center is at 36, 28
    outputs["64x32"][0, :, 1::8] = 50  # every side is one cell away
    engine = Canned(outputs, {"image": (1, 3, 64, 64)})
    with loaded(engine) as model:
        found = predict(model, np.full((64, 64, 3), (0, 0, 255), np.uint8))
    np.testing.assert_allclose(found.boxes, [[28, 20, 44, 36]], atol=1e-4)
    assert engine.feeds[-1]["image"][0, 0, 0, 0] == pytest.approx((1 - 0.485) / 0.229)


def test_a_size_that_is_only_the_usual_one_is_pointed_out():
    engine = Canned({"output0": columns(centers(50), 3)}, {"images": (1, 3, None, None)})
    assert "640x640 is assumed" in choose_recipe(engine).assumptions[-1]
    assert len(choose_recipe(engine, size=(64, 64)).assumptions) == 1


def test_a_bare_export_keeps_its_own_layout_beside_a_channels_last_reference():
    outputs = {"output0": columns(centers(CELLS), 3)}
    reference = choose_recipe(Canned(outputs, {"x": (1, 64, 64, 3)})).recipe
    assert choose_recipe(Canned(outputs), fallback=reference).recipe.pixels.layout == "nchw"


@pytest.mark.parametrize(
    ("metadata", "name"),
    [
        ({**ULTRALYTICS, "end2end": "False"}, "ultralytics"),
        ({"model_family": "dfine", "imgsz": "64"}, "libreyolo_dfine"),
    ],
)
def test_metadata_decides_without_running_the_model(metadata, name):
    engine = Canned({"output0": columns(centers(CELLS), 3)}, metadata=metadata)
    assert choose_recipe(engine).recipe.name == name
    assert not engine.feeds


@pytest.mark.parametrize(
    ("outputs", "kind"),
    [
        ({"output0": columns(centers(CELLS), 3)}, "DenseBoxes"),
        ({"output0": rows(corners(300), 1, ids(300))}, "FinalRows"),
        (COUNTED, "BoxLists"),
    ],
)
def test_an_older_or_edited_ultralytics_export_is_read_by_its_outputs(outputs, kind):
    assert type(choose_recipe(Canned(outputs, metadata=ULTRALYTICS)).recipe.head).__name__ == kind


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"model_family": "domedetr"}, "'domedetr'"),
        ({"model_family": "yolo9", "deepstream": "true"}, "DeepStream"),
    ],
)
def test_a_libreyolo_export_that_is_not_supported_is_refused_by_name(metadata, message):
    with pytest.raises(RecipeError, match=message):
        choose_recipe(Canned({}, metadata=metadata))


def test_a_uint8_channels_last_export_is_fed_as_such():
    outputs = {"output0": columns(centers(CELLS), 3)}
    engine = Canned(outputs, {"x": (1, 64, 64, 3)}, dtypes={"x": "uint8"})
    image = picture(64, 64)
    with loaded(engine) as model:
        predict(model, image)
    np.testing.assert_array_equal(engine.feeds[-1]["x"][0], image[..., ::-1])
    assert "uint8" in model.match.assumptions[-1]


@pytest.mark.parametrize(
    ("reference", "engine", "head"),
    [
        (DETECT, Canned({"y": columns(corners(CELLS), 3)}), DETECT.head),
        (DETECT, BARE[3][1], None),
        (TORCHVISION, Canned(LISTS, {"image": (3, None, None)}), None),
    ],
)
def test_a_bare_export_is_fed_as_its_reference_and_read_as_its_outputs_need(
    reference, engine, head
):
    recipe = choose_recipe(engine, fallback=reference).recipe
    assert type(recipe.resize) is type(reference.resize)
    assert recipe.head == (head or choose_recipe(engine).recipe.head)


@pytest.mark.parametrize("reference", ["ultralytics", "yolov5"])
def test_a_bare_model_of_another_family_is_not_fed_as_the_reference_is(reference):
    engine = Canned({"output": rows(logits(CELLS, 4), 4)})
    assert choose_recipe(engine, fallback=resolve_recipe(reference)).recipe.name == "yolox"


def test_nms_that_was_traced_for_one_image_is_not_given_a_larger_batch():
    metadata = {**ULTRALYTICS, "batch": "2", "args": "{'nms': True, 'dynamic': True}"}
    with loaded(Canned({}, {"images": (None, 3, None, None)}, metadata), batch=8) as model:
        assert model.batch == 2


@pytest.mark.parametrize("folder", [".", "onnx"])
def test_a_hugging_face_export_obeys_the_files_beside_it(folder):
    Path("config.json").write_text(
        json.dumps({"model_type": "rt_detr", "id2label": {"1": "b", "0": "a"}})
    )
    settings = {"do_normalize": False, "image_mean": [0.5] * 3, "size": {"height": 32, "width": 48}}
    Path("preprocessor_config.json").write_text(json.dumps(settings), encoding="utf-8-sig")
    outputs = {"pred_boxes": rows([[0.5, 0.5, 0.5, 0.5]]), "logits": rows([[-20, 0]])}
    engine = Canned(outputs, {"pixel_values": (1, 3, None, None)}, files=(f"{folder}/model.xml",))
    with loaded(engine) as model:
        found = predict(model, np.full((100, 200, 3), 51, np.uint8))
    assert model.recipe.names == ("a", "b")
    np.testing.assert_allclose(engine.feeds[-1]["pixel_values"], np.full((1, 3, 32, 48), 0.2))
    assert (found.boxes.tolist(), found.classes.tolist()) == ([[50, 25, 150, 75]], [1])


@pytest.mark.parametrize(
    ("mask", "kind"), [({}, "stretch"), ({"pixel_mask": (1, 64, 64)}, "letterbox")]
)
def test_a_detr_that_was_exported_at_one_size_is_padded_only_if_it_takes_a_mask(mask, kind):
    engine = Canned({}, {"pixel_values": (1, 3, 64, 64), **mask})
    match = choose_recipe(engine, "detr")
    assert match.recipe.resize.__struct_config__.tag == kind
    assert kind in match.assumptions[0]


def graph_with(threshold, form):
    floor = {"floor": np.float32([threshold])}
    nodes = {
        "input": [helper.make_node("NonMaxSuppression", ["x", "x", "", "", "floor"], ["y"])],
        "filter": [
            helper.make_node("Greater", ["x", "floor"], ["kept"]),
            helper.make_node("NonMaxSuppression", ["x", "kept"], ["y"]),
        ],
        "plugin": [helper.make_node("EfficientNMS_TRT", ["x"], ["y"], score_threshold=threshold)],
        "no nms": [helper.make_node("Greater", ["x", "floor"], ["y"])],
    }[form]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    constants = [numpy_helper.from_array(value, name) for name, value in floor.items()]
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", [x], [y], constants)), "nms.onnx")
    return Canned({}, files=("nms.onnx",))


@pytest.mark.parametrize("form", ["input", "filter", "plugin"])
def test_a_score_threshold_in_the_graph_is_pointed_out(form):
    (note,) = choose_recipe(graph_with(0.3, form), "ultralytics_final").assumptions
    assert "below 0.3 " in note and "lowers the mAP" in note


@pytest.mark.parametrize(("threshold", "form"), [(0.001, "input"), (0.3, "no nms")])
def test_a_graph_that_cuts_no_scores_raises_no_alarm(threshold, form):
    assert not choose_recipe(graph_with(threshold, form), "ultralytics_final").assumptions


def test_a_plan_with_nms_inside_is_pointed_out_though_its_threshold_cannot_be_read():
    engine = Canned({}, metadata={**ULTRALYTICS, "args": "{'nms': True}"})
    assert "often 0.25" in choose_recipe(engine).assumptions[0]


def test_the_demo_model_scores_the_same_without_its_metadata_and_the_run_says_so(shapes):
    graph = onnx.load(MODEL)
    del graph.metadata_props[:]
    onnx.save(graph, "bare.onnx")
    bare = Model("bare.onnx")
    scores = [model.val(shapes, verbose=False)[MAP] for model in (Model(MODEL), bare)]
    assert scores[1] == pytest.approx(scores[0], abs=0.005)
    assert any("preprocessing is assumed" in note for note in bare.last_run.record.notes)


@pytest.mark.full
def test_yolox_nano_needs_no_option(test_data, real_run):
    answers = json.loads((test_data / "expected.json").read_text())
    right = next(entry for entry in answers if "yolox" in entry["model"])["metrics"][MAP]
    assert real_run("yolox_nano.onnx").metrics[MAP] == pytest.approx(right, abs=0.001)


PLUGIN = """
from deployval.recipes.serialization import recipe_from_data
from deployval.recipes.subject import Match

ACME = recipe_from_data({"base": "yolox", "name": "acme"}, "acme")

def from_metadata(model):
    return [Match(ACME, "it is ours")] if model.info.metadata.get("model_family") == "acme" else []
"""


def test_another_package_can_add_a_recipe_and_recognize_its_own_models(tmp_path, monkeypatch):
    Path("acme_recipes.py").write_text(PLUGIN)
    Path("acme-1.dist-info").mkdir()
    Path("acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    Path("acme-1.dist-info/entry_points.txt").write_text(
        "[deployval.recipes]\nAcme = acme_recipes:ACME\nacme_models = acme_recipes\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    try:
        assert choose_recipe(Canned({}), "acme").recipe.name == "acme"
        assert choose_recipe(Canned({}, metadata={"model_family": "acme"})).reason == "it is ours"
    finally:
        sys.modules.pop("acme_recipes", None)
