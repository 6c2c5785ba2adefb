import pytest

import deployval
from tests.diagnosis.planting import Surgery, swapped_channels

pytestmark = pytest.mark.full


def causes(model, test_data):
    diagnosis = deployval.diagnose(model, test_data / "coco", verbose=False)
    return [finding.cause for finding in diagnosis.findings]


def test_a_sound_yolox_has_no_findings(test_data):
    assert causes(test_data / "models" / "yolox_nano.onnx", test_data) == []


def test_swapped_channels_are_found_on_photographs_where_they_cost_a_tenth(test_data):
    planted = Surgery(test_data / "models" / "yolox_nano.onnx").at_input(swapped_channels)

    assert causes(planted.saved(), test_data) == ["channel_order"]


def test_scores_that_share_a_scale_with_boxes_are_traced_to_the_decoding(test_data):
    model = test_data / "models" / "yolo11n_int8_naive.onnx"

    (finding,) = deployval.diagnose(model, test_data / "coco", limit=8, verbose=False).findings

    assert (finding.cause, finding.tensor) == ("output_quantization", "output0")
    assert finding.figures["step"] == pytest.approx(2.64, abs=0.01)
    assert {"/model.23/Sigmoid", "/model.23/Concat_3"} <= set(finding.nodes)
