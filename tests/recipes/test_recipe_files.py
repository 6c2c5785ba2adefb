from pathlib import Path

import pytest
from msgspec.structs import replace

from deployval.core.errors import RecipeError
from deployval.recipes.heads.dense_boxes import DenseBoxes
from deployval.recipes.makers.yolox import YOLOX
from deployval.recipes.pixels import Pixels
from deployval.recipes.recipe import Recipe
from deployval.recipes.recognition import named_recipes, resolve_recipe
from deployval.recipes.resize import Letterbox
from deployval.recipes.serialization import recipe_to_yaml

CLEAN = """\
resize:
  kind: letterbox
  size: [320, 320]
  anchor: top-left
pixels:
  order: bgr
  mean: [0.5, 0.5, 0.5]
head:
  kind: dense_boxes
  layout: channels_last
  objectness: true
names: [cat, "007", "no"]
"""
MEANT = Recipe(
    resize=Letterbox(size=(320, 320), anchor="top-left"),
    pixels=Pixels(order="bgr", mean=(0.5, 0.5, 0.5)),
    head=DenseBoxes(layout="channels_last", objectness=True),
    names=("cat", "007", "no"),
)


def read(text):
    Path("recipe.yaml").write_bytes(text.encode())
    return resolve_recipe("recipe.yaml")


def test_every_named_recipe_comes_back_from_its_yaml():
    recipes = named_recipes()
    assert len(recipes) > 40
    assert {name: read(recipe_to_yaml(recipe)) for name, recipe in recipes.items()} == recipes


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("resize:", "\ufeff---\n# ours\n\nResize:"),
        ("resize:", "task: Detect\nname:\nresize:"),
        *(
            ("[320, 320]", size)
            for size in ("320", "[320]", "320x320", "320, 320", "'320'", "320.0")
        ),
        *(("top-left", anchor) for anchor in ("top_left", "Top Left", "topleft")),
        ("bgr", "BGR"),
        ("[0.5, 0.5, 0.5]", "0.5"),
        ("[0.5, 0.5, 0.5]", "(0.5, 0.5, .5)"),
        ("dense_boxes", "Dense-Boxes"),
        ("channels_last", "channels-last"),
        ("true", "yes"),
        ('[cat, "007", "no"]', "[cat, 007, no]"),
        ('[cat, "007", "no"]', "{1: 007, 0: cat, '2': no}"),
    ],
)
def test_a_recipe_as_people_type_it_reads_like_the_clean_one(old, new):
    assert read(CLEAN.replace(old, new)) == MEANT


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("anchor", "ancor", "Did you mean 'anchor'"),
        ("top-left", "left", "Use one of: center, top-left"),
        ("letterbox", "pad_it", "needs a kind, one of: .*letterbox"),
        ("[320, 320]", "[0, 320]", "size cannot be"),
        ("[320, 320]", "99999", "size cannot be"),
        ("[0.5, 0.5, 0.5]", "[104, 117, 123]", "set pixels.divisor to 1"),
        ("[0.5, 0.5, 0.5]", "[0.5, 0.5]", "mean cannot be"),
        ("[0.5, 0.5, 0.5]", ".nan", "finite"),
        ("order: bgr", "order: bgr\n  Order: rgb", "twice"),
        ("resize:", "base: yolo_x\nresize:", "Did you mean 'yolox'"),
        (CLEAN, "", "must be a mapping"),
        (CLEAN, "resize: stretch", "lacks the setting 'head'"),
    ],
)
def test_a_mistake_is_named(old, new, message):
    with pytest.raises(RecipeError, match=message):
        read(CLEAN.replace(old, new))


def test_a_recipe_can_change_one_setting_of_another_or_replace_a_part():
    changed = read("base: YOLOX\npixels: {order: rgb}\nresize: {kind: stretch}")
    assert changed.pixels == replace(YOLOX.pixels, order="rgb")
    assert (type(changed.resize).__name__, changed.head) == ("Stretch", YOLOX.head)
