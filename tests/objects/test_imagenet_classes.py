from importlib.resources import files

import numpy as np
import pytest

from deployval.core.errors import RecipeError
from deployval.core.option_parsing import parse_options
from deployval.core.predictions import Instances
from deployval.pipeline.classes import Side, map_classes

_LINES = (files("deployval.pipeline") / "imagenet_1k.txt").read_text().splitlines()
IDS, WORDS = zip(*(line.split(" ", 1) for line in _LINES if line[0] != "#"), strict=True)
FIRST_WORDS = [words.split(",")[0].replace(" ", "_") for words in WORDS]
CRANE_BIRD, CRANE_MACHINE = "n02012849", "n03126707"


def pairs(model_names, count, data_names, **options):
    model, data = Side("model", model_names, count), Side("data", data_names)
    mapping = map_classes(model, data, range(len(data_names)), parse_options(options))
    return {i: to for i, to in enumerate(mapping.model.tolist()) if to >= 0}, mapping.assumption


@pytest.mark.parametrize("names", [(), IDS, WORDS, FIRST_WORDS], ids=lambda names: str(names[:1]))
def test_wordnet_folders_find_their_classes_whatever_the_model_calls_them(names):
    found, assumption = pairs(names, 1000, ["n01440764", CRANE_BIRD, CRANE_MACHINE, "n15075141"])

    assert found == {0: 0, 134: 1, 517: 2, 999: 3}
    assert (assumption is not None) == (not names)


def test_a_background_class_shifts_the_ids():
    assert pairs((), 1001, ["n01440764"])[0] == {1: 0}
    assert pairs(["background", *WORDS], 1001, ["n01440764"])[0] == {1: 0}


def test_folders_may_be_words_or_class_ids():
    numbered = sorted(map(str, range(1000)))

    assert pairs((), 1000, ["goldfish", "Great white shark"])[0] == {1: 0, 2: 1}
    assert pairs(WORDS, 1000, ["goldfish", "white_shark"])[0] == {1: 0, 2: 1}
    assert pairs(WORDS, 1000, numbered)[0] == {int(n): place for place, n in enumerate(numbered)}


def test_a_model_with_its_own_order_is_paired_by_meaning():
    assert pairs(["goldfish", "tench"], 2, ["n01440764", "n01443537"])[0] == {0: 1, 1: 0}
    assert pairs(WORDS[::-1], 1000, ["n01440764"])[0] == {999: 0}
    assert pairs(IDS[::-1], 1000, ["n01440764"])[0] == {999: 0}


def test_repeated_names_are_paired_in_order():
    assert pairs(FIRST_WORDS, 1000, WORDS)[0] == {index: index for index in range(1000)}
    assert pairs(["crane", "cat", "crane"], 3, ["cat", "crane", "crane"])[0] == {0: 1, 1: 0, 2: 2}


def test_a_name_that_two_classes_share_is_pointed_out():
    found, assumption = pairs(FIRST_WORDS, 1000, ["crane", "tench", "goldfish"])
    told_apart, _ = pairs((), 1000, ["crane", "tench", "goldfish"], class_map={134: "crane"})

    assert found == {0: 1, 1: 2, 134: 0, 517: 0} and "crane" in assumption
    assert told_apart == {0: 1, 1: 2, 134: 0}


def test_classes_outside_imagenet_are_not_guessed():
    with pytest.raises(RecipeError, match="n00000001"):
        pairs((), 1000, ["n01440764", "n01443537", "n00000001"])
    with pytest.raises(RecipeError, match="no names to go by"):
        pairs((), 1000, ["scratch", "dent"])


def test_digits_that_are_real_names_are_paired_by_name():
    in_order, as_folders = [str(n) for n in range(12)], sorted(map(str, range(12)))

    assert pairs(["1", "0", "2"], 3, ["0", "1", "2"]) == ({0: 1, 1: 0, 2: 2}, None)
    assert pairs(in_order, 12, as_folders)[0] == {int(n): i for i, n in enumerate(as_folders)}


def test_a_negative_class_id_is_no_class():
    found = Instances(np.zeros((2, 4)), np.array([0.9, 0.8]), np.array([-1, 0]))

    assert found.relabeled(np.array([5, 6])).classes.tolist() == [5]
