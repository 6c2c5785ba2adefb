import json
import shutil
import sys
import warnings

import cv2
import numpy as np
import pytest

from deployval import ConfusionMatrix, Model, write_report
from deployval.core.options import Options
from deployval.report.analytics.views import main_view
from deployval.report.plots import charts, draw_plots, drawing, fonts
from tests.report.scenes import stored_run
from tests.support.demo import MODEL
from tests.support.task_cases import instances, maps

CURVES = {"confusion_matrix", "pr_curve", "f1_curve", "p_curve", "r_curve"}
BOXES = {*CURVES, "box_metrics", "per_class_ap_box", "per_class_recall_box"}
PLOTS = Options(save_plots=True, plot_samples=1)


def charts_in(folder):
    return {path.stem for path in folder.glob("*.png")}


def with_suffix(suffix):
    return {f"{name}_{suffix}" for name in (*CURVES, "per_class_ap", "per_class_recall")}


@pytest.fixture
def no_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield


@pytest.fixture
def blank_charts(monkeypatch):
    """Each chart is built, but only its name is saved."""

    def save(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()

    monkeypatch.setattr(charts.Canvas, "save", save)


def test_a_validation_draws_every_plot_and_stores_the_counts(shapes, no_warnings):
    model = Model(MODEL)
    model.val(shapes, limit=12, plots=True, visualize=True, plot_samples=3, verbose=False)
    run = model.last_run
    stored = json.loads((run.folder / "analytics.json").read_text())["box"]

    assert charts_in(run.folder / "plots") == BOXES
    assert len(list(run.folder.glob("plots/samples/val_sample_0?.jpg"))) == 3
    assert len(list(run.folder.glob("visualize/*/*.jpg"))) == len(stored["images"]) == 12
    assert stored["best_confidence"]["confidence"] == run.metrics["metrics/best_conf"]
    for name, counts in stored["images"].items():
        labels = (shapes.parent / "labels/val" / name).with_suffix(".txt").read_text()
        assert counts["tp"] + counts["fn"] == len(labels.splitlines())


def test_the_worst_images_are_named_by_their_errors_and_show_green_and_red(tmp_path, blank_charts):
    run = stored_run(tmp_path, ["a", "b"], count=5)
    draw_plots(run, PLOTS)
    images = json.loads((run.folder / "analytics.json").read_text())["box"]["images"]
    name, counts = max(images.items(), key=lambda item: item[1]["fp"] + item[1]["fn"])

    path = run.folder / f"plots/worst/00_err{counts['fp'] + counts['fn']}_{name[:-4]}.jpg"
    _, green, red = cv2.split(cv2.imread(str(path)).astype(int))
    assert (green - red > 120).any()
    assert (red - green > 120).any()


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (instances.CASES[1], {*BOXES, "mask_metrics", *with_suffix("mask")}),
        (instances.CASES[2], {*BOXES, "pose_metrics", *with_suffix("keypoints")}),
        (instances.CASES[3], {*CURVES, "obb_metrics", "per_class_ap_obb", "per_class_recall_obb"}),
        (instances.CASES[4], {"confusion_matrix", "classify_metrics", "per_class_recall_classify"}),
        (maps.SEMANTIC, {"metrics", "per_class_iou"}),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_each_task_gets_the_plots_that_suit_it(tmp_path, case, expected, blank_charts, no_warnings):
    data, model = case.build(tmp_path)[1], Model(case.damaged(tmp_path))
    model.val(data, limit=4, plots=True, plot_samples=1, verbose=False)

    assert charts_in(model.last_run.folder / "plots") == expected
    assert list(model.last_run.folder.glob("plots/*/*.jpg"))


@pytest.mark.parametrize("case", instances.CASES[1:4], ids=str)
def test_masks_keypoints_and_rotated_boxes_are_counted_as_they_were_scored(tmp_path, case):
    path, data = case.build(tmp_path)
    model = Model(path)
    model.val(data, limit=10, verbose=False)
    evidence, view = model.last_run.evidence, main_view(model.last_run)
    hits = (evidence["hits"] & 1 == 1) & (evidence["scores"] >= 0.25)

    assert view.image_counts[:, 0].sum() == hits.sum() > 0
    main = model.last_run.metrics[model.last_run.task.main_key]
    assert view.ap_by_threshold().mean() == pytest.approx(main)


def test_a_model_that_finds_nothing_has_plots_and_a_report(shapes, blank_charts, no_warnings):
    model = Model(MODEL)
    model.val(shapes, limit=3, conf=0.999999, plots=True, plot_samples=1, verbose=False)
    stored = json.loads((model.last_run.folder / "analytics.json").read_text())["box"]

    assert stored["errors"]["missed"] == stored["total"]["fn"] > stored["total"]["tp"] == 0
    assert "scores mAP50-95 0.0000" in write_report(model.last_run).read_text(encoding="utf-8")


def test_one_failed_plot_warns_and_spares_the_others(tmp_path, monkeypatch, blank_charts):
    run = stored_run(tmp_path, ["a"], count=3)
    monkeypatch.setattr(drawing, "confusion_chart", lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="confusion_matrix.png could not be written"):
        draw_plots(run, PLOTS)

    assert charts_in(run.folder / "plots") == BOXES - {"confusion_matrix"}


def test_without_matplotlib_the_data_and_images_are_still_written(tmp_path, monkeypatch):
    run = stored_run(tmp_path, ["a"], count=3)
    monkeypatch.setitem(sys.modules, "matplotlib.font_manager", None)
    with pytest.warns(UserWarning, match="pip install matplotlib") as caught:
        draw_plots(run, PLOTS)

    assert len(caught) == 1
    assert (run.folder / "analytics.json").is_file()
    assert list(run.folder.glob("plots/worst/*.jpg"))


def test_a_run_without_its_images_gets_its_charts(tmp_path, blank_charts):
    run = stored_run(tmp_path, ["a"], count=3)
    shutil.rmtree(tmp_path / "images")
    with pytest.warns(UserWarning, match="were not drawn"):
        draw_plots(run, PLOTS)
    draw_plots(run, PLOTS, tmp_path / "epoch0")

    assert charts_in(run.folder / "plots") == charts_in(tmp_path / "epoch0") == BOXES


def test_names_in_any_script_or_like_formulas_are_drawn_without_a_missing_glyph(
    tmp_path, no_warnings
):
    names = ["猫", "собака", "กบ", "قطة", r"$\frac{$", "\U0010fffd", "two\nlines"]
    matrix = ConfusionMatrix(len(names))
    for index in range(len(names)):
        matrix.process_batch([], [], [], [[0, 0, 9, 9]], [index])

    assert matrix.plot(tmp_path / "matrix.png", names).stat().st_size
    assert fonts.drawable(names)[4:] == [r"$\frac{$", "#5", "two lines"]


def test_an_empty_matrix_can_be_drawn(tmp_path, no_warnings):
    assert ConfusionMatrix(3).plot(tmp_path / "matrix.png").stat().st_size


def test_of_a_thousand_classes_the_most_confused_are_shown_and_columns_sum_to_one():
    right, mixed = np.repeat(np.arange(1000), 2).reshape(-1, 2), [[900, 700]] * 3 + [[-1, 5]]
    names = [*map(str, range(1000)), "background"]
    shares, rows, columns, _ = charts._confusions_shown(np.concatenate([right, mixed]), names)

    assert len(columns) == 41
    assert shares[rows.index("900"), columns.index("700")] == 0.75
    np.testing.assert_allclose(shares.sum(axis=0)[:-1], 1)
