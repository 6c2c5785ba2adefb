import pytest

from deployval import DeployvalError, Model
from deployval.core.coco_names import COCO_80, COCO_91
from deployval.core.option_parsing import parse_options
from deployval.pipeline.classes import Side, map_classes
from tests.support.demo import MAP, MODEL


def table(model_names, data_names, count=None, **options):
    model, data = Side("model", model_names, count), Side("data", data_names)
    mapping = map_classes(model, data, range(len(data_names)), parse_options(options))
    return mapping.model.tolist()


def test_names_match_whatever_their_order_case_separators_or_voc_spelling():
    ours, theirs = (
        ["dining table", "airplane", "cat", "tv"],
        ["TVmonitor", "aeroplane", "Dining_Table"],
    )

    assert table(ours, theirs) == [2, 1, -1, 0]


def test_a_labeled_class_that_the_model_lacks_shows_both_lists_and_the_way_out():
    with pytest.raises(DeployvalError, match=r"labels bird.*knows cat, dog.*classes=.*class_map="):
        table(["cat", "dog"], ["cat", "bird"])

    assert table(["cat", "dog"], ["cat", "bird"], classes=["cat"]) == [0, -1]
    assert table(["cat", "dog"], ["cat", "bird"], class_map="index") == [0, 1]
    assert table(["cat", "dog"], ["cat", "bird"], class_map="dog: bird") == [0, 1]


def test_ids_are_used_only_without_names_and_with_equal_counts():
    assert table([], ["a", "b"], count=2) == [0, 1]
    assert table(["class_0", "class_1"], ["b", "a"]) == [0, 1]
    with pytest.raises(DeployvalError, match="cannot be paired"):
        table([], ["a", "b"], count=3)


@pytest.mark.parametrize(("count", "dog"), [(80, 16), (91, 18), (92, 18)])
def test_a_nameless_model_with_cocos_class_count_has_cocos_classes(count, dog):
    found = table([], ["dog", "person"], count=count)

    assert (len(COCO_80), len(COCO_91)) == (80, 91)
    assert (len(found), found.index(0), found.count(-1)) == (count, dog, count - 2)


def test_classes_keeps_the_score_of_the_chosen_class(shapes):
    model = Model(MODEL, verbose=False)
    model.val(shapes)
    whole = {score.name: score.values["AP"] for score in model.last_run.record.per_class}

    assert model.val(shapes, classes=[1])[MAP] == whole["blue circle"]
    assert model.val(shapes, classes="red square")[MAP] == whole["red square"]


def test_one_box_counts_once_when_its_classes_are_scored_as_one(shapes):
    model = Model(MODEL, verbose=False)

    metrics = model.val(shapes, single_cls=True)

    evidence = model.last_run.evidence
    boxes = {(o, *b) for o, b in zip(evidence.owners("boxes"), evidence["boxes"], strict=True)}
    assert len(boxes) == len(evidence["boxes"])
    assert set(evidence["classes"]) == set(evidence["truth_classes"]) == {0}
    assert metrics[MAP] > 0.9
