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
        ("letterbox", "letterbox.", "It has 'letterbox.'. Did you mean 'letterbox'"),
        ("[320, 320]", "[0, 320]", "size cannot be"),
        ("[320, 320]", "99999", "size cannot be"),
        ("[0.5, 0.5, 0.5]", "[104, 117, 123]", "set pixels.divisor to 1"),
        ("[0.5, 0.5, 0.5]", "[0.5, 0.5]", "mean cannot be"),
        ("[0.5, 0.5, 0.5]", ".nan", "finite"),
        ("order: bgr", "order: bgr\n  Order: rgb", "twice"),
        ("resize:", "base: yolo_x\nresize:", "Did you mean 'yolox'"),
        ("[cat, ", "[[cat, dog], ", "names must be a list of names"),
        ("resize:", "name: 12\nresize:", "Put it in quotes"),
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


@pytest.mark.parametrize(
    "nothing",
    [
        "pixels:\n  # order: rgb",
        "pixels:\n  order:\n  divisor:",
        "head:\n  strides:",
        "head:",
        "resize: letterbox",
        "resize:\n  kind:\n  anchor:",
    ],
)
def test_what_is_left_empty_stays_as_the_base_has_it(nothing):
    assert read(f"base: yolox\n{nothing}") == YOLOX


def test_null_replaces_the_bases_value_where_it_means_something():
    assert read("base: yolox\nresize: {fill: null}").resize == replace(YOLOX.resize, fill=None)


def test_one_setting_of_an_inner_part_leaves_its_others_at_their_defaults():
    text = "resize: shrink\nhead: {kind: text_regions, reading: {pixels: {order: rgb}}}"
    assert read(text).head.reading.pixels == Pixels(mean=(0.5,) * 3, std=(0.5,) * 3)


@pytest.mark.parametrize("text", ["089", "1e3", "-.5", "0123456789", "1.2.3", "null"])
def test_a_text_that_looks_like_a_number_comes_back_as_it_was(text):
    recipe = replace(MEANT, name=text, names=(text, "b"), head=DenseBoxes(output=text))
    assert read(recipe_to_yaml(recipe)) == recipe


def test_an_id_without_a_name_is_unused():
    assert read("base: yolox\nnames:\n  0:\n  1: cat").names == ("", "cat")


@pytest.mark.parametrize("given", ["x" * 5000, "~nobody-has-this-name/r.yaml", "a\0b"], ids=len)
def test_a_text_that_can_be_no_files_name_is_an_unknown_recipe(given):
    with pytest.raises(RecipeError, match="neither a file nor a known name"):
        resolve_recipe(given)
