"""bench and convert know no task from another."""

import pytest

import deployval
from deployval.core.plugins import modules_of

CASES = [case for module in modules_of("tests.support.task_cases") for case in module.CASES]


@pytest.mark.full
@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_task_converts_and_gets_an_accuracy_against_speed_table(case, tmp_path, quick):
    path, data = case.build(tmp_path)
    own = case.options(tmp_path) if hasattr(case, "options") else {}
    half = deployval.convert(path, "fp16", verbose=False)
    small = deployval.convert(path, "int8", data, limit=4, verbose=False)

    rows = deployval.bench(path, half, small, data=data, limit=8, samples=3, threads=1, **own).rows

    assert [row.error for row in rows] == [None] * 3
    assert [row.precision for row in rows] == ["fp32", "fp16-as-fp32", "int8"]
    scores = [row.metrics[row.main_key] for row in rows]
    assert scores[1] == pytest.approx(scores[0], rel=0.02, abs=0.01)
    assert deployval.bench(path, samples=3, verbose=False).rows[0].timed == "engine"
