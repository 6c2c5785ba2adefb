import json

import numpy as np
import pytest

from deployval import score
from deployval.core.errors import DatasetError, OptionError
from deployval.core.evidence import Evidence
from deployval.core.predictions import ClassScores, Instances
from deployval.core.truths import ClassTruth, ImageRef
from deployval.datasets import open_dataset
from deployval.datasets.dataset import DatasetRequest
from deployval.runs.run import Run
from deployval.tasks import task_class
from deployval.tasks.coco.backends import BACKENDS
from deployval.tasks.task import Scoring
from tests.objects.problems import POSE_KEYS, mask_problem, pose_problem, pycocotools_stats
from tests.support.coco_oracle import STAT_KEYS, document_of, write_problem


def scored(folder, problem, task, **options):
    return score(*write_problem(folder, *problem), task, verbose=False, **options)


@pytest.mark.parametrize("seed", range(2))
def test_every_scorer_gives_pycocotools_figures_for_masks(tmp_path, seed):
    problem = mask_problem(seed)
    right = pycocotools_stats(*problem, "segm")

    assert min(right) > 0
    for backend in BACKENDS:
        metrics = scored(tmp_path, problem, "segment", eval_backend=backend)
        assert [metrics[key] for key in STAT_KEYS] == pytest.approx(right, abs=1e-9), backend


@pytest.mark.parametrize(
    ("count", "given", "sigmas"),
    [(17, None, None), (4, None, [1 / 4] * 4), (3, (0.05, 0.1, 0.2), (0.05, 0.1, 0.2))],
)
def test_every_scorer_gives_pycocotools_figures_for_keypoints(tmp_path, count, given, sigmas):
    problem = pose_problem(count, count)
    right = pycocotools_stats(*problem, "keypoints", sigmas)

    assert 0 < right[0] < 1
    for backend in BACKENDS:
        metrics = scored(tmp_path, problem, "pose", eval_backend=backend, oks_sigmas=given)
        assert [metrics[key] for key in POSE_KEYS] == pytest.approx(right, abs=1e-9), backend


@pytest.mark.parametrize("task", ["segment", "pose"])
def test_the_resampler_equals_the_scorer_among_crowds_and_past_the_cap(tmp_path, task):
    document, results = mask_problem(3) if task == "segment" else pose_problem(3, 17)
    for number, result in enumerate(results):  # within an image, repeats of a tie would interleave
        result["score"] += number * 1e-7
    scored(tmp_path, (document, results), task, save_dir=tmp_path / "run")
    run = Run.open(tmp_path / "run")
    times = np.random.default_rng(0).integers(0, 4, len(run.evidence))

    repeated = run.task.reduce(run.evidence.take(np.arange(len(times)).repeat(times)))

    right = repeated.metrics[run.task.main_key]
    assert run.task.resampler(run.evidence)(times) == pytest.approx(right, abs=1e-9)


@pytest.mark.parametrize("task", ["segment", "pose", "obb"])
def test_no_predictions_score_zero(tmp_path, task):
    document, _ = pose_problem(0, 17) if task == "pose" else mask_problem(0)

    metrics = scored(tmp_path, (document, []), task)

    assert {value for key, value in metrics.items() if "AP" in key or "AR" in key} == {0}


def test_mask_results_may_be_polygons_or_plain_runs(tmp_path):
    square = [[0, 0, 10, 0, 10, 10, 0, 10]]
    ids = {"image_id": 1, "category_id": 1}
    document = document_of([{"id": 1, "bbox": [0, 0, 10, 10], "segmentation": square, **ids}])
    runs = [0, *[10, 390] * 9, 10, 400 * 400 - 3610]
    for outline in (square, {"size": [400, 400], "counts": runs}):
        results = [{**ids, "score": 1, "segmentation": outline}]
        metrics = scored(tmp_path, (document, results), "segment")
        assert metrics["metrics/mAP50-95"] == metrics["metrics/mAP50-95(B)"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("task", "entry", "message"),
    [
        ("segment", {"segmentation": {"size": [40, 40], "counts": [1600]}}, "image is 400x400"),
        ("segment", {"segmentation": {"size": [400, 400], "counts": "12"}}, "do not add up"),
        ("segment", {"segmentation": {"size": [400, 400], "counts": "é"}}, "not a compressed"),
        ("segment", {"segmentation": [[0, 0, 1e9, 0, 5, 5]]}, "far outside"),
        ("segment", {"segmentation": [[0, 0, 5, 5]]}, "three or more points"),
        ("segment", {"bbox": [0, 0, 5, 5]}, "segmentation"),
        ("pose", {"keypoints": [1, 2, 3]}, "17 keypoints"),
        ("obb", {"bbox": [0, 0, 5, 5]}, "`obb` must hold"),
    ],
)
def test_results_that_cannot_be_scored_name_the_cause(tmp_path, task, entry, message):
    document, _ = pose_problem(0, 17) if task == "pose" else mask_problem(0)
    results = [{"image_id": 1, "category_id": document["categories"][0]["id"], "score": 1, **entry}]

    with pytest.raises(DatasetError, match=message):
        scored(tmp_path, (document, results), task)


def test_sigmas_must_number_the_keypoints(tmp_path):
    with pytest.raises(OptionError, match="2 values, but there are 17"):
        scored(tmp_path, pose_problem(0, 17), "pose", oks_sigmas=(0.1, 0.1))


def test_oriented_boxes_have_real_precision_and_chosen_thresholds(tmp_path):
    ids = {"image_id": 1, "category_id": 1}
    labeled = [[50, 50, 40, 20, 0.5], [200, 200, 40, 20, 0]]
    document = document_of([{"id": i, "obb": box, **ids} for i, box in enumerate(labeled)])
    # A miss, the first exactly, and the second with an IoU of 0.6.
    found = [[300, 300, 9, 9, 0], labeled[0], [210, 200, 40, 20, 0]]
    results = [{**ids, "obb": box, "score": 0.9 - i / 10} for i, box in enumerate(found)]

    metrics = scored(tmp_path, (document, results), "obb", iou_thresholds=(1.0, 0.5))

    expected = {"precision": 2 / 3, "recall": 1, "mAP50": 2 / 3, "mAP75": 0}
    expected["mAP50-95"] = (2 / 3 + 51 / 101 / 2) / 2
    assert {key: metrics[f"metrics/{key}"] for key in expected} == pytest.approx(expected)


def test_a_class_that_the_dataset_lacks_competes_for_the_top():
    task = task_class("classify")(Scoring(task="classify", names=("cat", "dog")))
    table = np.array([-1, -1, -1, -1, -1, 0, 1])
    images = [
        (0, [0, 0, 0, 0, 0, 9, 1]),
        (0, [9, 0, 0, 0, 0, 5, 1]),  # second
        (0, [0, 0, 0, 0, 0, 1, 9]),  # second, behind the dog
        (1, [9, 8, 7, 6, 5, 0, 4]),  # sixth
        (1, [0, 0, 0, 0, 0, 0, 9]),
    ]
    rows = [
        task.measure(
            ClassScores(np.array(scores) / 40, np.arange(7)).relabeled(table), ClassTruth(label), ()
        )
        for label, scores in images
    ]
    evidence = Evidence.from_rows((ImageRef(i, i, "", (1, 1), ""), r) for i, r in enumerate(rows))

    assert list(task.reduce(evidence).metrics.values()) == pytest.approx(
        [2 / 5, 4 / 5, (1 + 1 / 2) / 2, (1 / 3 + 1 / 2) / 2, (1 / 2 + 1 / 2) / 2, 2 / 5]
    )


def test_the_sample_of_the_coco_api_gets_its_known_score(test_data):
    folder = test_data / "results"
    results = folder / "instances_val2014_fakesegm100_results.json"

    metrics = score(results, folder / "instances_val2014_100.json", "segment", verbose=False)

    assert metrics["metrics/mAP50-95"] == pytest.approx(0.319545, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "task"), [("coco8-seg", "segment"), ("coco8-pose", "pose"), ("dota8", "obb")]
)
def test_labels_score_one_against_themselves(test_data, tmp_path, name, task):
    dataset = open_dataset(DatasetRequest(test_data / name / "data.yaml", task))
    scorer = task_class(task)(Scoring(task=task, names=dataset.names, traits=dict(dataset.traits)))
    rows = []
    for example in map(dataset.load, range(len(dataset))):
        truth = example.truth
        found = Instances(
            truth.boxes,
            np.ones(len(truth)),
            truth.classes,
            truth.masks,
            truth.keypoints,
            truth.rotated,
        )
        rows.append((example.ref, scorer.measure(found, truth, example.ref.size)))
    scorer.write_results(Evidence.from_rows(rows), dataset.category_ids, tmp_path)
    results = max(tmp_path.glob("predictions*.json"))

    metrics = score(results, test_data / name / "data.yaml", task, verbose=False)

    assert len(json.loads(results.read_text())) == len(dataset.labels.classes) > 0
    assert metrics[scorer.main_key] == pytest.approx(1, abs=1e-12)
