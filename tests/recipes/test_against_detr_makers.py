import numpy as np
import pytest
from PIL import Image

from deployval_engines import EngineError
from tests.recipes.support import (
    PICTURES,
    assert_same_boxes,
    liven,
    loaded,
    predict,
    rgb,
    tensor_for,
)

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]


def pydfine(torch, **settings):
    dfine = pytest.importorskip("dfine")
    maker = dfine.DFINE("n", num_classes=3, imgsz=256, backbone_pretrained=False, **settings)
    liven(maker.model, 256)
    return maker


def test_pydfine_finds_the_same_live_as_a_checkpoint_and_as_an_export(torch):
    maker = pydfine(torch)
    torch.save({"model": {}, "ema": {"module": maker.model.state_dict()}}, "best.pth")
    fed = []
    hook = maker.model.register_forward_pre_hook(lambda _, inputs: fed.append(inputs[0]))
    maker.predict([Image.fromarray(rgb(image)) for image in PICTURES])
    hook.remove()
    sizes = torch.tensor([image.shape[1::-1] for image in PICTURES])
    with torch.no_grad():
        found = maker.postprocessor(maker.model(fed[0]), sizes)

    for source in (maker, maker.model, "best.pth", maker.export(file="best.onnx")):
        with loaded(source) as model:
            for image, tensor, theirs in zip(PICTURES, fed[0], found, strict=True):
                np.testing.assert_array_equal(tensor_for(model, image)[0], tensor)
                best = [theirs[key][:20] for key in ("boxes", "scores", "labels")]
                assert_same_boxes(predict(model, image, max_det=20), *best, 0.05, 1e-4)
    assert "deimv2" in model.match.assumptions[0]


@pytest.mark.parametrize(
    ("task", "outputs"),
    [("segment", ["labels", "boxes", "scores", "masks"]), ("sem_seg", ["sem_seg"])],
)
def test_pydfines_checkpoints_for_other_tasks_give_what_their_export_would(torch, task, outputs):
    maker = pydfine(torch, task=task)
    from dfine.export.onnx import _build_deploy

    torch.save({"model": maker.model.state_dict()}, "best.pth")
    export, names, _ = _build_deploy(maker.model, maker.postprocessor, task)
    feed = dict(zip(names, (torch.rand(1, 3, 256, 256), torch.tensor([[256, 256]])), strict=False))
    with loaded("best.pth", imgsz=256) as model, torch.no_grad():
        found = model.engine.infer({name: value.numpy() for name, value in feed.items()})
        right = export(*feed.values())
    assert list(found) == outputs
    np.testing.assert_allclose(
        found[outputs[-1]], right if task == "sem_seg" else right[-1], atol=1e-5
    )


def test_weights_that_fit_no_pydfine_size_are_refused(torch):
    weights = pydfine(torch, decoder_layers=1).model.state_dict()
    torch.save({"model": weights}, "best.pth")
    with pytest.raises(EngineError, match="fits none of pydfine's sizes"), loaded("best.pth"):
        pass


def test_an_rfdetr_export_is_fed_and_read_as_their_validation_does(torch):
    rfdetr = pytest.importorskip("rfdetr")
    from rfdetr.datasets.coco import make_coco_transforms_square_div_64
    from rfdetr.models.postprocess import PostProcess

    maker = rfdetr.RFDETRNano(
        pretrain_weights=None,
        resolution=64,
        num_classes=3,
        num_queries=12,
        num_select=20,
        device="cpu",
    )
    maker.model.class_names = ["a", "b", "c"]
    transform = make_coco_transforms_square_div_64("val", 64)
    with loaded(maker.export(verbose=False)) as model:
        assert model.recipe.names == ("a", "b", "c")
        for image in PICTURES:
            tensor = transform(Image.fromarray(rgb(image)), None)[0][None]
            np.testing.assert_allclose(tensor_for(model, image), tensor, atol=1e-5)
            dets, logits = map(
                torch.from_numpy, model.engine.infer({"input": tensor.numpy()}).values()
            )
            outputs = {"pred_logits": logits, "pred_boxes": dets}
            theirs = PostProcess(20)(outputs, torch.tensor([image.shape[:2]]))[0]
            assert_same_boxes(
                predict(model, image), *(theirs[k] for k in ("boxes", "scores", "labels"))
            )
