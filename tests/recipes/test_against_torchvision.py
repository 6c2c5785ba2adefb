import numpy as np
import pytest

from tests.recipes.support import PICTURES, assert_same_boxes, loaded, predict, rgb

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]


def detector(torch, kind, classes):
    detection = pytest.importorskip("torchvision.models.detection")
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 16, 16))
    backbone.out_channels = 32
    sizes = {"min_size": 96, "max_size": 160}
    if kind == "FasterRCNN":
        anchors = detection.anchor_utils.AnchorGenerator(((16, 32),), ((1.0,),))
        pool = detection.faster_rcnn.MultiScaleRoIAlign(["0"], 2, 2)
        extra = {"rpn_anchor_generator": anchors, "box_roi_pool": pool, "box_score_thresh": 0.01}
    else:
        anchors = detection.anchor_utils.AnchorGenerator(((16,),), ((1.0,),))
        extra = {"anchor_generator": anchors, "score_thresh": 0.01}
    return getattr(detection, kind)(backbone, classes, **sizes, **extra).eval()


def tensor(torch, image):
    return torch.from_numpy(rgb(image)).permute(2, 0, 1) / 255


def assert_like_torchvision(torch, network, source, first_class):
    with loaded(source) as model:
        assert any("below 0.01 " in note for note in model.match.assumptions)
        for image in PICTURES:
            with torch.no_grad():
                theirs = network([tensor(torch, image)])[0]
            labels = theirs["labels"].numpy() - first_class
            best = (
                np.asarray(part)[labels >= 0]
                for part in (theirs["boxes"], theirs["scores"], labels)
            )
            assert_same_boxes(predict(model, image), *best)
        return model.class_count


@pytest.mark.parametrize("kind", ["FasterRCNN", "RetinaNet", "FCOS"])
@pytest.mark.parametrize(("classes", "first_class"), [(91, 0), (4, 1)])
def test_a_live_detector_finds_what_it_finds_by_itself(torch, kind, classes, first_class):
    network = detector(torch, kind, classes)
    assert assert_like_torchvision(torch, network, network, first_class) == classes - first_class


def test_an_export_with_numbered_outputs_and_no_batch_axis_is_recognized(torch):
    network = detector(torch, "FasterRCNN", 4)
    torch.onnx.export(
        network, ([tensor(torch, PICTURES[0])],), "rcnn.onnx", dynamo=False, opset_version=17,
        input_names=["image"], dynamic_axes={"image": [1, 2]},
    )  # fmt: skip
    assert assert_like_torchvision(torch, network, "rcnn.onnx", first_class=1) == 3
