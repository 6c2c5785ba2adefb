import numpy as np
import pytest

from deployval.core.errors import RecipeError
from deployval.recipes.heads.restored import Pad
from deployval.recipes.recognition import resolve_recipe
from deployval.recipes.resize import CenterWarp
from deployval.recipes.sampling import nearest_onto_image, onto_image
from tests.recipes.support import Canned, loaded, picture, predict


@pytest.mark.parametrize("resize", [Pad(multiple=16), CenterWarp(size=(16, 16))])
def test_a_map_loses_the_padding_that_a_resize_added_by_itself(resize):
    image = picture(10, 16)
    canvas, placement = resize.apply(image)
    assert (onto_image(np.float32([canvas[..., 0]]), placement)[0] == image[..., 0]).all()
    assert (nearest_onto_image(canvas[..., 0], placement) == image[..., 0]).all()


@pytest.mark.parametrize(("side", "options"), [(64, {}), (None, {"imgsz": 64})])
def test_a_model_that_resizes_by_itself_can_be_frozen_at_a_size_or_given_one(side, options):
    outputs = {"b": np.float32([[8, 8, 16, 16]]), "s": np.float32([0.9]), "l": np.array([1])}
    engine = Canned(outputs, {"image": (3, side, side)})
    with loaded(engine, **options) as model:
        assert predict(model, picture(100, 128)).boxes.tolist() == [[16, 16, 32, 32]]
    assert engine.feeds[-1]["image"].shape == (3, 64, 64)


def test_a_cap_for_each_of_no_strides_is_refused():
    with pytest.raises(RecipeError, match="cap_each"):
        resolve_recipe({"base": "yolox", "head": {"cap_each": []}})
