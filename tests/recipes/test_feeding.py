import numpy as np
import pytest
from msgspec.structs import replace

from deployval.core.errors import RecipeError
from deployval.recipes.feed import Feeder, Prepared
from deployval.recipes.heads.final_boxes import FinalRows
from deployval.recipes.pixels import IMAGENET, Pixels
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import CenterWarp, Letterbox, ShortSide, Stretch
from deployval_engines.protocol import TensorSpec
from tests.recipes.support import Canned, loaded, picture, predict

RECIPE = Recipe(resize=Letterbox(size=(4, 8), anchor="top-left", fill=0), head=FinalRows())
IMAGES = TensorSpec("images", "float32", (None, 3, 4, 8))
BLUE = np.full((8, 8, 3), (255, 51, 0), np.uint8)


@pytest.mark.parametrize(
    "resize",
    [
        Stretch(size=(96, 128), prefit="floor"),
        Stretch(size=(96, 128), filter="cv-warp"),
        Letterbox(size=(96, 128), filter="cv-auto", longest=90),
        Letterbox(size=(128, 96), undo="ratio", prefit="floor", rounding="floor"),
        ShortSide(size=(96, 96), longest=150, filter="float-linear", pad_to=32),
        CenterWarp(size=(128, 128)),
    ],
    ids=lambda resize: type(resize).__name__,
)
@pytest.mark.parametrize("size", [(200, 331), (310, 170)])
def test_a_box_seen_on_the_canvas_goes_back_to_where_it_was_drawn(resize, size):
    image = np.zeros((*size, 3), np.uint8)
    image[40:150, 30:120] = 255
    free = [TensorSpec("images", "float32", (None, 3, None, None))]
    feed, (placement,) = Feeder(replace(RECIPE, resize=resize), free)([image], 1)
    rows, columns = np.nonzero(feed["images"][0, 0] > 0.5)
    seen = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
    np.testing.assert_allclose(placement.to_image(seen), [30, 40, 120, 150], atol=3)


@pytest.mark.parametrize(
    ("image", "resized"),
    [
        ((480, 640), (800, 1066)),
        ((640, 427), (1199, 800)),
        ((200, 640), (417, 1333)),
        ((1, 9000), (1, 1333)),
    ],
)
def test_the_short_side_gives_way_when_the_long_one_would_pass_its_limit(image, resized):
    assert ShortSide(size=(800, 800)).place(image).resized == resized


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize(
    "pixels", [Pixels(), IMAGENET, Pixels(divisor=1, mean=(0, 9, 0), std=(1, 1, 57.4))]
)
def test_every_pixel_value_becomes_exactly_the_float32_of_the_formula(pixels, layout):
    image = np.random.default_rng(0).permuted(np.indices((3, 256), np.uint8)[1], axis=1)
    image = image.T.reshape(16, 16, 3).copy()
    recipe = replace(RECIPE, resize=Stretch(size=(16, 16)), pixels=replace(pixels, layout=layout))
    feed, _ = Feeder(recipe, [TensorSpec("images", "float32", (None,) * 4)])([image], 1)
    scaled = image[..., ::-1].astype(np.float32) / np.float32(pixels.divisor)
    expected = (scaled - np.float32(pixels.mean)) / np.float32(pixels.std)
    fed = feed["images"][0]
    np.testing.assert_array_equal(fed.transpose(1, 2, 0) if layout == "nchw" else fed, expected)


def test_further_inputs_get_the_canvas_size_and_the_mask_for_every_slot():
    others = [
        TensorSpec("orig_target_sizes", "int64", (None, 2)),
        TensorSpec("pixel_mask", "int64", (None, None, None)),
        TensorSpec("im_shape", "float32", (None, 2)),
        TensorSpec("scale_factor", "float32", (None, 2)),
    ]
    recipe = replace(RECIPE, inputs={"im_shape": "height_width", "scale_factor": "ones"})
    feed, _ = Feeder(recipe, [*others, IMAGES])([BLUE], 2)
    assert feed["orig_target_sizes"].tolist() == [[8, 4]] * 2
    assert feed["im_shape"].tolist() == [[4, 8]] * 2
    assert feed["scale_factor"].tolist() == [[1, 1]] * 2
    assert feed["pixel_mask"].tolist() == [[[1] * 4 + [0] * 4] * 4] * 2
    assert [feed[spec.name].dtype.name for spec in others] == [spec.dtype for spec in others]


@pytest.mark.parametrize(
    ("spec", "pixels", "first_pixel"),
    [
        (("float32", (3, 4, 8)), Pixels(), [0, 0.2, 1]),
        (("uint8", (1, 4, 8, 3)), Pixels(divisor=1, layout="nhwc"), [0, 51, 255]),
        (("int8", (1, 3, 4, 8)), Pixels(divisor=1, order="bgr", mean=(128,) * 3), [127, -77, -128]),
    ],
)
def test_the_tensor_has_the_inputs_own_rank_layout_and_type(spec, pixels, first_pixel):
    feed, _ = Feeder(replace(RECIPE, pixels=pixels), [TensorSpec("x", *spec)])([BLUE], 1)
    assert (feed["x"].dtype.name, feed["x"].shape) == spec
    np.testing.assert_allclose(pixels.planes_of(feed["x"].squeeze())[:, 0, 0], first_pixel)


@pytest.mark.parametrize(
    ("inputs", "pixels", "message"),
    [
        ([IMAGES, TensorSpec("zoom", "float32", (1,))], Pixels(), "nothing to feed to .*zoom"),
        ([TensorSpec("x", "uint8", (1, 3, 4, 8))], Pixels(), "go from 0 to 1"),
        ([TensorSpec("x", "int8", (1, 3, 4, 8))], Pixels(divisor=1), "mean to 128"),
        ([TensorSpec("x", "float32", (1, 1, 4, 8))], Pixels(), "pixels.order"),
    ],
)
def test_an_input_that_the_recipe_cannot_fill_is_refused(inputs, pixels, message):
    with pytest.raises(RecipeError, match=message):
        Feeder(replace(RECIPE, pixels=pixels), inputs)


def test_a_prepared_image_is_fed_untouched_and_undone_as_a_stretch():
    engine = Canned({"out": np.array([[[16, 16, 32, 64, 0.5, 0]]], np.float32)})
    tensor = picture(64, 64).transpose(2, 0, 1).astype(np.float32)
    with loaded(engine, recipe="ultralytics_final") as model:
        found = predict(model, Prepared(tensor, (100, 200)))
    np.testing.assert_array_equal(engine.feeds[-1]["images"][0], tensor)
    np.testing.assert_allclose(found.boxes, [[50, 25, 100, 100]])


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("size", [(16, 10), (10, 16), (16, 1)])
def test_pixels_and_padding_follow_the_formula_exactly(layout, size):
    pixels, image = replace(IMAGENET, layout=layout), picture(*size)
    recipe = replace(RECIPE, resize=Letterbox(size=(16, 16)), pixels=pixels)
    feed, _ = Feeder(recipe, [TensorSpec("x", "float32", None)])([image], 1)
    margins = [((16 - side) // 2, (17 - side) // 2) for side in size]
    padded = np.pad(image[..., ::-1], [*margins, (0, 0)], constant_values=114).astype(np.float32)
    right = (padded / np.float32(255) - np.float32(pixels.mean)) / np.float32(pixels.std)
    np.testing.assert_array_equal(pixels.planes_of(feed["x"][0]), right.transpose(2, 0, 1))
