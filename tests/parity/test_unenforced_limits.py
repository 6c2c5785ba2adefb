"""A limit that was asked for is applied or refused, and switches no other one off by accident."""

import shutil

import pytest

import deployval
from deployval import DeployvalError
from tests.support.demo import MAP, MODEL
from tests.support.parity import altered, run_of
from tests.support.task_cases import maps


def gate(*arguments, **options):
    return deployval.gate(*arguments, verbose=False, resamples=100, **options)


def failed(result):
    return [check.key for check in result.checks if not check.passed]


@pytest.mark.parametrize(
    "rules",
    [
        {"class/red circle/AP": {"max_drop": 0.05}},
        {"metrics/mAP_medium": {"min_ratio": 0.1}},
        {"metrics/best_conf": {"max_drop": 0.9}},
        {MAP: {"max_rise": 0.1}},
        {"agreement": {"max": 1}},
    ],
)
def test_a_rule_that_does_not_guard_the_whole_accuracy_leaves_the_defaults(baseline, blind, rules):
    assert failed(gate(blind, baseline, rules)) == [MAP, "recall_at_best_conf"]


def test_a_limit_that_is_given_applies_even_if_it_equals_the_default(baseline, blind):
    assert MAP in failed(gate(blind, baseline, {"mAP50": {"min_ratio": 0.5}}, keep=0.99))
    with pytest.raises(DeployvalError, match="against a baseline"):
        gate(blind, rules={"mAP50": {"min": 0.5}}, keep=0.99)


def test_a_limit_that_the_rules_switch_off_is_refused(baseline, blind):
    with pytest.raises(DeployvalError, match="keep would have no effect"):
        gate(blind, baseline, {"mAP50": {"min": 0.5}, "default_rules": False}, keep=0.98)


def test_min_agreement_applies_with_labels_too(baseline, blind):
    # The model misses one class of four.
    loose = dict(keep=0.5, keep_recall=0.5, resamples=100, verbose=False)

    assert deployval.compare(baseline, blind, min_agreement=0.5, **loose).passed
    (strict,) = deployval.compare(baseline, blind, min_agreement=0.9, **loose).candidates
    assert failed(strict) == ["agreement"]


def test_keep_is_refused_without_labels(shapes, tmp_path):
    photos = shutil.copytree(shapes.parent / "images/val", tmp_path / "photos")

    with pytest.raises(DeployvalError, match="keep needs labels"):
        deployval.compare(MODEL, MODEL, data=photos, limit=3, keep=0.999, verbose=False)


def test_latencies_of_unlike_batches_are_not_compared(baseline, tmp_path):
    def timed(name, batch, milliseconds):
        figures = {"latency/batch": batch, "latency/p50_ms": milliseconds}
        return altered(baseline, tmp_path / name, lambda run: run["metrics"].update(figures))

    eight, slow = timed("eight", 8, 80), timed("slow", 1, 50)  # five times as long an image

    with pytest.raises(DeployvalError, match="batch 8.*batch 1"):
        gate(slow, eight, {"latency/p50_ms": {"max_ratio": 1.1}})
    assert gate(slow, eight, {"latency/p50_ms": {"max": 60}}).passed
    assert gate(slow, slow, {"latency/p50_ms": {"max_ratio": 1.1}}).passed


def test_a_rule_tells_classes_of_one_name_apart(blind, tmp_path):
    def twins(record):
        for score in record["per_class"]:
            score["name"] = "crane" if score["index"] in (0, 3) else score["name"]
        record["per_class"].reverse()  # the lost class comes first

    run = altered(blind, tmp_path / "twins", twins)

    with pytest.raises(DeployvalError, match="class/crane#"):
        gate(run, rules={"class/crane/AP": {"min": 0.5}})
    rules = {f"class/crane#{index}/AP": {"min": 0.5} for index in (0, 3)}
    assert failed(gate(run, rules=rules)) == ["class/crane#3/AP"]


def test_a_share_is_refused_as_the_floor_of_a_percentage(tmp_path):
    case = next(case for case in maps.CASES if case.name == "normal")
    run = run_of(*case.build(tmp_path), tmp_path / "run", limit=2)

    with pytest.raises(DeployvalError, match="0 to 100. Did you mean 80"):
        gate(run, rules={"within_11_25": {"min": 0.8}})
    assert gate(run, rules={"within_11_25": {"min": 2}}).passed


def test_a_number_too_large_for_a_float_is_refused(baseline):
    with pytest.raises(DeployvalError, match="finite number"):
        gate(baseline, rules={"model/size_mb": {"max": 10**400}})
