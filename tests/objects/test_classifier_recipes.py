import json

import numpy as np
import pytest

from deployval.core.errors import RecipeError
from tests.recipes.support import PICTURES, Canned, loaded, picture, predict, tensor_for

LOGITS = {"logits": np.array([[1, -2, 3]], np.float32)}
IMAGES = [*PICTURES, picture(300, 251)]


def beside(tmp_path, input_name, config, preprocessor=None):
    """An export of any size, with its settings in the folder above."""
    (tmp_path / "config.json").write_text(json.dumps(config))
    if preprocessor:
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    files = (str(tmp_path / "export" / "model.engine"),)
    return Canned(LOGITS, {input_name: (1, 3, None, None)}, files=files)


def assert_fed_alike(engine, transform):
    from PIL import Image

    with loaded(engine) as model:
        assert not model.match.assumptions
        for image in IMAGES:
            theirs = np.asarray(transform(Image.fromarray(image[..., ::-1])))
            np.testing.assert_allclose(tensor_for(model, image)[0], theirs, atol=1e-4)


@pytest.mark.full
@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
@pytest.mark.parametrize(("size", "crop_pct"), [((64, 64), 0.95), ((48, 80), 0.875)])
def test_timms_configuration_gives_timms_pixels(tmp_path, crop_mode, size, crop_pct):
    data = pytest.importorskip("timm.data")
    settings = dict(input_size=(3, *size), crop_mode=crop_mode, crop_pct=crop_pct)
    settings |= dict(interpolation="bicubic", mean=(0.2, 0.4, 0.6), std=(0.3, 0.2, 0.1))
    engine = beside(tmp_path, "input0", {"architecture": "resnet18", "pretrained_cfg": settings})

    assert_fed_alike(engine, data.create_transform(**settings))


@pytest.mark.full
@pytest.mark.parametrize(
    ("processor", "settings"),
    [
        *((name, {}) for name in ("ViT", "Siglip", "Beit", "DeiT", "EfficientNet", "ConvNext")),
        *((name, {}) for name in ("Levit", "PoolFormer", "Bit", "CLIP", "MobileViT")),
        *((name, {}) for name in ("MobileNetV1", "MobileNetV2")),
        ("ViT", {"size": 96, "image_mean": [0.1, 0.2, 0.3]}),
        ("ConvNext", {"size": 224, "crop_pct": 0.875}),
        ("Bit", {"size": {"shortest_edge": 232}, "crop_size": {"height": 224, "width": 224}}),
        ("MobileViT", {"size": 288, "crop_size": 256, "resample": 2}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5, "resample": 0}),
    ],
)
def test_a_preprocessor_file_gives_transformers_pixels(tmp_path, processor, settings):
    transformers = pytest.importorskip("transformers")
    theirs = getattr(transformers, f"{processor}ImageProcessorPil")(**settings)
    config = {"architectures": ["AnyForImageClassification"], "model_type": "any"}
    stated = {"image_processor_type": f"{processor}ImageProcessor", **settings}
    engine = beside(tmp_path, "pixel_values", config, stated)

    assert_fed_alike(engine, lambda image: theirs(image)["pixel_values"][0])


def test_a_missing_preprocessor_file_is_stated_and_an_unknown_one_refused(tmp_path):
    config = {"architectures": ["ResNetForImageClassification"], "model_type": "resnet"}
    labels = {"id2label": {"0": "cat", "1": "dog", "2": "eel"}}
    with loaded(beside(tmp_path, "pixel_values", config | labels)) as model:
        assert model.recipe.names == ("cat", "dog", "eel")
        assert (model.recipe.resize.size, model.recipe.pixels.mean[0]) == ((224, 224), 0.485)
        assert "no preprocessor_config.json" in model.match.assumptions[0]

    engine = beside(
        tmp_path, "pixel_values", config, {"image_processor_type": "PerceiverProcessor"}
    )
    with pytest.raises(RecipeError, match="Perceiver"), loaded(engine):
        pass


@pytest.mark.parametrize("output", [np.log([0.2, 0.1, 0.7]) + 3, [0.2, 0.1, 0.7]])
def test_a_bare_classifier_states_what_is_assumed_and_gets_one_softmax(output):
    with loaded(Canned({"out": np.array([output], np.float32)}), crop_pct=0.9) as model:
        assert "ImageNet's mean" in model.match.assumptions[0]
        assert model.recipe.resize.crop_pct == 0.9
        assert predict(model, IMAGES[0]).scores == pytest.approx([0.2, 0.1, 0.7])


def test_a_feature_extractor_is_refused(tmp_path):
    config = {"architecture": "vit", "num_classes": 0, "pretrained_cfg": {"input_size": [3, 8, 8]}}

    with pytest.raises(RecipeError, match="no classifier"), loaded(beside(tmp_path, "x", config)):
        pass
