"""Each dense task from a dataset on disk to a stored run and a verdict."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from deployval import Model
from deployval.core.errors import OptionError, OutputError
from tests.support.demo import run_cli
from tests.support.task_cases import maps

pytestmark = pytest.mark.filterwarnings("error:The gallery")
every_case = pytest.mark.parametrize("case", maps.CASES, ids=str)


def run_of(model, data, folder, **options):
    model = Model(model)
    model.val(data, save_dir=folder, verbose=False, **options)
    return model.last_run


@every_case
def test_a_run_has_its_fitness_speeds_config_and_gallery(case, tmp_path):
    model = case.model(tmp_path / "model.onnx")
    run = run_of(model, case.data(tmp_path, 3, size=(350, 420)), tmp_path / "run", plot_samples=2)
    assert run.metrics["fitness"] > 0.85
    assert sum(key.startswith("speed/") for key in run.metrics) == 6
    assert (run.folder / "config.yaml").is_file()
    sheets = [cv2.imread(str(path)) for path in run.folder.glob("plots/worst/*.jpg")]
    assert [round(sheet.shape[1] / (320 * 420 / 350)) for sheet in sheets] == [4, 4]


@every_case
def test_a_damaged_copy_fails_compare_with_and_without_labels(case, tmp_path, capsys):
    (model, data), damaged = case.build(tmp_path), case.damaged(tmp_path)
    for number, source in enumerate([data, data.parent / "images/val"]):
        if number:
            source = source.rename(tmp_path / "plain")
        options = ["--data", source, "--json", "--save-dir", tmp_path / f"compare{number}"]
        finished = run_cli(capsys, "compare", model, model, damaged, *options)
        assert finished.status == 1, finished.err
        assert [entry["verdict"] for entry in finished.json["candidates"]] == ["pass", "fail"]


def test_a_depth_export_whose_scale_drifted_fails_compare(tmp_path, capsys):
    model, data = maps.DEPTH.build(tmp_path)
    doubled = replace(maps.DEPTH, layer=([(6, 0, 0)], [1])).model(tmp_path / "doubled.onnx")
    options = ["--data", data, "--json", "--save-dir", tmp_path / "compare"]
    (entry,) = run_cli(capsys, "compare", model, doubled, *options).json["candidates"]
    assert (entry["verdict"], entry["delta"]) == ("fail", 0)


@every_case
def test_the_resampler_scores_like_a_dataset_with_repeated_images(case, tmp_path):
    run = run_of(case.damaged(tmp_path), case.data(tmp_path, 8), tmp_path / "run", plot_samples=0)
    resampler = run.task.resampler(run.evidence)
    for times in np.random.default_rng(0).multinomial(8, [1 / 8] * 8, size=5):
        repeated = run.task.reduce(run.evidence.take(np.arange(8).repeat(times)))
        assert resampler(times) == pytest.approx(repeated.metrics[run.task.main_key], abs=1e-12)


@every_case
def test_nan_is_an_error_and_never_a_score(case, tmp_path):
    broken = replace(case, layer=(case.layer[0], np.multiply(case.layer[1], np.nan)))
    with pytest.raises(OutputError, match="NaN"):
        run_of(broken.model(tmp_path / "nan.onnx"), case.data(tmp_path, 1), tmp_path / "run")


def test_single_cls_is_refused_since_any_semantic_model_would_be_perfect(tmp_path):
    data = maps.SEMANTIC.data(tmp_path, 1)
    with pytest.raises(OptionError, match="no pixel can have the wrong class"):
        run_of(maps.SEMANTIC.damaged(tmp_path), data, tmp_path / "run", single_cls=True)


def test_semantic_classes_are_matched_by_name_and_can_be_chosen_or_mirrored(tmp_path):
    model, data = maps.SEMANTIC.build(tmp_path)
    plain = run_of(model, data, tmp_path / "plain", limit=4).metrics["fitness"]
    backward = replace(
        maps.SEMANTIC, layer=maps.nearest_color(maps.COLORS[::-1]), names=maps.REGIONS[::-1]
    ).model(tmp_path / "backward.onnx")
    assert run_of(backward, data, tmp_path / "backward", limit=4).metrics["fitness"] == plain
    mirrored = run_of(model, data, tmp_path / "mirrored", limit=4, augment=True)
    assert mirrored.metrics["fitness"] == pytest.approx(plain, abs=1e-3)  # its kernel is symmetric
    chosen = run_of(model, data, tmp_path / "chosen", limit=4, classes=["red"])
    assert [score.name for score in chosen.task.reduce(chosen.evidence).per_class] == ["red"]
