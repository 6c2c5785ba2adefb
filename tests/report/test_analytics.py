from pathlib import Path

import numpy as np
import pytest

from deployval import ConfusionMatrix, DeployvalError, PRCurveMetrics, WorstPredictions
from deployval.report.analytics.matches import ERROR_KINDS
from deployval.report.analytics.views import main_view
from deployval.tasks.instance_columns import found_in, truth_in
from tests.report.scenes import scenes, stored_run

BOX, FAR = [0, 0, 10, 10], [50, 50, 60, 60]


def test_the_matrix_is_predicted_against_true_with_the_background_last():
    matrix = ConfusionMatrix(3)
    matrix.process_batch([BOX, FAR, FAR], [0.9, 0.8, 0.1], [1, 2, 0], [BOX], [0])
    matrix.process_batch([], [], [], [BOX], [2])

    assert np.argwhere(matrix.matrix).tolist() == [[1, 0], [2, 3], [3, 2]]
    assert matrix.matrix.sum() == 3


@pytest.mark.parametrize(
    ("contested", "cells"), [("overlap", [[0, 2], [1, 0]]), ("score", [[0, 0], [1, 2]])]
)
def test_a_contested_label_goes_to_the_closer_prediction_or_as_coco_gives_it(contested, cells):
    matrix = ConfusionMatrix(2, contested=contested)
    matrix.process_batch([[0, 0, 10, 8], BOX], [0.9, 0.5], [0, 1], [BOX], [0])

    assert np.argwhere(matrix.matrix).tolist() == cells


def test_a_prediction_on_a_crowd_is_neither_right_nor_wrong():
    image = ([BOX], [0.9], [0], [[0, 0, 100, 100]], [0], [True])
    matrix, curves, worst = ConfusionMatrix(1), PRCurveMetrics(1), WorstPredictions()
    matrix.process_batch(*image)
    curves.process_batch(*image)
    worst.add("crowd.jpg", *image)

    assert (matrix.matrix.sum(), curves.best_confidence(), worst.worst) == (0, (0, 0), [])


def test_the_best_confidence_is_the_lowest_score_when_all_are_right():
    curves = PRCurveMetrics(1)
    curves.process_batch([BOX, FAR], [0.9, 0.6], [0, 0], [BOX, FAR], [0, 0])

    assert curves.best_confidence() == (0.6, 1.0)


def test_an_image_that_is_only_as_bad_as_a_kept_one_does_not_replace_it():
    worst = WorstPredictions(top_k=2)
    for name, missed in (("a", 1), ("b", 0), ("c", 2), ("d", 1)):
        worst.add(name, [], [], [], [BOX] * missed, [0] * missed)

    assert [(image.path.name, image.errors) for image in worst.worst] == [("c", 2), ("a", 1)]


def test_each_kind_of_error_is_told_from_the_others():
    truths = np.array([BOX] * 4) + np.arange(4)[:, None] * 100
    boxes = [truths[0], truths[0], truths[1], truths[2] + [0, 0, 20, 0], FAR]
    worst = WorstPredictions()
    worst.add("a", boxes, [0.9, 0.8, 0.7, 0.6, 0.5], [0, 0, 1, 0, 0], truths, [0] * 4)
    matches = worst.worst[0].matches

    kinds = [ERROR_KINDS[kind] for kind in matches.kinds[1:]]
    assert kinds == ["duplicate", "class", "location", "background"]
    assert (matches.counts, matches.missed) == ((1, 4, 3), 1)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (([BOX], [0.9, 0.8], [0], [], []), "det_scores has 2 values for 1 boxes"),
        (([[*BOX, 0.9, 0]] * 2, [0.9] * 3, [0] * 3, [], []), "shape"),
        (([BOX], [np.nan], [0], [], []), "NaN"),
    ],
)
def test_arrays_that_do_not_fit_together_are_refused(image, message):
    with pytest.raises(DeployvalError, match=message):
        ConfusionMatrix(1).process_batch(*image)


@pytest.mark.parametrize("seed", range(3))
def test_all_of_a_runs_analytics_agree_with_each_other_and_with_its_scores(tmp_path, seed):
    run = stored_run(tmp_path, ["a", "b", "c"], count=40, seed=seed)
    view = main_view(run)
    (tp, fp, fn), pairs = view.image_counts.sum(axis=0), view.confusions()
    confident = view.ranking.scores >= 0.25

    assert view.ranking.precision_by_recall().mean() == pytest.approx(run.metrics["metrics/mAP50"])
    assert view.ap_by_threshold().mean() == pytest.approx(run.metrics["metrics/mAP50-95"])
    assert view.best_cut.confidence == run.metrics["metrics/best_conf"]
    assert tp == (pairs[:, 0] == pairs[:, 1]).sum() == view.ranking.is_hit[confident].sum()
    assert tp + fp == (pairs[:, 0] >= 0).sum() == confident.sum()
    assert tp + fn == (pairs[:, 1] >= 0).sum() == sum(c.instances for c in run.record.per_class)
    assert view.errors_by_kind()[:4].sum() == fp


def test_fed_a_runs_boxes_and_matched_by_score_the_classes_give_the_runs_numbers(tmp_path):
    run = stored_run(tmp_path, ["a", "b", "c"], count=40)
    matrix, curves = ConfusionMatrix(3, contested="score"), PRCurveMetrics(3)
    for place in range(len(run.evidence)):
        found, truth = found_in(run.evidence.row(place)), truth_in(run.evidence.row(place))
        image = (found.boxes, found.scores, found.classes, truth.boxes, truth.classes, truth.crowd)
        matrix.process_batch(*image)
        curves.process_batch(*image)
    view, expected = main_view(run), np.zeros((4, 4))
    np.add.at(expected, tuple(view.confusions().T), 1)

    np.testing.assert_array_equal(matrix.matrix, expected)
    np.testing.assert_array_equal(curves.curves().f1, view.ranking.curves().f1)


@pytest.mark.full
@pytest.mark.parametrize("classes", [1, 3, 40])
def test_the_three_classes_give_pydfines_numbers(tmp_path, classes):
    torch, peer = pytest.importorskip("torch"), pytest.importorskip("dfine.train.metrics")
    import cv2

    ours = ConfusionMatrix(classes), PRCurveMetrics(classes), WorstPredictions()
    theirs = peer.ConfusionMatrix(classes), peer.PRCurveMetrics(classes)
    theirs += (peer.WorstPredictions(),)
    for number, image in enumerate(scenes(60, classes, seed=classes)):
        path = tmp_path / f"{number}.png"
        cv2.imwrite(str(path), np.zeros((200, 200, 3), np.uint8))
        tensors = [torch.tensor(array, requires_grad=array.dtype == float) for array in image]
        for (matrix, curves, worst), fed in ((ours, tensors), (theirs, image)):
            matrix.process_batch(*fed)
            curves.process_batch(*fed)
            worst.add(path, *fed)

    np.testing.assert_array_equal(ours[0].matrix, theirs[0].matrix)
    for own, other in zip(ours[1].curves(), theirs[1].curves(), strict=True):
        np.testing.assert_allclose(own, other, atol=1e-12)
    (confidence, f1), (their_confidence, their_f1) = (
        s[1].best_confidence() for s in (ours, theirs)
    )
    assert f1 == pytest.approx(their_f1)
    assert confidence == their_confidence or (their_confidence == 0 and confidence >= 0.02)
    saved = [side[2].save(tmp_path / name) for side, name in ((ours, "ours"), (theirs, "theirs"))]
    names = [[Path(path).name for path in paths] for paths in saved]
    assert names[0] == names[1]
    assert len(names[0]) == 16
