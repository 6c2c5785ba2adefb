import hashlib
import json
import shutil

import pytest
import yaml

import deployval
from deployval import DeployvalError, Model, Run, compare, score
from tests.support.demo import MAP, MODEL, accuracy
from tests.support.graphs import edited, fix_batch, multiply_output

DETECT_KEYS = """mAP50-95 mAP50 mAP75 mAP_small mAP_medium mAP_large AR1 AR10 AR100 AR_max_det
    AR_small AR_medium AR_large max_det precision precision(B) recall recall(B) mAP50(B)
    mAP50-95(B) best_conf best_conf_f1 best_conf_precision best_conf_recall"""
SPEED_KEYS = "preprocess_ms inference_ms postprocess_ms total_ms total_s images_seen"


def val(data, model=MODEL, **options):
    return Model(model).val(data, verbose=False, **options)


@pytest.fixture(scope="module")
def plain(shapes, tmp_path_factory):
    return val(shapes, save_dir=tmp_path_factory.mktemp("plain"))


@pytest.fixture
def own_shapes(shapes, tmp_path):
    return shutil.copytree(shapes.parent, tmp_path / "shapes") / shapes.name


def test_val_returns_a_plain_dict_of_every_key(plain):
    keys = {f"metrics/{key}" for key in DETECT_KEYS.split()}

    assert type(plain) is dict
    assert set(plain) == keys | {f"speed/{key}" for key in SPEED_KEYS.split()}
    assert {type(value) for value in plain.values()} == {float}
    assert plain["speed/images_seen"] == 60
    assert plain["metrics/precision"] == plain[MAP] > 0.9
    assert plain["metrics/recall"] == plain["metrics/AR100"]


@pytest.mark.parametrize(
    "options",
    [{"workers": 0}, {"workers": 5}, {"cache": True}, {"cache": "disk"}, {"batch": 7}],
    ids=str,
)
def test_scores_do_not_depend_on_how_the_work_is_done(shapes, plain, options):
    for _ in range(2):  # the second time from the cache
        assert accuracy(val(shapes, **options)) == pytest.approx(accuracy(plain), abs=1e-6)


def test_a_fixed_batch_is_padded_and_a_larger_one_is_split(shapes, plain, tmp_path):
    model = Model(edited(tmp_path / "fixed.onnx", fix_batch(7)))

    metrics = model.val(shapes, batch=16, verbose=False)

    assert accuracy(metrics) == pytest.approx(accuracy(plain), abs=1e-6)
    assert (metrics["speed/images_seen"], model.last_run.record.setup.batch) == (60, 7)


def test_stages_add_up_to_no_more_than_the_total_of_a_serial_run(shapes):
    metrics = val(shapes, workers=0)

    stages = [metrics[f"speed/{stage}_ms"] for stage in ("preprocess", "inference", "postprocess")]
    assert min(stages) > 0
    assert sum(stages) <= metrics["speed/total_ms"]
    assert metrics["speed/total_s"] == pytest.approx(metrics["speed/total_ms"] * 60 / 1000)


def test_a_model_that_finds_nothing_scores_zero(shapes, tmp_path):
    metrics = accuracy(val(shapes, edited(tmp_path / "dead.onnx", multiply_output(0))))

    assert metrics.pop("metrics/max_det") == 100
    assert set(metrics.values()) == {0}


def test_limit_picks_the_same_images_for_the_same_seed(shapes):
    def chosen(**options):
        model = Model(MODEL)
        model.val(shapes, limit=10, verbose=False, **options)
        return [image.name for image in model.last_run.evidence.images]

    assert len(chosen()) == 10
    assert chosen() == chosen() != chosen(seed=1)


def test_saved_predictions_score_like_the_run(shapes, plain, tmp_path):
    val(shapes, save_json=True, save_dir=tmp_path / "run")

    scored = deployval.score(tmp_path / "run/predictions.json", shapes, verbose=False)

    assert scored == pytest.approx(accuracy(plain), abs=1e-12)


def test_the_run_folder_says_what_ran_and_where(shapes, tmp_path):
    model = Model(MODEL)
    metrics = model.val(shapes, batch_size=3, verbose=False)

    (folder,) = (tmp_path / "runs/val").glob("shapes_128_2*")
    record = json.loads((folder / "run.json").read_text())
    config = yaml.safe_load((folder / "config.yaml").read_text())
    assert {path.name for path in folder.iterdir()} == {"config.yaml", "run.json", "evidence.npz"}
    assert (record["format_version"], record["metrics"]) == (1, metrics)
    assert record["model"]["sha256"] == hashlib.sha256(MODEL.read_bytes()).hexdigest()
    setup = record["setup"]
    assert (setup["engine"], setup["precision"], setup["batch"]) == ("onnxruntime", "fp32", 3)
    assert setup["host"]["cpu"] and setup["host"]["os"] and setup["threads"]
    assert {"deployval", "numpy", "onnxruntime", "python"} <= set(record["versions"])
    assert (config["batch_size"], config["conf_thres"], config["iou_thres"]) == (3, 0.001, 0.6)
    assert Run.open(folder).record == model.last_run.record


def test_a_run_is_never_overwritten_unasked(shapes, tmp_path):
    first = val(shapes, limit=4, save_dir="out", save_json=True)
    (tmp_path / "out/mine.txt").write_text("kept")

    with pytest.raises(DeployvalError, match="already holds"):
        val(shapes, limit=5, save_dir="out")
    with pytest.raises(DeployvalError, match="missing.yaml"):
        val("missing.yaml", save_dir="out", exist_ok=True)
    assert Run.open("out").metrics == first

    val(shapes, limit=5, save_dir="out", exist_ok=True)
    assert len(Run.open("out").evidence) == 5
    assert not (tmp_path / "out/predictions.json").exists()
    assert (tmp_path / "out/mine.txt").exists()


def test_a_users_own_config_file_is_not_overwritten(shapes, tmp_path):
    (tmp_path / "config.yaml").write_text("mine: 1")

    with pytest.raises(DeployvalError, match="config.yaml"):
        val(shapes, save_dir=".")

    assert (tmp_path / "config.yaml").read_text() == "mine: 1"


def test_a_taken_name_is_numbered(shapes, tmp_path):
    for _ in range(2):
        val(shapes, limit=2, project="mine")

    assert sorted(path.name for path in (tmp_path / "mine").iterdir()) == ["exp", "exp2"]


def test_bad_images_are_reported_together_or_left_out_and_listed(own_shapes):
    images = sorted((own_shapes.parent / "images/val").iterdir())
    for path in (images[3], images[40]):
        path.write_bytes(path.read_bytes()[:900])

    with pytest.raises(DeployvalError) as raised:
        val(own_shapes)
    metrics = val(own_shapes, skip_bad=True, save_dir="out")

    assert images[3].name in str(raised.value) and images[40].name in str(raised.value)
    assert metrics["speed/images_seen"] == 58
    assert [entry.index for entry in Run.open("out").record.skipped] == [3, 40]


def test_inspect_prints_a_recipe_that_can_be_edited_and_passed_back(
    shapes, plain, tmp_path, capsys
):
    from deployval.cli import main

    assert main(["inspect", str(MODEL)]) == 0
    text = capsys.readouterr().out
    (tmp_path / "same.yaml").write_text(text)
    (tmp_path / "bgr.yaml").write_text(text.replace("rgb", "bgr"))

    assert "images: float32 [?, 3, 128, 128]" in text and "fp32" in text and "because" in text
    assert accuracy(val(shapes, recipe="same.yaml")) == accuracy(plain)
    assert val(shapes, recipe="bgr.yaml")[MAP] < 0.5


def test_inspect_counts_a_dataset_and_lists_its_problems(own_shapes, capsys):
    from deployval.cli import main

    labels = sorted((own_shapes.parent / "labels/val").iterdir())
    labels[0].write_text("0 0.5 0.5 0.2 0.2\n0 0.5 oops 0.2 0.2\n")
    labels[1].write_text("")

    assert main(["inspect", str(own_shapes)]) == 0

    text = capsys.readouterr().out
    assert "60 images" in text and "red circle" in text
    assert f"{labels[0].name}, line 2" in text


def test_the_flip_finds_the_same_objects(shapes, plain):
    flipped = val(shapes, augment=True)

    assert flipped[MAP] != plain[MAP]
    assert flipped[MAP] == pytest.approx(plain[MAP], abs=0.03)


def test_time_is_not_shared_over_workers_that_had_nothing_to_do(shapes):
    metrics = val(shapes, limit=1, workers=8, save_dir="one")

    (timing,) = Run.open("one").record.timings
    assert metrics["speed/inference_ms"] == pytest.approx(1000 * timing.inference_s)
    assert metrics["speed/preprocess_ms"] == pytest.approx(1000 * timing.preprocess_s)


def test_a_scored_results_file_compares_with_the_run_of_its_model(shapes):
    val(shapes, save_dir="model", save_json=True)
    score("model/predictions.json", shapes, save_dir="results", verbose=False)

    (candidate,) = compare("model", "results", verbose=False).document["candidates"]

    assert candidate["verdict"] == "pass" and candidate["delta"] == pytest.approx(0, abs=1e-9)
