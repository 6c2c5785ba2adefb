"""Untrained networks of pydfine, RF-DETR and torchvision, against their own decoding."""

import json

import numpy as np
import pytest

from deployval.core.errors import RecipeError
from deployval.core.opencv import cv2
from tests.objects.likeness import assert_same_keypoints, mask_difference
from tests.recipes.support import PICTURES, Canned, liven, loaded, predict, rgb

IMAGE = PICTURES[1]
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.full
def test_pydfines_masks_are_those_that_it_predicts(torch):
    dfine = pytest.importorskip("dfine")
    from PIL import Image

    maker = dfine.DFINE("n", task="segment", num_classes=3, imgsz=256, backbone_pretrained=False)
    liven(maker.model, 256)
    theirs = maker.predict(Image.fromarray(rgb(IMAGE)), conf=0)[0]
    found = theirs.boxes.conf, theirs.boxes.cls, theirs.boxes.xyxy
    with loaded(maker) as model:
        ours = predict(model, IMAGE, conf=0)
        feed = {
            "images": np.zeros((1, 3, 256, 256), "f4"),
            "orig_target_sizes": np.full((1, 2), 256),
        }
        export = Canned(model.engine.infer(feed), {name: a.shape for name, a in feed.items()})
    with loaded(export) as exported:
        assert exported.recipe.head.crop == model.recipe.head.crop

    assert mask_difference(ours, *found, theirs.masks.data) < 1e-3


def rfdetr_outputs(third, values):
    rng = np.random.default_rng(0)
    boxes = rng.uniform((0.3, 0.3, 0.1, 0.1), (0.7, 0.7, 0.5, 0.5), (1, 12, 4))
    outputs = {"dets": boxes, "labels": rng.normal(size=(1, 12, 2)), third: values}
    return {name: output.astype(np.float32) for name, output in outputs.items()}


def rfdetr_decoded(torch, outputs, kind, **settings):
    module = pytest.importorskip("rfdetr.models.postprocess")
    names = ("pred_boxes", "pred_logits", f"pred_{kind}")
    tensors = dict(zip(names, map(torch.from_numpy, outputs.values()), strict=True))
    return module.PostProcess(12, **settings)(tensors, torch.tensor([IMAGE.shape[:2]]))[0]


@pytest.mark.full
@pytest.mark.parametrize("recorded", [None, {"task": "segment", "num_select": 12}])
def test_rfdetrs_masks_are_those_of_its_postprocessor(torch, recorded):
    grids = np.random.default_rng(1).normal(size=(1, 12, 16, 16))
    outputs = rfdetr_outputs("masks" if recorded else "4245", grids)
    metadata = {"rfdetr_inference": json.dumps(recorded)} if recorded else {}
    theirs = rfdetr_decoded(torch, outputs, "masks")

    with loaded(Canned(outputs, {"input": (1, 3, 64, 64)}, metadata)) as model:
        ours = predict(model, IMAGE)

    parts = [theirs[key] for key in ("scores", "labels", "boxes")]
    assert mask_difference(ours, *parts, theirs["masks"][:, 0]) < 1e-4


@pytest.mark.full
@pytest.mark.parametrize("counts", [[5, 3], [0, 5]])
def test_rfdetrs_keypoints_are_those_of_its_postprocessor(torch, counts):
    outputs = rfdetr_outputs("keypoints", np.random.default_rng(1).uniform(-1, 1, (1, 12, 10, 8)))
    recorded = dict(
        task="keypoints", num_select=12, num_keypoints_per_class=counts, trace_alpha=0.2
    )
    recorded["class_id_to_name"] = {"1": "person"}
    theirs = rfdetr_decoded(torch, outputs, "keypoints", num_keypoints_per_class=counts)

    with loaded(Canned(outputs, metadata={"rfdetr_inference": json.dumps(recorded)})) as model:
        ours = predict(model, IMAGE)

    labels = theirs["labels"] - int(counts[0] == 0)
    used = [part[labels >= 0] for part in (theirs["scores"], labels, theirs["keypoints"])]
    assert_same_keypoints(ours, *used)
    assert model.recipe.names[int(labels.max())] == "person"


def test_rfdetrs_keypoints_are_not_taken_for_masks():
    engine = Canned(rfdetr_outputs("keypoints", np.zeros((1, 12, 17, 8))))

    with pytest.raises(RecipeError, match="keypoint model"), loaded(engine):
        pass


def test_the_classic_yolov5s_masks_weigh_the_prototypes():
    rows = np.zeros((1, 3 * 84, 5 + 2 + 3), np.float32)
    rows[0, 7] = 32, 32, 40, 20, 0.9, 0, 0.5, 0, 1, 0
    prototypes = -np.ones((1, 3, 16, 16), np.float32)
    prototypes[0, 1, :, 8:] = 1
    metadata = {"stride": "32", "names": "{0: 'a', 1: 'b'}"}
    mask = cv2.rectangle(np.zeros((64, 64), np.uint8), (32, 22), (51, 41), 1, -1)

    with loaded(Canned({"output0": rows, "output1": prototypes}, metadata=metadata)) as model:
        ours = predict(model, np.zeros((64, 64, 3), np.uint8))

    assert mask_difference(ours, [0.45], [1], [(12, 22, 52, 42)], [mask]) == 0


@pytest.mark.full
@pytest.mark.parametrize("kind", ["MaskRCNN", "KeypointRCNN"])
def test_torchvisions_r_cnns_find_what_they_find_by_themselves(torch, kind):
    detection = pytest.importorskip("torchvision.models.detection")
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 16, 16))
    backbone.out_channels = 32
    anchors = detection.anchor_utils.AnchorGenerator(((32, 64),), ((1.0,),))
    pool = detection.faster_rcnn.MultiScaleRoIAlign(["0"], 2, 2)
    own_pool = "mask_roi_pool" if kind == "MaskRCNN" else "keypoint_roi_pool"
    settings = {"rpn_anchor_generator": anchors, "box_roi_pool": pool, own_pool: pool}
    network = getattr(detection, kind)(backbone, 3, min_size=96, max_size=160, **settings).eval()
    with torch.no_grad():
        theirs = network([torch.from_numpy(rgb(IMAGE)).permute(2, 0, 1) / 255])[0]
    numbered = Canned({str(i): output.numpy() for i, output in enumerate(theirs.values())})
    numbered.inputs = {"image": (3, None, None)}

    for source, first_class in ((network, 1), (numbered, 0)):
        with loaded(source) as model:
            ours = predict(model, IMAGE)
        found = theirs["scores"], theirs["labels"] - first_class
        if kind == "MaskRCNN":
            assert (
                mask_difference(ours, *found, theirs["boxes"], theirs["masks"][:, 0] >= 0.5) < 1e-3
            )
        else:
            confidence = theirs["keypoints_scores"].sigmoid()[..., None]
            assert_same_keypoints(
                ours, *found, torch.cat([theirs["keypoints"][..., :2], confidence], 2)
            )
