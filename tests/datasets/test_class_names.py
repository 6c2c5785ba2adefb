import pytest

from deployval.core.class_names import pair_names
from deployval.core.errors import RecipeError
from tests.objects.test_imagenet_classes import WORDS, pairs


@pytest.mark.parametrize(
    ("names", "others", "expected"),
    [
        (["a", "A", "b"], ["A", "B"], [-1, 0, 1]),
        (["A", "A-", "A+"], ["A"], [0, -1, -1]),
        (["sofa", "couch"], ["couch"], [-1, 0]),
        (["1.5", "2_5"], ["15", "2.5"], [-1, 1]),
        (["caf\xe9"], ["tea", "Cafe\u0301"], [1]),
        (["cat"], ["\uff43\uff41\uff54"], [0]),
        (["", "-"], ["_", "", "x"], [-1, -1]),
    ],
)
def test_a_class_is_not_merged_with_another_that_is_spelled_much_like_it(names, others, expected):
    assert pair_names(names, others) == expected


def test_numbers_that_end_in_their_id_are_real_names():
    with pytest.raises(RecipeError, match="labels 30"):
        pairs(["50"], 1, ["30"])
    assert pairs(["10", "11"], 2, ["11"])[0] == {1: 0}
    assert pairs(["class_00", "class_01"], 2, ["cat", "dog"])[0] == {0: 0, 1: 1}


def test_imagenets_list_may_lack_or_add_the_background_of_the_head():
    folders = ["n01440764", "n15075141"]  # the first class and the last

    assert pairs(WORDS, 1001, folders)[0] == {1: 0, 1000: 1}
    assert pairs(["background", *WORDS], 1000, folders)[0] == {0: 0, 999: 1}
    assert pairs([*WORDS, "other"], 1000, folders)[0] == {0: 0, 999: 1}
