import math

import numpy as np
import pytest

from deployval.core.evidence import Evidence
from deployval.core.predictions import Instances
from deployval.core.truths import ImageRef, InstanceTruth
from deployval.parity.bootstrap import Sample, certainty_of, draw, paired_sample
from deployval.parity.checks import bounded
from deployval.tasks.detect import Detect
from deployval.tasks.task import Scoring
from tests.support.coco_oracle import document_of, pycocotools_evaluation

TASK = Detect(Scoring(task="detect", names=tuple("abcde")))
SIZE = (200, 200)


def boxes(rng, count):
    corners = rng.uniform(0, 120, (count, 2))
    return np.hstack([corners, corners + rng.uniform(10, 70, (count, 2))])


def scene(rng, index):
    """Image 0 is over the cap, 1 alone has class d, 2 is unlabeled, 3 has no detections."""
    count = {0: 20, 2: 0}.get(index, int(rng.integers(1, 8)))
    labeled = boxes(rng, count)
    classes = rng.integers(0, 3, count).astype(np.int32)
    classes[:] = {0: 0, 1: 3}.get(index, classes)
    crowd = rng.random(count) < 0.2
    crowd[:1] = False
    truth = InstanceTruth(labeled, classes, np.prod(labeled[:, 2:] - labeled[:, :2], 1), crowd)
    copies = {0: 7, 3: 0}.get(index, 2)
    strays = 0 if index == 3 else 4
    near = np.tile(labeled, (copies, 1)) + rng.normal(0, 2, (count * copies, 4))
    found = Instances(
        boxes=np.vstack([near, boxes(rng, strays)]),
        scores=np.sort(rng.random(len(near) + strays))[::-1],
        classes=np.append(np.tile(classes, copies), rng.integers(0, 5, strays)).astype(np.int32),
    )
    shuffled = found.take(rng.permutation(len(found)))
    return Instances(boxes=shuffled.boxes, scores=found.scores, classes=shuffled.classes), truth


def evidence_of(scenes):
    return Evidence.from_rows(
        (ImageRef(n, n, str(n), SIZE, ""), TASK.measure(found, truth, SIZE))
        for n, (found, truth) in enumerate(scenes)
    )


def pycocotools_map(scenes):
    def objects(image, rows, **columns):
        for n, (x, y, right, bottom) in enumerate(rows.boxes.tolist()):
            extra = {name: column[n].item() for name, column in columns.items()}
            box = [x, y, right - x, bottom - y]
            yield dict(image_id=image, category_id=int(rows.classes[n]), bbox=box, **extra)

    labels, found = [], []
    for image, (ours, truth) in enumerate(scenes, 1):
        labels += objects(image, truth, area=truth.areas, iscrowd=truth.crowd.astype(int))
        found += objects(image, ours, score=ours.scores)
    labels = [{**label, "id": n} for n, label in enumerate(labels, 1)]
    return pycocotools_evaluation(document_of(labels, len(scenes), range(5)), found).stats[0]


@pytest.mark.parametrize("seed", range(3))
def test_a_resample_scores_as_the_really_duplicated_dataset_does_in_pycocotools(seed):
    rng = np.random.default_rng(seed)
    scenes = [scene(rng, index) for index in range(12)]
    assert np.bincount(scenes[0][0].classes).max() > 100
    resampled = TASK.resampler(evidence_of(scenes))
    draws = [np.ones(12, int), *rng.multinomial(12, np.ones(12) / 12, 3)]
    draws[1][:2] = 3, 0  # the crowded image thrice, and class d gone
    draws.append(np.array([0, 0, 2, 5, 1, *[0] * 7]))

    for times in draws:
        duplicated = [scenes[place] for place in np.arange(12).repeat(times)]
        assert resampled(times) == pytest.approx(pycocotools_map(duplicated), abs=1e-12)


def test_recalls_that_fall_on_one_of_the_101_points_round_as_in_pycocotools():
    rng = np.random.default_rng(0)
    box = np.array([[10.0, 10, 50, 50]])
    truth = InstanceTruth(box, np.zeros(1, np.int32), np.array([1600.0]), np.zeros(1, bool))
    shifted = (box + (100 if rng.random() < 0.3 else 0) for _ in range(100))
    scenes = [
        (Instances(boxes=place, scores=rng.random(1), classes=truth.classes), truth)
        for place in shifted
    ]

    ours = TASK.resampler(evidence_of(scenes))(np.ones(100, int))

    assert ours == pytest.approx(pycocotools_map(scenes), abs=1e-12)


def test_no_hits_score_zero_and_no_labels_are_undefined():
    rng = np.random.default_rng(0)
    resampled = TASK.resampler(evidence_of([scene(rng, 2), scene(rng, 3)]))

    assert resampled(np.array([1, 1])) == 0
    assert resampled(np.array([2, 0])) == -1


def test_identical_predictions_are_never_resampled():
    evidence = evidence_of([scene(np.random.default_rng(0), 5)])
    sample = paired_sample(TASK, evidence, evidence, TASK.agreement(evidence, evidence))

    certainty = certainty_of(bounded("key", 0.5, "min", 0.495, 0.5), sample, 1000, 0)

    assert (certainty.resamples, certainty.interval, certainty.conclusive) == (0, (0, 0), True)


def judged(differences, reference=0.5, limit=0.495, bound="min", observations=None, seed=0):
    """For a metric that is a mean over images."""
    count = len(differences)
    sample = Sample(lambda times: times @ differences / count, count, observations or count)
    check = bounded("key", reference + np.mean(differences), bound, limit, reference)
    return certainty_of(check, sample, 1000, seed)


def test_the_interval_of_a_mean_is_the_textbooks_and_follows_the_seed():
    differences = np.random.default_rng(0).normal(-0.01, 0.1, 400)
    reach = 1.96 * differences.std() / 20

    interval = judged(differences).interval

    assert interval == pytest.approx(differences.mean() + np.array([-reach, reach]), abs=reach / 8)
    assert interval == judged(differences).interval != judged(differences, seed=1).interval


@pytest.mark.parametrize(("sign", "bound", "limit"), [(-1, "min", 0.495), (1, "max", 0.505)])
def test_the_images_that_are_asked_for_do_settle_it(sign, bound, limit):
    differences = sign * np.tile([0.11, -0.09], 50)  # loses 0.01, with a deviation of 0.1

    first = judged(differences, limit=limit, bound=bound)

    assert not first.conclusive
    assert first.images_needed == pytest.approx((1.96 * 0.1 / 0.005) ** 2, rel=0.25)
    assert f"about {first.images_needed:,} images" in first.sentence
    more = np.resize(differences, 2 * math.ceil(0.7 * first.images_needed))
    assert judged(more, limit=limit, bound=bound).conclusive


@pytest.mark.parametrize("differences", [[0] * 8, [-0.02] * 8, [-0.02, -0.021] * 4, [-0.5], [0.1]])
def test_a_narrow_interval_from_a_few_images_is_not_conclusive(differences):
    certainty = judged(np.array(differences, float))

    assert not certainty.conclusive
    assert certainty.images_needed >= 30


def test_a_collapse_is_conclusive_even_on_eight_images():
    assert judged(np.array([-0.5, -0.4] * 4)).conclusive


def test_seeing_no_loss_settles_one_percent_only_from_300_observations():
    assert judged(np.zeros(100)).images_needed == pytest.approx(300, abs=10)
    assert judged(np.zeros(100), observations=600).conclusive


def test_nearly_identical_predictions_stop_early_but_a_real_spread_does_not():
    noise = np.random.default_rng(0).normal(0, 1, 100)

    assert judged(noise * 1e-6).resamples == 50
    assert judged(noise * 1e-2).resamples == 1000


def test_undefined_resamples_are_left_out():
    values = draw(lambda times: times[0] or math.nan, 10, 200, seed=0)

    assert 100 < len(values) < 160
    assert values.min() == 1


def found(*rows):
    table = np.array(rows, float).reshape(-1, 3)
    squares = table[:, :1] + [0, 0, 10, 10]
    return Instances(boxes=squares, scores=table[:, 1], classes=table[:, 2].astype(np.int32)), None


def test_agreement_counts_matched_lost_and_new_whatever_the_order():
    # Each row is a place, a score and a class.
    ours = [(0, 0.9, 0), (20, 0.8, 1), (40, 0.7, 0), (60, 0.26, 0), (80, 0.1, 0), (120, 0.9, 0)]
    theirs = [(60, 0.24, 0), (20, 0.8, 2), (1, 0.8, 0), (100, 0.5, 0), (120, 0.05, 0)]
    pair = [evidence_of([found(*rows), found()]) for rows in (ours, theirs)]

    agreement = TASK.agreement(*pair)

    assert (agreement.agreed.tolist(), agreement.total.tolist()) == ([2, 0], [7, 0])
    assert agreement.figures == pytest.approx(
        {
            **dict(predictions=7, matched=2 / 7, lost=3 / 7, new=2 / 7),
            "box_drift": (1 - 81 / 119) / 2,
            "score_drift": (0.1 + 0.02) / 2,
        }
    )


def test_one_prediction_agrees_with_only_one_of_two_copies():
    pair = [evidence_of([found(*[(0, 0.9, 0)] * copies)]) for copies in (1, 2)]

    assert TASK.agreement(*pair).share == 0.5
