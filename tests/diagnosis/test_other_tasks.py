"""The probes that apply also work for masks, keypoints, turned boxes and classes."""

import pytest

import deployval
from tests.diagnosis.planting import Surgery, reordered, rounded, swapped_channels, times
from tests.support.task_cases import maps
from tests.support.task_cases.instances import CASES

TASKS = {case.name: case for case in CASES}
ON_BOXES = {
    None: lambda surgery: surgery,
    "channel_order": lambda surgery: surgery.at_input(swapped_channels),
    "box_format": lambda surgery: surgery.at_boxes(times(1 / 128)),
    "class_map": lambda surgery: surgery.at_scores(reordered([3, 0, 1, 2])),
    "score_scale": lambda surgery: surgery.at_scores(times(0.05)),
}
ON_CLASSES = {
    None: lambda surgery: surgery,
    "class_map": lambda surgery: surgery.at_output(0, reordered([2, 0, 1], axis=1)),
    "score_scale": lambda surgery: surgery.at_output(0, lambda add, x: add("Softmax", x, axis=1)),
    "output_quantization": lambda surgery: surgery.at_output(0, rounded(0.25)),
}
USUAL = {("pose", "box_format"), ("classify", None), ("classify", "score_scale")}
PLANTINGS = [
    pytest.param(
        task,
        cause,
        plant,
        id=f"{task}-{cause}",
        marks=() if (task, cause) in USUAL else pytest.mark.full,
    )
    for task in ("segment", "pose", "obb", "classify")
    for cause, plant in (ON_CLASSES if task == "classify" else ON_BOXES).items()
]


@pytest.mark.parametrize(("task", "cause", "plant"), PLANTINGS)
def test_the_planted_cause_and_no_other_is_named(tmp_path, task, cause, plant):
    model, data = TASKS[task].build(tmp_path)
    planted = plant(Surgery(model)).saved()

    diagnosis = deployval.diagnose(planted, data, limit=24, verbose=False, workers=0)

    assert [finding.cause for finding in diagnosis.findings] == ([cause] if cause else [])


@pytest.mark.full
@pytest.mark.parametrize("case", maps.CASES, ids=str)
def test_a_model_that_gives_a_map_is_probed_on_its_input(tmp_path, case):
    model, data = case.build(tmp_path)
    planted = Surgery(model).at_input(swapped_channels).saved()

    sound, swapped = (
        deployval.diagnose(path, data, verbose=False, workers=0) for path in (model, planted)
    )

    assert sound.findings == ()
    assert swapped.findings[0].cause == "channel_order"
