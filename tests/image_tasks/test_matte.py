import numpy as np
import pytest
import yaml

from deployval.core.errors import DatasetError
from tests.image_tasks.helpers import first_truth, make_task, opened, scores, smooth
from tests.support.task_cases.maps import save_image

ALPHA = np.linspace(0, 255, 12 * 16).reshape(12, 16).astype(np.uint8)
PICTURE = np.zeros((12, 16, 3), np.uint8)


def test_the_four_parts_are_weighted_by_area_so_that_an_error_in_an_empty_one_counts():
    # The centroid rounds to 3, 3, which cuts 8 x 8 into four equal parts. Two hold no object.
    truth = np.zeros((8, 8))
    truth[1:3, :3] = truth[4:6, 4:7] = 1
    alpha = truth.copy()
    alpha[7, 0] = 1
    background = 51 / 52
    objects = 12 / 64 + 52 / 64 * 2 * background / (background**2 + 1 + 51**0.5 / 52)

    result = scores("matte", (alpha, truth))

    assert result["Smeasure"] == result["fitness"] == pytest.approx((objects + 3 / 4) / 2)
    assert result["MAE"] == 1 / 64


@pytest.mark.parametrize(("truth", "expected"), [(0, 0.75), (1, 0.25)])
def test_a_plain_truth_is_scored_by_the_mean(truth, expected):
    pair = np.full((5, 7), 0.25), np.full((5, 7), truth)

    assert scores("matte", pair)["Smeasure"] == expected


@pytest.mark.parametrize("corner", [(0, 0), (0, 6), (4, 6)])
def test_a_perfect_matte_scores_one_wherever_its_object_lies(corner):
    truth = np.zeros((5, 7))
    truth[corner] = 1

    assert scores("matte", (truth, truth)) == pytest.approx({"MAE": 0, "Smeasure": 1, "fitness": 1})


def test_mae_is_an_error_with_a_floor_for_noise():
    info = make_task("matte").key_info("metrics/MAE")

    assert (info.better, info.scale) == ("lower", "error")
    assert 0 < info.resolution < 1 / 255


@pytest.mark.parametrize(
    ("image", "matte", "settings"),
    [
        ("images/a.jpg", "mattes/a.png", None),
        ("Images/a.jpg", "GT/A.PNG", None),
        ("a.jpg", "alpha/a.png", None),
        ("images/val/a.jpg", "masks/val/a.png", None),
        ("val/images/a.jpg", "val/mask/a.bmp", None),
        ("images/val/a.jpg", "mattes/val/a.png", {"val": "images/val"}),
        ("x/im/sub/a.jpg", "y/sub/a.png", {"val_images": "x/im", "val_mattes": "y"}),
        ("a.jpg", "cut/a.png", {"val_images": ".", "val_mattes": "cut"}),
    ],
)
def test_mattes_are_found_in_the_usual_layouts(tmp_path, image, matte, settings):
    save_image(tmp_path / image, PICTURE)
    save_image(tmp_path / matte, ALPHA)
    if settings:
        (tmp_path / "data.yaml").write_text(yaml.safe_dump(settings))

    dataset = opened("matte", tmp_path)

    assert (len(dataset), dataset.problems) == (1, ())
    assert dataset.load(0).truth.values == pytest.approx(ALPHA / 255)


def truth_from(folder, stored):
    from PIL import Image

    save_image(folder / "images/a.jpg", PICTURE)
    (folder / "mattes").mkdir()
    Image.fromarray(stored).save(folder / "mattes/a.png")
    return first_truth("matte", folder).values


@pytest.mark.parametrize(
    "stored",
    [ALPHA.astype(np.uint16) * 257, np.dstack([ALPHA] * 3), np.dstack([PICTURE + 90, ALPHA])],
    ids=["16 bits", "gray as RGB", "a cut-out"],
)
def test_mattes_read_alike_however_they_are_saved(tmp_path, stored):
    assert truth_from(tmp_path, stored) == pytest.approx(ALPHA / 255)


def test_a_matte_of_another_size_is_resized(tmp_path):
    assert truth_from(tmp_path, np.full((30, 30), 51, np.uint8)) == pytest.approx(
        PICTURE[..., 0] + 0.2
    )


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (ALPHA.T.copy(), "12x16, but its image is 16x12"),
        (ALPHA.T.repeat(2, 0).repeat(2, 1), "24x32, but its image is 16x12"),
        (ALPHA.astype(np.uint16), "Save what is opaque as 65535"),
        (ALPHA // 100 + 1, "Save what is opaque as 255"),
    ],
    ids=["on its side", "larger and on its side", "bytes in 16 bits", "class ids"],
)
def test_a_matte_that_would_be_misread_is_refused(tmp_path, stored, message):
    with pytest.raises(DatasetError, match=message):
        truth_from(tmp_path, stored)


def test_an_image_without_a_matte_is_reported(tmp_path):
    truth_from(tmp_path, ALPHA)
    save_image(tmp_path / "images/b.jpg", PICTURE)

    (problem,) = opened("matte", tmp_path).problems

    assert problem.index == 1
    assert "b.png is missing" in problem.message


@pytest.mark.full
@pytest.mark.parametrize("seed", range(12))
def test_every_term_but_the_weights_is_libreyolos(seed):
    peer = pytest.importorskip("libreyolo.validation.matte_validator")
    from scipy.ndimage import center_of_mass

    rng = np.random.default_rng(seed)
    truth = (smooth(rng, (40, 52), cells=3) * 6 - 2.5).clip(0, 1)
    alpha = (truth + (smooth(rng, (40, 52)) - 0.5) * rng.random()).clip(0, 1)
    made, wanted = alpha.astype(float), truth.astype(float)
    y, x = (round(place) + 1 for place in center_of_mass(wanted))
    parts = np.s_[:y, :x], np.s_[:y, x:], np.s_[y:, :x], np.s_[y:, x:]
    regions = sum(made[p].size * peer._ssim(made[p], wanted[p]) for p in parts) / made.size

    result = scores("matte", (alpha, truth))

    assert result["MAE"] == pytest.approx(peer.matte_mae(alpha, truth), abs=1e-7)
    expected = (peer._s_object(made, wanted) + regions) / 2
    assert result["Smeasure"] == pytest.approx(expected, abs=1e-6)
