"""The promises that hold for every task, with no branch on which it is."""

from dataclasses import dataclass
from pathlib import Path

import pytest

import deployval
from deployval import Model, Run
from deployval.core.plugins import modules_of
from deployval.datasets.dataset import Dataset
from deployval.tasks import TASK_NAMES
from tests.support.demo import accuracy

CASES = [case for module in modules_of("tests.support.task_cases") for case in module.CASES]


@dataclass(frozen=True)
class Built:
    model: Path
    damaged: Path
    options: dict
    whole: Run


@pytest.fixture(scope="module", params=CASES, ids=lambda case: case.name)
def case(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param.name)
    path, data = request.param.build(folder)
    own = request.param.options(folder) if hasattr(request.param, "options") else {}
    options = {"data": data, "verbose": False, **own}
    model = Model(path, **options)
    model.val(save_dir=folder / "whole")
    return Built(path, request.param.damaged(folder), options, model.last_run)


def test_every_task_has_a_case():
    assert {case.name for case in CASES} >= set(TASK_NAMES)


def test_shards_merged_in_any_order_score_exactly_like_one_run(case):
    for number in (1, 2, 3):
        Model(case.model, **case.options).val(shard=(number, 3), save_dir=f"part{number}")

    merged = deployval.merge("part3", "part1", "part2", save_dir="merged", verbose=False)

    assert accuracy(merged) == accuracy(case.whole.metrics)
    assert merged.keys() == case.whole.metrics.keys()
    files = [
        {path.relative_to(folder) for path in folder.rglob("*")}
        for folder in (Path("merged"), case.whole.folder)
    ]
    assert files[0] == files[1]


def test_an_interrupted_run_resumes_to_the_same_metrics(case, monkeypatch):
    model, load = Model(case.model, save_dir="out", **case.options), Dataset.load

    def failing(self, index, cache=None):
        if index == 2:
            raise KeyboardInterrupt
        return load(self, index, cache)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Dataset, "load", failing)
        model.val(workers=0)

    assert accuracy(model.val(resume=True)) == accuracy(case.whole.metrics)


def test_a_baseline_passes_its_own_model_fails_a_damaged_one_and_reports_on_it(case):
    same, damaged = (
        deployval.gate(model, baseline=case.whole, **case.options)
        for model in (case.model, case.damaged)
    )

    assert (same.passed, damaged.passed) == (True, False)
    report = deployval.write_report(damaged.folder, verbose=False).read_text("utf-8")
    assert case.whole.task.main_key.removeprefix("metrics/") in report


def test_openvino_gives_the_same_keys_and_values(case):
    pytest.importorskip("openvino")

    metrics = Model(case.model, **case.options).val(engine="openvino")

    assert accuracy(metrics) == pytest.approx(accuracy(case.whole.metrics), rel=2e-3, abs=2e-3)


@pytest.mark.full
def test_bench_adds_the_tasks_own_accuracy(case):
    (row,) = deployval.bench(case.model, **case.options).document["rows"]

    key = case.whole.task.main_key
    assert row["metrics"][key] == pytest.approx(case.whole.metrics[key])
    assert row["metrics"]["latency/p50_ms"] > 0
