import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from onnx import helper, numpy_helper

from deployval import DeployvalError, Model, compare
from deployval.parity.results import Comparison
from tests.support.demo import MAP, MODEL, run_cli
from tests.support.graphs import drop_metadata, edited, multiply_output
from tests.support.parity import altered, run_of, scale_scores, shuffle_with_noise, then


def only(*models, **options):
    (candidate,) = compare(*models, verbose=False, **options).candidates
    return candidate


def recipe_of(run, **parts):
    recipe = run.record.model.recipe
    return {**recipe, **{part: {**recipe[part], **changes} for part, changes in parts.items()}}


def test_shuffled_rows_with_tiny_noise_pass(baseline, tmp_path):
    candidate = only(baseline, edited(tmp_path / "noisy.onnx", shuffle_with_noise))

    assert candidate.passed
    assert abs(candidate.delta) < 1e-3
    assert candidate.agreement.share == 1
    assert candidate.diagnose is None


def test_an_exact_export_passes_on_a_single_image_though_its_scores_are_a_hair_lower(
    shapes, tmp_path
):
    export = edited(tmp_path / "export.onnx", scale_scores(1 - 1e-6))

    candidate = only(MODEL, export, data=shapes, limit=1)

    assert candidate.passed
    assert not candidate.conclusive


def test_a_lost_class_fails_and_is_named(baseline, blind):
    candidate = only(baseline, blind)

    lost = baseline.record.per_class[3]
    assert (candidate.verdict, candidate.conclusive) == ("fail", True)
    assert candidate.delta == pytest.approx(-lost.values["AP"] / 4)
    assert candidate.interval[0] < candidate.delta < candidate.interval[1] < 0
    assert (candidate.classes[0].name, candidate.classes[0].value) == (lost.name, 0)
    assert candidate.sizes[0].loss == max(change.loss for change in candidate.sizes) > 0.1
    worst = candidate.agreement.images[0]
    row = baseline.evidence.row(worst.place)
    assert worst.total - worst.agreed == ((row["classes"] == 3) & (row["scores"] >= 0.25)).sum()


def test_shrunken_scores_fail_though_ap_is_intact(baseline, tmp_path):
    candidate = only(baseline, edited(tmp_path / "faint.onnx", scale_scores(0.05)))

    assert [(check.key, check.passed) for check in candidate.checks] == [
        (MAP, True),
        ("recall_at_best_conf", False),
    ]
    assert not candidate.passed
    assert "recall" in candidate.sentence


def test_both_limits_can_be_set(baseline, blind):
    assert not only(baseline, blind, keep=0.7).passed
    assert not only(baseline, blind, keep_recall=0.6).passed
    assert only(baseline, blind, keep=0.7, keep_recall=0.6).passed
    with pytest.raises(DeployvalError, match="keep=99 is not valid"):
        only(baseline, blind, keep=99)


def test_the_command_prints_one_document_and_can_be_repeated(baseline, blind, dead, capsys):
    runs = baseline.folder, baseline.folder, blind.folder, dead.folder

    finished = run_cli(capsys, "compare", *runs, "--json", "--seed", 3)

    assert finished.status == 1
    same, worse, nothing = finished.json["candidates"]
    assert (same["verdict"], same["conclusive"], same["interval"]) == ("pass", True, [0, 0])
    assert (worse["model"], worse["key"], worse["value"]) == ("blind.onnx", MAP, blind.metrics[MAP])
    assert (nothing["value"], nothing["agreement"]["lost"]) == (0, 1)
    stored = Comparison.open(finished.json["folder"])
    assert stored.document == finished.json
    assert not stored
    again = run_cli(capsys, *shlex.split(stored.command)[1:], "--json")
    assert again.json["candidates"] == finished.json["candidates"]
    assert f"deployval report {stored.folder}" in finished.err
    words = [blind.record.model.source, "--data", blind.record.dataset.source, "--reference", MODEL]
    assert shlex.join(["deployval", "diagnose", *map(str, words)]) in finished.err


def test_a_moved_folder_keeps_the_runs_that_it_made(shapes, tmp_path):
    compare(MODEL, MODEL, data=shapes, limit=4, save_dir="first", verbose=False)

    result = Comparison.open(shutil.move("first", "second"))

    assert result.reference.model != result.candidates[0].model
    assert len(result.open_run(result.candidates[0].run).evidence) == 4


def test_results_are_replaced_only_on_request_and_never_with_their_own_input(baseline):
    compare(baseline, MODEL, save_dir="out", verbose=False)

    with pytest.raises(DeployvalError, match="already holds"):
        compare(baseline, baseline, save_dir="out")
    with pytest.raises(DeployvalError, match="holds the run"):
        compare("out/candidate-1", baseline, save_dir="out", exist_ok=True)
    assert compare("out/candidate-1", baseline, verbose=False).passed


def test_a_comparisons_runs_stay_until_the_new_one_has_a_result(baseline, tmp_path):
    compare(baseline, MODEL, MODEL, save_dir="out", verbose=False)
    records = {path: path.read_bytes() for path in Path("out").glob("candidate-*/run.json")}
    overflowing = edited(tmp_path / "nan.onnx", multiply_output(float("nan")))

    with pytest.raises(DeployvalError, match="NaN"):
        compare(baseline, overflowing, save_dir="out", exist_ok=True, verbose=False)
    assert len(records) == 2 and all(path.read_bytes() == old for path, old in records.items())
    assert not Comparison.is_at("out")

    assert compare(baseline, MODEL, save_dir="out", exist_ok=True, verbose=False).passed
    assert [path.name for path in Path("out").glob("candidate-*")] == ["candidate-1"]


def test_without_labels_agreement_decides(shapes, blind, tmp_path):
    photos = shutil.copytree(shapes.parent / "images/val", tmp_path / "photos")
    noisy = edited(tmp_path / "noisy.onnx", shuffle_with_noise)

    result = compare(MODEL, noisy, blind.record.model.source, data=photos, verbose=False)

    sound, broken = result.candidates
    assert (sound.key, sound.value, sound.passed) == ("agreement", 1, True)
    assert (broken.passed, broken.conclusive) == (False, True)
    assert 0.6 < broken.value < 0.9
    assert broken.interval[0] < broken.delta < broken.interval[1]


@pytest.mark.parametrize(
    ("factors", "key"),
    [([1, 1, 0.85, 0.85, *[1] * 4], "box_drift"), ([*[1] * 4, *[0.8] * 4], "score_drift")],
)
def test_without_labels_predictions_that_all_moved_fail(shapes, tmp_path, factors, key):
    photos = shutil.copytree(shapes.parent / "images/val", tmp_path / "photos")
    moved = edited(tmp_path / "moved.onnx", then("Mul", np.float32(factors)[:, None]))

    candidate = only(MODEL, moved, data=photos, limit=10)

    assert [check.key for check in candidate.checks if not check.passed] == [key]
    assert f"fails: {key}" in candidate.sentence


def test_a_reference_that_finds_nothing_is_refused(dead, baseline, shapes, tmp_path):
    photos = shutil.copytree(shapes.parent / "images/val", tmp_path / "photos")
    model = dead.record.model.source

    with pytest.raises(DeployvalError, match="itself scores 0"):
        compare(dead, baseline)
    with pytest.raises(DeployvalError, match="nothing to agree with"):
        compare(model, model, data=photos, limit=3)


def test_a_candidate_without_metadata_takes_the_references_recipe(baseline, shapes, tmp_path):
    bare = edited(tmp_path / "bare.onnx", drop_metadata)

    assert only(baseline, bare).delta == 0
    assert only(MODEL, bare, data=shapes, limit=5).delta == 0


def test_a_given_recipe_never_spoils_a_reference_that_has_its_own(baseline, shapes, tmp_path):
    swapped = recipe_of(baseline, pixels={"order": "bgr"})
    bare = edited(tmp_path / "bare.onnx", drop_metadata)

    candidate = only(MODEL, MODEL, data=shapes, recipe=swapped)

    assert (candidate.reference, candidate.passed) == (baseline.metrics[MAP], False)
    assert "pixels.order (rgb and bgr)" in " ".join(candidate.notes)
    assert only(bare, bare, data=shapes, limit=5, recipe=recipe_of(baseline)).delta == 0


def test_a_stored_run_gives_its_settings_and_its_given_recipe(baseline, shapes, tmp_path):
    path = tmp_path / "recipe.yaml"
    path.write_text(yaml.safe_dump(recipe_of(baseline, resize={"anchor": "top-left"})))
    settings = dict(conf=0.3, iou=0.4, limit=9, seed=5, classes=["red circle"], recipe=path)
    stored = run_of(MODEL, shapes, "stored", **settings)
    path.unlink()

    assert only(stored, MODEL).certainty.resamples == 0


@pytest.fixture
def flexible(baseline, tmp_path):
    """Takes any size, and prefers 256; its boxes are right only at 128."""

    def edit(model):
        graph = model.graph
        graph.initializer.append(numpy_helper.from_array(np.array([1, 3, 128, 128]), "inner"))
        graph.node.insert(0, helper.make_node("Resize", ["any", "", "", "inner"], ["images"]))
        graph.input[0].CopyFrom(helper.make_tensor_value_info("any", 1, [1, 3, "h", "w"]))
        recipe = recipe_of(baseline, resize={"size": [256, 256]})
        model.metadata_props[0].value = yaml.safe_dump(recipe)

    return edited(tmp_path / "flexible.onnx", edit)


def test_a_flexible_model_follows_a_fixed_one_either_way(flexible, baseline, shapes):
    for pair in ((flexible, MODEL), (MODEL, flexible), (baseline, flexible), (flexible, baseline)):
        candidate = only(*pair, data=shapes)

        assert candidate.reference == candidate.value == baseline.metrics[MAP]
        assert candidate.notes == ("flexible.onnx ran at 128x128, to see the same pixels.",)


def test_unequal_pixels_that_cannot_be_helped_are_told(flexible, shapes):
    candidate = only(MODEL, Model(flexible, imgsz=256), data=shapes, limit=5)

    assert "resize.size ([128, 128] and [256, 256])" in candidate.notes[0]


def test_the_engine_is_for_candidates_and_a_model_keeps_its_own(shapes):
    pytest.importorskip("openvino")
    own = Model(MODEL, engine="onnxruntime")

    result = compare(MODEL, MODEL, own, data=shapes, limit=5, engine="openvino", verbose=False)

    links = result.reference, *(candidate.run for candidate in result.candidates)
    engines = [result.open_run(link).record.setup.engine for link in links]
    assert engines == ["onnxruntime", "openvino", "onnxruntime"]
    assert result.passed
    assert own.last_run.record.dataset.images == 5


def test_a_reference_that_cannot_use_the_device_says_so_but_a_candidate_may_not(shapes):
    options = dict(data=shapes, limit=2, device="cuda:63")

    candidate = only(MODEL, Model(MODEL, device="cpu"), **options)

    assert "The reference did not run on cuda:63" in candidate.notes[0]
    with pytest.raises(DeployvalError, match="(?i)cuda"):
        only(MODEL, MODEL, **options)


def test_a_candidate_that_cannot_be_opened_costs_no_run(shapes, tmp_path):
    with pytest.raises(DeployvalError, match="missing.onnx does not exist"):
        compare(MODEL, "missing.onnx", data=shapes)

    assert not (tmp_path / "runs").exists()


def test_options_that_stored_runs_would_ignore_are_refused(baseline):
    with pytest.raises(DeployvalError, match="conf would have no effect"):
        compare(baseline, baseline, conf=0.5)


def test_speed_is_compared_only_on_the_same_hardware(baseline, tmp_path):
    def faster(record):
        record["metrics"]["speed/inference_ms"] /= 4

    def elsewhere(record):
        record["setup"]["host"]["cpu"] = "Cortex-A78AE"

    assert only(baseline, altered(baseline, tmp_path / "a", faster)).speedup == pytest.approx(4)
    moved = only(baseline, altered(baseline, tmp_path / "b", elsewhere))
    assert moved.speedup is None
    assert {change.delta for change in moved.keys if change.name.endswith("_ms")} == {None}


@pytest.mark.full
def test_int8_on_coco_fails_by_the_known_difference(real_run):
    candidate = only(real_run("yolo11n.onnx"), real_run("yolo11n_int8.onnx"))

    assert not candidate.passed
    # INT8 kernels differ from one CPU to the next by up to 0.006.
    assert candidate.delta == pytest.approx(-0.0172, abs=0.007)
    around = np.array(candidate.interval) - candidate.delta
    assert around == pytest.approx([-0.0285 + 0.0172, -0.0025 + 0.0172], abs=0.004)


def as_classic_yolov5(model):
    """Rows of box, objectness and class scores, under that exporter's two metadata keys."""
    objectness = np.float32(np.arange(9) == 4)[:, None]
    then("Gather", [0, 1, 2, 3, 4, 4, 5, 6, 7], axis=1)(model)
    then("Mul", 1 - objectness)(model)
    then("Add", objectness)(model)
    model.graph.node.append(helper.make_node("Transpose", ["output0"], ["rows"], perm=[0, 2, 1]))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("rows", 1, [None, 256, 9]))
    names = ["red circle", "blue circle", "red square", "green triangle"]
    helper.set_model_props(model, {"stride": "32", "names": str(dict(enumerate(names)))})


def test_a_reference_keeps_its_recipe_though_the_given_one_has_the_same_head(shapes, tmp_path):
    model = edited(tmp_path / "v5.onnx", as_classic_yolov5)

    result = compare(model, model, data=shapes, limit=3, recipe="yolov7", verbose=False)

    runs = map(result.open_run, (result.reference, result.candidates[0].run))
    assert [run.record.model.recipe["name"] for run in runs] == ["yolov5", "yolov7"]
