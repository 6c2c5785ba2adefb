import numpy as np
import pytest

from deployval.core.errors import RecipeError
from deployval.core.limits import Limits
from deployval.recipes.head import best_first
from deployval.recipes.heads.adjusted import Adjusted
from deployval.recipes.heads.dense_boxes import DenseBoxes
from deployval.recipes.heads.distance_bins import DistanceBins
from deployval.recipes.heads.final_boxes import BoxLists, FinalRows
from deployval.recipes.heads.query_boxes import QueryBoxes
from deployval.recipes.resize import Letterbox, Stretch

# A 100x200 image at half size, with 25 rows of padding above it.
PADDED = Letterbox(size=(100, 100)).place((100, 200))
ON_CANVAS, ON_IMAGE = [10, 35, 30, 55], [20, 20, 60, 60]


def decoded(head, placement=PADDED, limits=None, **outputs):
    arrays = {name: np.asarray(value, np.float32) for name, value in outputs.items()}
    found = head.decode(arrays, placement, limits or Limits())
    rows = np.column_stack([found.boxes, found.scores, found.classes])
    return rows.astype(np.float64).round(3).tolist()


def logit(probability):
    return np.log(probability / (1 - probability))


@pytest.mark.parametrize("seed", range(5))
def test_best_first_is_a_stable_sort_of_the_scores_above_conf(seed):
    scores = np.random.RandomState(seed).randint(0, 20, 500) / 20
    right = sorted((i for i in range(500) if scores[i] > 0.1), key=lambda i: -scores[i])
    assert best_first(scores, 0.1, 30).tolist() == right[:30]


@pytest.mark.parametrize(
    ("head", "row"),
    [
        (FinalRows(), [*ON_CANVAS, 0.5, 2]),
        (FinalRows(boxes="centers", normalized=True), [0.2, 0.45, 0.2, 0.2, 0.5, 2]),
        (FinalRows(columns="class_score_box"), [2, 0.5, *ON_CANVAS]),
        (FinalRows(columns="box_class_score", y_first=True), [35, 10, 55, 30, 2, 0.5]),
        (FinalRows(columns="image_box_class_score"), [0, *ON_CANVAS, 2, 0.5]),
    ],
)
def test_final_rows_come_back_on_the_image_without_their_padding(head, row):
    assert decoded(head, out=[[0] * len(row), row]) == [[*ON_IMAGE, 0.5, 2]]


def test_final_rows_keep_their_further_columns_in_the_order_of_their_scores():
    table = np.array([[*ON_CANVAS, 0.2, 0, 7], [*ON_CANVAS, 0.9, -1, 8], [*ON_CANVAS, 0.6, 1, 9]])
    found = FinalRows(extra=1).find({"out": table}, PADDED, Limits())
    assert (found.rows.tolist(), found.extras.tolist()) == ([2, 0], [[9], [7]])


def test_one_table_for_a_whole_batch_is_shared_out_by_its_first_column():
    table = np.array([[2, *ON_CANVAS, 1, 0.5], [0, *ON_CANVAS, 3, 0.5], [2, *ON_CANVAS, 4, 0.5]])
    parts = FinalRows(columns="image_box_class_score").split({"out": table}, 3)
    assert [part["out"][:, 5].tolist() for part in parts] == [[3], [], [1, 4]]


def test_rows_past_the_count_are_stale_and_are_not_read():
    head = BoxLists(count_output="count")
    found = decoded(head, count=[1], boxes=[ON_CANVAS] * 2, scores=[0.5, 0.9], labels=[2, 3])
    assert found == [[*ON_IMAGE, 0.5, 2]]


def test_a_query_may_win_twice_under_a_sigmoid_and_once_under_a_softmax():
    chances, boxes = np.array([[0.3, 0.2, 0.5]]), [[0.2, 0.45, 0.2, 0.2]]
    twice = decoded(QueryBoxes(top_k=2), pred_logits=logit(chances), pred_boxes=boxes)
    once = decoded(QueryBoxes(activation="softmax"), pred_logits=np.log(chances), pred_boxes=boxes)
    assert twice == [[*ON_IMAGE, 0.5, 2], [*ON_IMAGE, 0.3, 0]]
    assert once == [[*ON_IMAGE, 0.3, 0]]


def test_boxes_that_are_shares_of_the_image_leave_out_the_padding():
    head = QueryBoxes(relative_to="image")
    found = decoded(head, pred_logits=[[0]], pred_boxes=[[0.2, 0.4, 0.2, 0.4]])
    assert found == [[*ON_IMAGE, 0.5, 0]]


@pytest.mark.parametrize(("when", "classes"), [("before", [11, 79]), ("after", [11])])
def test_cocos_unused_ids_are_dropped_and_the_rest_counted_from_zero(when, classes):
    logits = np.full((1, 91), -20.0)
    logits[0, [12, 13, 90]] = 3, 2, 1  # 12 is unused, and 13 is the twelfth class
    found = decoded(QueryBoxes(top_k=2, coco_80=when), pred_logits=logits, pred_boxes=[[0.5] * 4])
    assert [row[5] for row in found] == classes


def test_raw_offsets_are_placed_by_their_cell_and_stride():
    table = np.zeros((4 * 8 + 2 * 4, 7))
    table[4 * 8 + 4 + 2] = 0.5, 0.25, 0, np.log(0.5), 0.5, 0.1, 0.8  # stride 16, row 1, column 2
    head = DenseBoxes(layout="channels_last", strides=(8, 16), objectness=True, candidates="best")
    unscaled = Stretch(size=(32, 64)).place((32, 64))
    assert decoded(head, unscaled, out=table) == [[32, 16, 48, 24, 0.4, 1]]


@pytest.mark.parametrize("parts", ["one", "each stride", "two for each stride"])
@pytest.mark.parametrize("offset", [0, 0.5])
def test_binned_distances_are_measured_from_the_cell_however_the_outputs_are_cut(parts, offset):
    table = np.full((64 + 16 + 4, 2 + 32), -50.0)
    table[:, :2] = 0
    cell = table[64 + 4 + 2]  # stride 16, row 1, column 2
    cell[1] = 0.75
    cell[2 + np.array([1, 8 + 0, 8 + 1, 16 + 1, 24 + 2])] = 0  # 1, 0.5, 1 and 2 cells
    outputs = [table] if parts == "one" else np.split(table, [64, 80])[::-1]
    if parts == "two for each stride":
        outputs = [level[:, 2:] for level in outputs] + [level[:, :2] for level in outputs]
    named = {f"out{index}": output for index, output in enumerate(outputs)}
    found = decoded(
        DistanceBins(cell_offset=offset), Stretch(size=(64, 64)).place((64, 64)), **named
    )
    assert found == [[*(np.array([16, 8, 48, 48]) + 16 * offset), 0.75, 1]]


@pytest.mark.parametrize(
    ("head", "outputs"),
    [
        (FinalRows(), {"out": np.ones((84, 100))}),
        (FinalRows(), {"out": [[*ON_CANVAS, 0.5, 0.7]]}),
        (BoxLists(), {"boxes": [ON_CANVAS], "scores": [1, 1], "labels": [0]}),
        (QueryBoxes(), {"pred_logits": np.ones((3, 5)), "pred_boxes": np.ones((2, 4))}),
        (DenseBoxes(scores_output=1), {"a": np.ones((5, 9)), "b": np.ones((2, 9))}),
        (DistanceBins(), {"out": np.ones((84, 7))}),
    ],
)
def test_outputs_of_another_layout_are_refused(head, outputs):
    with pytest.raises(RecipeError, match="not fit this model"):
        decoded(head, **outputs)


def test_scores_are_adjusted_where_they_have_an_output_of_their_own():
    inner = DenseBoxes(layout="channels_last", boxes="corners", scores_output="scores")
    head = Adjusted(head=inner, scores="sigmoid")
    assert decoded(head, boxes=[ON_CANVAS], scores=[[-20, 0]]) == [[*ON_IMAGE, 0.5, 1]]
