import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from deployval.core.errors import DatasetError, OptionError
from deployval.core.maps import DenseMap
from deployval.tasks import edge_matching
from tests.image_tasks.helpers import evidence_of, first_truth, make_task, scores, smooth
from tests.support.task_cases.maps import save_image, save_yaml


def dots(strengths, size=(20, 120)):
    """Lone pixels in a row, which thinning keeps and which cannot match each other's labels."""
    values = np.zeros(size)
    values[10, 2 : 2 + 4 * len(strengths) : 4] = strengths
    return values


@pytest.mark.parametrize("seed", range(40))
def test_every_threshold_gets_a_maximum_matching(seed):
    rng = np.random.default_rng(seed)
    size, radius = rng.integers(1, 24, 2), rng.choice([0.5, 1, 1.5, 2, 3.2, 5, 40])
    strengths = (rng.random(size) * (rng.random(size) < rng.random())).astype(np.float32)
    labeled = rng.random(size) < rng.random() / 2
    thresholds = np.unique(rng.uniform(0.01, 1, rng.integers(1, 18)))

    predicted, matched = edge_matching.match_counts(strengths, labeled, thresholds, radius)

    for place, threshold in enumerate(thresholds):
        near = cdist(np.argwhere(strengths.astype(float) >= threshold), np.argwhere(labeled))
        near = near <= radius
        assert predicted[place] == len(near)
        assert matched[place] == near[linear_sum_assignment(near, maximize=True)].sum()


def test_a_blurred_line_is_thinned_to_its_crest():
    values = np.zeros((9, 9), np.float32)
    values[:, 3:6] = 0.4, 0.9, 0.6

    assert edge_matching.thinned(values)[4].tolist() == pytest.approx([0] * 4 + [0.9] + [0] * 4)


def test_ois_pools_the_counts_at_each_images_best_threshold():
    # The first is perfect from 0.31 on. The second finds 2 of 8 up to 0.2, with 2 false ones.
    first = dots([0.9, 0.3]), dots([1])
    second = dots([0.205] * 2 + [0] * 6 + [0.205] * 2), dots([1] * 8)

    result = scores("edge", first, second)

    assert result["OIS"] == pytest.approx(2 * (1 + 2) / ((1 + 4) + (1 + 8)))  # not (1 + 1/3) / 2
    assert result["ODS"] == result["fitness"] == pytest.approx(2 * 3 / (6 + 9))
    assert result["best_threshold"] == 0.01


def test_an_image_without_edges_adds_only_its_fewest_false_pixels_to_ois():
    blank = dots([1] + [0.1] * 20), dots([0])

    result = scores("edge", (dots([0.9] * 4), dots([1] * 4)), blank)

    assert result["OIS"] == result["ODS"] == pytest.approx(2 * 4 / (5 + 4))


def test_the_options_set_the_distance_and_the_thresholds():
    pair = np.roll(dots([0.6] * 5), 3, axis=0), dots([1] * 5)

    assert scores("edge", pair)["ODS"] == 0
    near = scores("edge", pair, edge_max_dist=0.03, edge_thresholds=(0.7, 0.5, 0.25))
    assert (near["ODS"], near["best_threshold"]) == (1, 0.25)


def test_pixels_outside_the_mask_count_on_neither_side():
    valid = np.broadcast_to(np.arange(120) < 8, (20, 120))
    truth = DenseMap(dots([1, 1, 1, 0]), valid)

    assert scores("edge", (dots([1, 1, 0, 1]), truth))["ODS"] == 1


def test_a_dataset_without_edges_is_refused():
    with pytest.raises(DatasetError, match="no edge to find"):
        scores("edge", (dots([0]), dots([0])))


def test_a_distance_that_pairs_all_with_all_is_refused():
    everywhere = np.ones((300, 300))
    with pytest.raises(OptionError, match="Lower edge_max_dist"):
        scores("edge", (everywhere, everywhere), edge_max_dist=0.3)


def test_a_model_that_finds_nothing_does_not_agree_on_the_strength_of_empty_pixels():
    lines = np.zeros((96, 96))
    lines[::4] = 1
    task = make_task("edge")
    sound, blank = (evidence_of(task, [(values, None)]) for values in (lines, lines * 0))

    assert (task.agreement(sound, sound).share, task.agreement(sound, blank).share) == (1, 0)


LINE = np.eye(16, dtype=np.uint8)


@pytest.mark.parametrize(
    ("name", "stored", "settings"),
    [
        ("a.png", LINE * 255, {}),
        ("a.png", LINE, {}),
        ("A.PNG", LINE.astype(np.uint16) * 65535, {}),
        ("a.png", np.dstack([LINE * 255] * 3), {}),
        ("a.png", 255 - LINE * 255, {"edge_invert": True}),
        ("a_gt.tif", LINE.astype("f4"), {"edge_stem_suffix": "_gt", "edge_extension": "TIF"}),
    ],
)
def test_edge_maps_read_alike_however_they_are_saved(tmp_path, name, stored, settings):
    save_image(tmp_path / "images/val/a.jpg", np.zeros((16, 16, 3), np.uint8))
    save_image(tmp_path / "edges/val" / name, stored)

    assert (first_truth("edge", save_yaml(tmp_path, **settings)).values == LINE).all()


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (LINE.astype(np.float32) * 255, "holds values from 0.0 to 255.0"),
        (255 - LINE * 255, "marks 94% of its pixels as edges.*edge_invert: true"),
    ],
)
def test_edge_maps_that_would_be_misread_are_refused(tmp_path, stored, message):
    save_image(tmp_path / "images/val/a.jpg", np.zeros((16, 16, 3), np.uint8))
    save_image(tmp_path / "edges/val/a.tif", stored)

    with pytest.raises(DatasetError, match=rf"a\.tif {message}"):
        first_truth("edge", save_yaml(tmp_path, edge_extension=".tif"))


@pytest.mark.full
@pytest.mark.parametrize("seed", range(5))
def test_thinning_equals_libreyolos(seed):
    peer = pytest.importorskip("libreyolo.validation.edge_validator")
    values = smooth(np.random.default_rng(seed), (70, 90), cells=20)

    assert (edge_matching.thinned(values) == peer.thin_edge_probabilities(values).numpy()).all()
