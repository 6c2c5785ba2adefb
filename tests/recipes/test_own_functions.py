from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from deployval import Model, Run
from deployval.core.errors import OutputError, RecipeError
from deployval.core.opencv import cv2
from deployval.core.predictions import Instances
from deployval.recipes.function_digest import function_label
from deployval.recipes.functions import recipe_from_functions
from tests.recipes.support import Canned, loaded, picture, predict
from tests.support.demo import MAP, MODEL


def stretched(image, size):
    return cv2.resize(image, size[::-1])[..., ::-1].transpose(2, 0, 1).astype(np.float32) / 255


def best_box(outputs, image_size, size):
    (table,) = outputs.values()
    anchor = table[4:].max(axis=0).argmax()
    x, y, width, height = table[:4, anchor] * np.tile(np.divide(image_size, size)[::-1], 2)
    box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    return [box], [table[4:, anchor].max()], [table[4:, anchor].argmax()]


def test_own_functions_score_like_the_recipe_that_does_the_same_and_the_run_is_stored(shapes):
    with loaded(MODEL) as model:
        size, names = model.recipe.resize.size, model.recipe.names
    own = recipe_from_functions(
        partial(stretched, size=size), partial(best_box, size=size), names=names
    )
    same = {"resize": "stretch", "head": {"kind": "dense_boxes", "clip": False}}

    ours = Model(MODEL, recipe=own).val(shapes, save_dir="own", verbose=False)
    right = Model(MODEL, recipe=same).val(shapes, max_det=1, verbose=False)

    assert ours[MAP] == pytest.approx(right[MAP], abs=1e-4) and ours[MAP] > 0.05
    stored = Run.open("own").record.model.recipe
    assert stored["head"]["function"].startswith("best_box@")
    with pytest.raises(RecipeError, match="a file never runs code"):
        Model(MODEL, recipe=stored).val(shapes, verbose=False)


def scaled_by(divisor):
    return lambda image: image / divisor


def test_a_functions_label_changes_with_its_code_and_its_constants_and_with_nothing_else():
    functions = [
        *(scaled_by(divisor) for divisor in (1, 255, np.float32([1, 2]), np.float32([1, 3]))),
        *(scaled_by(SimpleNamespace(size=size)) for size in (320, 640)),
        *(scaled_by(classes) for classes in ({1, 2}, {1, 3}, range(2), range(3))),
        *(partial(stretched, size=size) for size in ((64, 64), (32, 32))),
        *(eval(f"lambda image: image / {divisor}") for divisor in (1, 2)),
    ]
    assert len({function_label(function) for function in functions}) == len(functions)
    assert function_label(scaled_by(255)) == function_label(scaled_by(255))


def test_a_function_whose_file_is_not_python_still_has_a_label(tmp_path):
    page = tmp_path / "notes.md"
    page.write_text("lambda: (never closed\n")
    functions = [eval(compile(f"lambda: {value}", str(page), "eval")) for value in (1, 2)]

    assert function_label(functions[0]) != function_label(functions[1])


def test_preprocess_may_fill_several_inputs_and_a_fixed_batch_is_padded_for_it():
    engine = Canned({"out": np.zeros((2, 1))}, {"x": (2, 3, 4, 4), "size": (2, 2)})
    recipe = recipe_from_functions(
        lambda image: {"x": stretched(image, (4, 4)), "size": np.array([image.shape[:2]])},
        lambda outputs, size: ([], [], []),
    )
    with loaded(engine, recipe=recipe) as model:
        assert len(predict(model, picture(10, 20))) == 0
    assert engine.feeds[-1]["x"].shape == (2, 3, 4, 4)
    assert engine.feeds[-1]["size"].tolist() == [[10, 20]] * 2


def test_conf_and_max_det_also_hold_for_a_decode_that_returns_a_prediction():
    found = Instances(np.ones((4, 4), "f4"), np.float32([0.25, 0.5, 1, 0.75]), np.zeros(4, "i4"))
    recipe = recipe_from_functions(partial(stretched, size=(64, 64)), lambda *_: found)
    with loaded(Canned({"out": np.zeros((1, 1))}), recipe=recipe) as model:
        assert predict(model, picture(8, 8), conf=0.3).scores.tolist() == [1, 0.75, 0.5]
        assert predict(model, picture(8, 8), max_det=1).scores.tolist() == [1]


@pytest.mark.parametrize(
    "result",
    [None, ([[0, 0, 1]], [1], [0]), ([[0, 0, 1, 1]], [1], [0.5]), ([[0, 0, 1, np.nan]], [1], [0])],
)
def test_a_decode_that_returns_something_else_is_told_what_is_expected(result):
    recipe = recipe_from_functions(partial(stretched, size=(64, 64)), lambda *_: result)
    refusal = pytest.raises(OutputError, match=r"must return boxes \[n, 4\]")
    with loaded(Canned({"out": np.zeros((1, 1))}), recipe=recipe) as model, refusal:
        predict(model, picture(10, 20))


@pytest.mark.parametrize(("on_blank", "said"), [(0, None), (3, None), (1, False)])
def test_outputs_without_a_batch_axis_keep_their_axes_for_any_number_of_detections(on_blank, said):
    shapes = []
    recipe = recipe_from_functions(
        partial(stretched, size=(64, 64)),
        lambda outputs, size: shapes.append(outputs["rows"].shape) or ([], [], []),
        batch_axis=said,
    )
    engine = Canned({"rows": np.zeros((on_blank, 6))}, {"images": (None, 3, 64, 64)})
    with loaded(engine, recipe=recipe, batch=2) as model:
        assert model.batch == 1  # or two detections would pass for two images
        for count in (1, 0, 2, 1):
            engine.outputs = {"rows": np.zeros((count, 6))}
            predict(model, picture(8, 8))
    assert shapes == [(1, 6), (0, 6), (2, 6), (1, 6)]


def test_outputs_that_only_seemed_to_have_a_batch_axis_are_refused():
    recipe = recipe_from_functions(partial(stretched, size=(64, 64)), lambda *_: ([], [], []))
    engine = Canned({"rows": np.zeros((1, 6))})
    with loaded(engine, recipe=recipe) as model, pytest.raises(RecipeError, match="batch_axis"):
        engine.outputs = {"rows": np.zeros((2, 6))}
        predict(model, picture(8, 8))
