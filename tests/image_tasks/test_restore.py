import numpy as np
import pytest

from deployval.core.errors import DatasetError, OutputError, RecipeError
from deployval.recipes.heads.restored import Pad
from tests.image_tasks.helpers import first_truth, make_task, scores, smooth, validated
from tests.support.task_cases.images import ALBEDO, RESTORE, Conv, save_network
from tests.support.task_cases.maps import save_image, save_yaml

IDENTITY = (Conv(np.eye(3)),)


def noisy_pair(seed, size):
    rng = np.random.default_rng(seed)
    clean = smooth(rng, (*size, 3))
    return (clean + rng.normal(0, 0.03, clean.shape)).astype(np.float32), clean


def copies(folder, size, factor=1):
    picture = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    save_image(folder / "inputs/val/a.png", picture)
    save_image(folder / "targets/val/a.png", picture.repeat(factor, 0).repeat(factor, 1))
    return folder


@pytest.mark.parametrize("task", ["restore", "albedo"])
def test_psnr_is_a_mean_over_images_of_clipped_pictures(task):
    gray, white = np.full((16, 16, 3), 0.5), np.ones((16, 16, 3))

    result = scores(task, (gray + 0.1, gray), (gray - 0.01, gray), (white * 3, white))

    assert result["PSNR"] == result["fitness"] == pytest.approx((20 + 40 + 100) / 3, abs=1e-4)


def test_ssim_of_two_plain_pictures_is_their_luminance_term_with_no_border_effect():
    result = scores("restore", (np.full((12, 14, 3), 0.2), np.full((12, 14, 3), 0.6)))

    assert result["SSIM"] == pytest.approx((2 * 0.12 + 1e-4) / (0.04 + 0.36 + 1e-4), abs=1e-4)


def test_pictures_smaller_than_the_window_are_equal_or_not():
    tiny = np.full((10, 30, 3), 0.5)

    assert scores("restore", (tiny, tiny), (tiny + 0.01, tiny))["SSIM"] == 0.5


def test_psnr_is_read_in_decibels():
    task = make_task("restore")

    assert {task.key_info(key).scale for key in ("metrics/PSNR", "fitness")} == {"decibel"}


@pytest.mark.parametrize("shape", [("n", 3, "h", "w"), (1, 3, 32, 48), (2, 3, 100, 100)])
def test_padding_is_cut_off_again(tmp_path, shape):
    model = save_network(tmp_path / "m.onnx", IDENTITY, {}, shape)

    result = validated(model, copies(tmp_path / "data", (21, 33)), tmp_path, recipe="restore")

    assert result["metrics/PSNR"] == 100


def test_padding_mirrors_the_image_up_to_the_multiple():
    image = np.arange(15, dtype=np.uint8).reshape(3, 5, 1).repeat(3, axis=2)

    padded, _ = Pad(multiple=2).apply(image)

    assert padded[-1, :, 0].tolist() == [5, 6, 7, 8, 9, 8]


def test_an_image_larger_than_a_fixed_input_is_refused(tmp_path):
    model = save_network(tmp_path / "m.onnx", IDENTITY, {}, (1, 3, 16, 16))

    with pytest.raises(RecipeError, match="33x21 does not fit"):
        validated(model, copies(tmp_path / "data", (21, 33)), tmp_path, recipe="restore")


def test_targets_of_another_scale_than_the_models_are_refused(tmp_path):
    with pytest.raises(RecipeError, match="32x32 where the target is 64x64"):
        validated(RESTORE.model(tmp_path / "m.onnx"), copies(tmp_path, (16, 16), 4), tmp_path)


def test_nan_is_an_error_and_not_a_perfect_score(tmp_path):
    model = save_network(tmp_path / "m.onnx", (Conv(np.eye(3), np.nan),), {})

    with pytest.raises(OutputError, match=r"a\.png.*NaN"):
        validated(model, copies(tmp_path / "data", (16, 16)), tmp_path, recipe="restore")


def test_targets_are_found_by_the_yamls_folders_and_suffixes(tmp_path):
    save_image(tmp_path / "low/a.jpg", np.zeros((8, 8, 3), np.uint8))
    save_image(tmp_path / "high/a_hr.bmp", np.full((16, 16, 3), (255, 0, 51), np.uint8))
    names = {"input_dir": "low", "target_dir": "high", "target_stem_suffix": ["_gt", "_hr"]}

    truth = first_truth("restore", save_yaml(tmp_path, val="low", **names))

    assert truth.values.shape == (16, 16, 3)
    assert truth.values[0, 0].tolist() == pytest.approx([1, 0, 0.2])


def test_a_target_that_is_no_whole_multiple_is_refused(tmp_path):
    save_image(copies(tmp_path, (8, 8)) / "targets/val/a.png", np.zeros((12, 12, 3), np.uint8))

    with pytest.raises(DatasetError, match="12x12, but its input is 8x8"):
        first_truth("restore", tmp_path)


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (np.zeros((64, 64, 3), np.uint8), "expected linear RGB as floats"),
        (np.zeros((64, 64)), "expected linear RGB as floats"),
        (np.full((64, 64, 3), 1.5), "expected 0 to 1"),
        (np.full((64, 64, 3), np.nan), "expected 0 to 1"),
    ],
)
def test_albedo_targets_must_be_linear_floats(tmp_path, stored, message):
    data = ALBEDO.data(tmp_path, count=1)
    np.save(data.parent / "albedo/val/0000.npy", stored)

    with pytest.raises(DatasetError, match=message):
        first_truth("albedo", data)


@pytest.mark.full
@pytest.mark.parametrize("size", [(11, 11), (40, 57), (300, 700)])
def test_psnr_and_ssim_equal_scikit_images(size):
    metrics = pytest.importorskip("skimage.metrics")
    made, clean = noisy_pair(0, size)
    pair = clean.astype(float), made.clip(0, 1).astype(float)
    published = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 2}

    result = scores("restore", (made, clean))

    assert result["PSNR"] == pytest.approx(metrics.peak_signal_noise_ratio(*pair), abs=1e-5)
    expected = metrics.structural_similarity(*pair, data_range=1, **published)
    assert result["SSIM"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.full
def test_ssim_differs_from_libreyolos_only_by_its_black_border():
    peer = pytest.importorskip("libreyolo.validation.restore_validator")
    import torch

    pair = [picture.clip(0, 1) for picture in noisy_pair(1, (48, 64))]
    bordered = [np.pad(picture, ((5, 5), (5, 5), (0, 0))) for picture in pair]

    expected = peer.ssim_rgb(*(torch.from_numpy(picture).permute(2, 0, 1) for picture in pair))
    assert scores("restore", bordered)["SSIM"] == pytest.approx(expected, abs=1e-5)
    assert scores("restore", pair)["SSIM"] < expected - 0.01
