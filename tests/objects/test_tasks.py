"""What each of the tasks promises, on the small models of the task cases."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from deployval import Model, score
from deployval.core.errors import OptionError, RecipeError
from deployval.core.limits import Limits
from deployval.core.opencv import cv2
from deployval.recipes.serialization import recipe_from_data, recipe_to_data
from deployval.tasks.instance_columns import found_in
from deployval.tasks.task import Scoring
from tests.objects.problems import POSE_KEYS, pycocotools_stats
from tests.support.coco_oracle import STAT_KEYS
from tests.support.demo import accuracy

_SHORT = [f"metrics/{name}" for name in ("precision", "recall", "mAP50", "mAP50-95")]
KEYS = {
    "segment": {
        *STAT_KEYS,
        *("metrics/AR_max_det", "metrics/max_det"),
        *(key + suffix for key in _SHORT for suffix in ("(B)", "(M)")),
    },
    "pose": set(POSE_KEYS),
    "obb": {"metrics/mAP75", *(key + suffix for key in _SHORT for suffix in ("", "(OBB)"))},
    "classify": {
        "fitness",
        *(f"metrics/{n}" for n in ("accuracy_top1", "accuracy_top5", "precision", "recall", "f1")),
    },
}
FILES = {
    "segment": ["predictions_bbox.json", "predictions_masks.json"],
    "pose": ["ground_truth_yolo_pose.json", "predictions.json"],
    "obb": ["predictions.json"],
    "classify": ["predictions.json"],
}
every_task = pytest.mark.parametrize("task", KEYS)


@every_task
def test_the_keys_are_libreyolos_and_copies_are_marked(run_of, task):
    run = run_of(task)
    metrics = accuracy(run.metrics)

    assert metrics.keys() == KEYS[task]
    assert 0.85 < metrics[run.task.main_key] < 1
    for key, value in metrics.items():
        assert metrics[run.task.key_info(key).alias_of or key] == value
    shares = [next(iter(entry.values.values())) for entry in run.record.per_class]
    assert np.mean(shares) == pytest.approx(metrics[run.task.main_key], abs=0.005)


@every_task
def test_the_resampler_equals_the_score_of_repeated_images(run_of, task):
    run = run_of(task, damaged=task != "pose")
    times = np.random.default_rng(0).integers(0, 4, len(run.evidence))

    repeated = run.task.reduce(run.evidence.take(np.arange(len(times)).repeat(times)))

    right = repeated.metrics[run.task.main_key]
    assert run.task.resampler(run.evidence)(times) == pytest.approx(right, abs=1e-9)


@every_task
def test_written_results_score_the_same(run_of, built, task):
    run = run_of(task)
    files = sorted(file.name for file in run.folder.glob("*.json") if file.name != "run.json")

    again = score(run.folder / files[-1], built(task)[1], task, verbose=False)

    assert files == FILES[task]
    assert again == pytest.approx(accuracy(run.metrics), abs=1e-9)


def test_pose_always_leaves_two_files_that_pycocotools_can_score(built, tmp_path):
    model, data = built("pose")
    metrics = Model(model).val(data, save_dir=tmp_path / "run", verbose=False)
    files = [json.loads((tmp_path / "run" / name).read_text()) for name in FILES["pose"]]

    right = pycocotools_stats(*files, "keypoints", [0.05] * 3)

    assert [metrics[key] for key in POSE_KEYS] == pytest.approx(right, abs=1e-9)


@every_task
def test_agreement_and_safeguards_see_what_the_task_scores(run_of, task):
    """Each damaged model has the same boxes as the sound one."""
    sound, damaged = run_of(task), run_of(task, damaged=True)
    same, other = (sound.task.agreement(sound.evidence, r.evidence) for r in (sound, damaged))
    (kept,), (lost,) = (sound.task.safeguards(sound.evidence, r.evidence) for r in (sound, damaged))

    assert same.share == 1 and kept.candidate == kept.reference > 0.8
    if task == "obb":  # a turned square still overlaps by more than half
        assert other.figures["box_drift"] > 0.2
    else:
        assert other.share < 0.7 and lost.candidate < 0.7 * lost.reference


def test_moved_keypoints_disagree_even_without_labels_or_sigmas(run_of):
    sound, damaged = run_of("pose"), run_of("pose", damaged=True)
    task = type(sound.task)(Scoring(task="pose"))

    assert task.agreement(sound.evidence, damaged.evidence).share < 0.1


@every_task
def test_the_recipe_survives_being_written_down(run_of, task):
    written = run_of(task).record.model.recipe

    assert recipe_to_data(recipe_from_data(written, "run.json")) == written


@pytest.mark.parametrize("task", ["segment", "pose", "obb"])
def test_a_model_that_finds_nothing_scores_zero(run_of, task):
    run = run_of(task, conf=0.99999, augment=True, limit=5)

    assert len(run.evidence["scores"]) == 0 and run.metrics[run.task.main_key] == 0


@pytest.mark.parametrize("task", ["detect", "segment", "pose", "classify"])
def test_the_flip_keeps_a_symmetric_models_score(run_of, task):
    plain, flipped = run_of(task), run_of(task, augment=True)
    key, column = plain.task.main_key, "top_scores" if task == "classify" else "scores"

    assert flipped.metrics[key] == pytest.approx(plain.metrics[key], abs=0.02)
    assert not np.array_equal(flipped.evidence[column], plain.evidence[column])


def test_a_mirrored_pose_swaps_its_sides_and_a_mirrored_box_its_angle(run_of):
    size, merged = (100, 200), {}
    for task in ("pose", "obb"):
        run = run_of(task)
        found = found_in(run.evidence.row(0)).take(slice(1))
        if task == "pose":
            found = replace(found, keypoints=np.array([[(10, 1, 0.1), (20, 2, 0.2), (30, 3, 0.3)]]))
        else:
            found = replace(found, rotated=np.array([(10, 20, 8, 4, 0.3)]))
        merged[task] = run.task.merge_mirrored(found.take(slice(0)), found, size, Limits())

    assert merged["pose"].keypoints.tolist() == [[[190, 1, 0.1], [170, 3, 0.3], [180, 2, 0.2]]]
    assert merged["obb"].rotated.tolist() == [[190, 20, 8, 4, -0.3]]


def test_the_flip_finds_keypoint_pairs_by_name_or_refuses(built, run_of, tmp_path):
    model, data = built("pose")
    data = shutil.copytree(data.parent, tmp_path / "data") / data.name
    bare = data.read_text().replace("flip_idx: [0, 2, 1]\n", "")
    data.write_text(bare)
    with pytest.raises(OptionError, match="flip_idx"):
        Model(model).val(data, augment=True, verbose=False)

    data.write_text(bare + "kpt_names: [top, Left foot, Right foot]\n")
    metrics = Model(model).val(data, augment=True, verbose=False)

    assert accuracy(metrics) == accuracy(run_of("pose", augment=True).metrics)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("segment", {"iou_thresholds": (0.5,)}, "does not use iou_thresholds"),
        ("pose", {"iou_thresholds": (0.5,)}, "does not use iou_thresholds"),
        ("obb", {"oks_sigmas": (0.5,)}, "does not use oks_sigmas"),
        ("obb", {"iou_thresholds": np.linspace(0.1, 1, 65).tolist()}, "limit is 64"),
        ("classify", {"single_cls": True}, "never wrong"),
    ],
)
def test_an_option_that_would_mislead_is_refused(built, task, options, message):
    model, data = built(task)

    with pytest.raises(OptionError, match=message):
        Model(model).val(data, verbose=False, **options)


def test_a_recipe_that_does_not_fit_the_task_or_the_labels_is_refused(built, run_of):
    model, data = built("pose")
    recipe = run_of("pose").record.model.recipe
    boxes_only = {**recipe, "head": recipe["head"]["boxes"]}
    boxes = {**recipe["head"]["boxes"], "extra": 6}
    two_points = {**recipe, "head": {**recipe["head"], "boxes": boxes}, "names": None}

    with pytest.raises(RecipeError, match="scores keypoints"):
        Model(model).val(data, recipe=boxes_only, verbose=False)
    with pytest.raises(RecipeError, match="gives 2 keypoints .* labels 3"):
        Model(model).val(data, recipe={**two_points, "names": list("abcdefg")}, class_map="index")


def test_a_classifier_is_scored_on_a_subset_of_its_classes(built, tmp_path):
    for folder, channel in (("red", 2), ("red", 0), ("green", 1)):
        (tmp_path / "set" / folder).mkdir(parents=True, exist_ok=True)
        image = np.zeros((40, 50, 3), np.uint8)
        image[..., channel] = 200
        cv2.imwrite(str(tmp_path / "set" / folder / f"{channel}.png"), image)

    metrics = Model(built("classify")[0]).val(tmp_path / "set", verbose=False)

    assert metrics["metrics/accuracy_top1"] == pytest.approx(2 / 3)
    assert metrics["metrics/accuracy_top5"] == metrics["metrics/precision"] == 1
