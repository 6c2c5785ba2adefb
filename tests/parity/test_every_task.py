import pytest

from deployval import compare, gate
from tests.support.task_cases import images, instances, maps


@pytest.mark.full
@pytest.mark.parametrize(
    "case", [*instances.CASES, *maps.CASES, *images.CASES], ids=lambda case: case.name
)
def test_an_equal_export_passes_and_a_damaged_one_fails(case, tmp_path):
    model, data = case.build(tmp_path)
    options = case.options(tmp_path) if hasattr(case, "options") else {}
    quick = dict(resamples=100, verbose=False)

    result = compare(model, model, case.damaged(tmp_path), data=data, limit=8, **quick, **options)

    equal, damaged = result.candidates
    assert (equal.passed, equal.conclusive, equal.delta) == (True, True, 0)
    assert not damaged.passed
    assert equal.agreement.share == 1
    assert damaged.agreement != equal.agreement
    assert damaged.interval[0] <= damaged.delta <= damaged.interval[1]
    gated = gate(result.open_run(damaged.run), result.open_run(result.reference), **quick)
    assert gated.checks == damaged.checks
