import numpy as np
import pytest

import deployval
from deployval.tasks.coco import backends, evaluation
from tests.support.coco_oracle import (
    STAT_KEYS,
    document_of,
    pycocotools_evaluation,
    random_problem,
    write_problem,
)
from tests.support.demo import MAP, MODEL


def score(folder, document, results, **options):
    return deployval.score(*write_problem(folder, document, results), verbose=False, **options)


def perfect(count, first_id=1):
    boxes = [[20 * (i % 20), 20 * (i // 20), 15, 15] for i in range(count)]
    common = {"image_id": 1, "category_id": 1}
    annotations = [{"id": first_id + i, "bbox": box, **common} for i, box in enumerate(boxes)]
    return document_of(annotations), [{"bbox": box, "score": 0.9, **common} for box in boxes]


@pytest.mark.parametrize("backend", backends.BACKENDS)
@pytest.mark.parametrize("seed", range(6))
def test_every_scorer_gives_the_digits_of_pycocotools_used_directly(tmp_path, seed, backend):
    document, results = random_problem(seed)

    metrics = score(tmp_path, document, results, eval_backend=backend)

    expected = pycocotools_evaluation(document, results).stats
    assert [metrics[key] for key in STAT_KEYS] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_scoring_crowded_images_a_few_at_a_time_changes_nothing(tmp_path, monkeypatch, seed):
    problem = random_problem(seed)
    together = score(tmp_path, *problem, eval_max_det=110)
    monkeypatch.setattr(backends, "_PAIRS_AT_ONCE", 10 + 30 * seed)

    assert score(tmp_path, *problem, eval_max_det=110) == together


def test_scoring_a_few_classes_at_a_time_changes_nothing(tmp_path, monkeypatch):
    problem = random_problem(1)
    together = score(tmp_path, *problem)
    monkeypatch.setattr(evaluation, "_DETECTIONS_AT_ONCE", 10)

    assert score(tmp_path, *problem) == together


@pytest.mark.parametrize("seed", range(6))
def test_best_confidence_is_the_best_of_all_cuts_on_pycocotools_matches(tmp_path, seed):
    document, results = random_problem(seed)
    matched = pycocotools_evaluation(document, results).evalImgs
    matched = [entry for entry in matched if entry and entry["aRng"] == [0, 1e10]]
    truths = sum((entry["gtIgnore"] == 0).sum() for entry in matched)
    found = [
        (entry["dtScores"][i], entry["dtMatches"][0, i] > 0)
        for entry in matched
        for i in range(len(entry["dtScores"]))
        if not entry["dtIgnore"][0, i]
    ]

    def at(cut):
        kept = [hit for value, hit in found if value >= cut]
        return 2 * sum(kept) / (len(kept) + truths), cut, np.mean(kept), sum(kept) / truths

    metrics = score(tmp_path, document, results)

    keys = ("best_conf_f1", "best_conf", "best_conf_precision", "best_conf_recall")
    best = max(at(cut) for cut, _ in found)
    assert [metrics[f"metrics/{key}"] for key in keys] == pytest.approx(best)


@pytest.mark.parametrize("backend", backends.BACKENDS)
def test_no_detections_score_zero_and_an_empty_size_range_stays_undefined(tmp_path, backend):
    metrics = score(tmp_path, perfect(2)[0], [], eval_backend=backend)

    undefined = {f"metrics/{m}_{size}" for m in ("mAP", "AR") for size in ("medium", "large")}
    assert {key for key, value in metrics.items() if value == -1} == undefined
    assert {key for key, value in metrics.items() if value > 0} == {"metrics/max_det"}


@pytest.mark.parametrize("backend", backends.BACKENDS)
def test_annotation_id_zero_matches(tmp_path, backend):
    assert score(tmp_path, *perfect(2, first_id=0), eval_backend=backend)[MAP] == pytest.approx(1)


@pytest.mark.parametrize("backend", backends.BACKENDS)
def test_a_raised_cap_gives_a_real_map(tmp_path, backend):
    capped = score(tmp_path, *perfect(150), eval_backend=backend)
    raised = score(tmp_path, *perfect(150), eval_backend=backend, eval_max_det=300)

    assert capped[MAP] == pytest.approx(67 / 101)
    assert (raised[MAP], raised["metrics/AR_max_det"]) == pytest.approx((1, 1))
    assert (raised["metrics/AR100"], raised["metrics/max_det"]) == pytest.approx((2 / 3, 300))


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"category_id": 0}, "category ids"), ({"image_id": 9}, "image ids"), ({"bbox": [1]}, "bbox")],
)
def test_results_that_do_not_fit_the_annotations_are_refused(tmp_path, change, cause):
    document, results = perfect(2)

    with pytest.raises(deployval.DeployvalError, match=cause):
        score(tmp_path, document, [results[0], {**results[1], **change}])


def test_results_in_shares_of_the_image_are_refused(tmp_path):
    document, results = perfect(2)
    shares = [{**result, "bbox": [value / 400 for value in result["bbox"]]} for result in results]

    with pytest.raises(deployval.DeployvalError, match="in pixels"):
        score(tmp_path, document, shares)


def test_coco_style_returns_pydfines_twelve_names(tmp_path):
    document, results = random_problem(0)

    metrics = score(tmp_path, document, results, key_style="coco")

    assert " ".join(metrics) == (
        "AP AP50 AP75 AP_small AP_medium AP_large AR_1 AR_10 AR_100 AR_small AR_medium AR_large"
    )
    assert list(metrics.values()) == pytest.approx(pycocotools_evaluation(document, results).stats)


@pytest.mark.parametrize(
    ("options", "environment", "expected"),
    [
        ({}, {}, "hotcoco"),
        ({"faster_coco_eval": True}, {}, "faster-coco-eval"),
        ({"faster_coco_eval": False}, {}, "pycocotools"),
        ({"faster_coco_eval": True}, {"LIBREYOLO_FASTER_COCO_EVAL": "0"}, "pycocotools"),
        ({"eval_backend": "hotcoco"}, {"DEPLOYVAL_EVAL_BACKEND": "pycocotools"}, "pycocotools"),
    ],
)
def test_the_model_says_which_scorer_ran(shapes, monkeypatch, options, environment, expected):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    model = deployval.Model(MODEL)
    assert model.last_eval_backend is None

    model.val(shapes, limit=4, verbose=False, **options)

    assert model.last_eval_backend.split()[0] == expected


def test_a_missing_faster_scorer_falls_back_with_one_warning(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    backends._warn_of_slow_scorer.cache_clear()

    with pytest.warns(UserWarning, match="pip install faster-coco-eval") as warned:
        chosen = [backends.choose_backend(None, True) for _ in range(2)]

    assert (chosen, len(warned)) == (["pycocotools"] * 2, 1)


def test_cocoapis_sample_scores_as_published(test_data):
    results = test_data / "results/instances_val2014_fakebbox100_results.json"

    metrics = deployval.score(results, test_data / "results/instances_val2014_100.json")

    assert metrics[MAP] == pytest.approx(0.504581, abs=1e-6)
