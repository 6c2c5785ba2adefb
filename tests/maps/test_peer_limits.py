"""The tasks for which there is no export of LibreYOLO's to recognize."""

import pytest

pytestmark = pytest.mark.full


@pytest.mark.parametrize("task", ["panoptic", "albedo", "ocr"])
def test_libreyolo_blocks_the_export_of_every_family_to_every_format(task):
    support = pytest.importorskip("libreyolo.export.support")
    families = {"eomt", "marigold_v2", "ppocr", "sensenova", *(key[0] for key in support.SUPPORT)}

    tiers = {
        support.get_support(family, task, kind).tier
        for family in families
        for kind in support.EXPORT_FORMATS
    }

    assert tiers == {"blocked"}


def test_libreyolos_panoptic_model_refuses_to_be_exported():
    model = pytest.importorskip("libreyolo").LibreEoMT(
        None, size="s", task="panoptic", device="cpu"
    )

    with pytest.raises(NotImplementedError, match="panoptic export"):
        model.export("onnx")
