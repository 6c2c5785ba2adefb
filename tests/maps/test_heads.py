"""From a model's output back to the image's own pixels."""

import numpy as np
import pytest
from scipy.ndimage import map_coordinates
from scipy.special import expit

from deployval.core.errors import OutputError, RecipeError
from deployval.core.limits import Limits
from deployval.recipes.heads.dense_map import DenseMapHead
from deployval.recipes.heads.depth_with_sky import DepthWithSky
from deployval.recipes.heads.label_map import LabelMapHead, resized_argmax
from deployval.recipes.heads.point_grid import PointGrid
from deployval.recipes.heads.segments import MaskQueries, SegmentIds
from deployval.recipes.resize import CenterCrop, Letterbox, Stretch
from deployval.recipes.sampling import onto_image

RESIZES = [
    Stretch(size=(64, 64)),
    Letterbox(size=(64, 64)),
    Letterbox(size=(64, 64), anchor="top-left"),
]


def decoded(head, *outputs, image=None, resize=None):
    image = image or outputs[-1].shape[-2:]
    placement = (resize or Stretch(size=image)).place(image)
    return head.decode({str(i): output for i, output in enumerate(outputs)}, placement, Limits())


@pytest.mark.parametrize("resize", RESIZES)
@pytest.mark.parametrize("grid", [64, 16])
@pytest.mark.parametrize("image", [(43, 64), (150, 97), (20, 30)])
def test_a_map_lands_where_its_pixels_came_from(resize, grid, image):
    plane, placement = (
        np.random.default_rng(0).random((grid, grid), np.float32),
        resize.place(image),
    )
    places = [
        (start + ((np.arange(side) + 0.5) * shown / side).clip(0.5, shown - 0.5)) * grid / 64 - 0.5
        for side, shown, start in zip(image, placement.resized, placement.offset[::-1], strict=True)
    ]
    expected = map_coordinates(plane, np.meshgrid(*places, indexing="ij"), order=1, mode="nearest")
    assert np.abs(onto_image(plane[None], placement)[0] - expected).max() < 1e-5


def test_the_sigmoid_holds_to_the_extremes():
    logits = np.array([[[-3e38, -1e4, -89, -5, 0, 0.3, 5, 89, 1e4, 3e38] * 4]], np.float32)
    found = decoded(DenseMapHead(activation="sigmoid"), logits).values
    assert found == pytest.approx(expit(logits[0]), abs=3e-7)


def test_aligned_corners_stay_in_the_corners():
    head, ramp = DenseMapHead(align_corners=True), np.array([[[0, 3]]], np.float32)
    assert decoded(head, ramp, image=(1, 4)).values[0] == pytest.approx([0, 1, 2, 3])


@pytest.mark.parametrize("resize", RESIZES)
@pytest.mark.parametrize("grid", [64, 48])
@pytest.mark.parametrize("image", [(43, 64), (150, 97), (20, 30)])
@pytest.mark.parametrize("roughness", [3, 40])
def test_the_quick_argmax_is_the_argmax_of_the_resized_logits(resize, grid, image, roughness):
    coarse = np.random.default_rng(0).random((3, roughness, roughness), np.float32)
    logits, placement = (
        onto_image(coarse, Stretch(size=(8, 8)).place((grid, grid))),
        resize.place(image),
    )
    assert (resized_argmax(logits, placement) == onto_image(logits, placement).argmax(axis=0)).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32])
def test_ids_of_any_type_lose_their_padding(dtype):
    ids = np.array([[9, 9, 9, 9], [0, 0, 1, 1], [2, 2, 1, 1], [9, 9, 9, 9]], dtype)
    found = decoded(LabelMapHead(), ids, image=(4, 8), resize=Letterbox(size=(4, 4)))
    assert found.regions.tolist() == ids[1:3].repeat(2, 0).repeat(2, 1).tolist()


def test_one_logit_is_a_class_and_its_background():
    assert decoded(LabelMapHead(), np.array([[[-1, 0, 2]]], "f")).regions.tolist() == [[0, 0, 1]]


def test_more_classes_than_a_byte_holds_are_told_apart():
    logits = np.zeros((300, 1, 2), np.float32)
    logits[299, 0, 0] = logits[43, 0, 1] = 1
    assert decoded(LabelMapHead(), logits).regions.tolist() == [[299, 43]]


def test_outputs_that_do_not_fit_the_recipe_are_refused():
    with pytest.raises(OutputError, match="whole numbers"):
        decoded(LabelMapHead(), np.array([[0.2, 0.7]], np.float32))
    with pytest.raises(RecipeError, match="expects 1 channel"):
        decoded(DenseMapHead(), np.zeros((3, 4, 4), np.float32))
    with pytest.raises(RecipeError, match="crops the image"):
        decoded(
            DenseMapHead(), np.zeros((1, 4, 4), "f"), image=(4, 8), resize=CenterCrop(size=(4, 4))
        )


def test_segment_ids_hold_class_and_instance():
    found = decoded(SegmentIds(), np.array([[2001, 2002, 255000, 0, 2001]]))
    assert found.regions.tolist() == [[1, 2, 3, 0, 1]]
    assert found.classes.tolist() == [0, 2, 2, -1]


def test_queries_of_stuff_are_joined_and_doubtful_or_covered_ones_dropped():
    classes = np.array([[9, 0, 0], [9, 0, 0], [0, 9, 0], [0, 8, 0], [0, 1, 0], [0, 0, 9]], "f")
    masks = np.where(np.eye(5)[[0, 1, 2, 2, 3, 4], None], 9, -9).astype(np.float32)
    found = decoded(MaskQueries(stuff=(0,)), classes, np.repeat(masks, [20, 20, 20, 1, 1], axis=2))
    assert found.regions[0, [0, 20, 40, 60, 61]].tolist() == [1, 1, 2, 0, 0]
    assert found.classes.tolist() == [-1, 0, 1]


def test_a_point_suppresses_its_neighbors_and_none_lies_on_the_padding():
    logits = np.full((3, 4, 4), -20, np.float32)
    logits[0], logits[1, 1, 0], logits[2, 1, 1], logits[2, 2, 3], logits[1, 0, 3] = 0, 3, 2, 1, 9
    found = decoded(PointGrid(), logits, image=(40, 80), resize=Letterbox(size=(8, 8)))
    assert found.boxes[:, :2] == pytest.approx(np.array([[10, 10], [70, 30]]))
    assert found.classes.tolist() == [0, 1]


def test_the_sky_is_as_far_as_the_farthest_ground():
    depth, sky = np.full((1, 2, 20), 4, np.float32), np.zeros((1, 2, 20), np.float32)
    depth[0, 0], sky[0, 0] = 0.5, 1
    assert (decoded(DepthWithSky(), depth, sky).values == 0.25).all()
