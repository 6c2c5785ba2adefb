"""Reading maps as people save them."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from deployval.core.errors import DatasetError
from deployval.datasets import DatasetRequest, open_dataset
from tests.support.task_cases import maps
from tests.support.task_cases.maps import save_image, save_yaml

IDS = np.array([[0, 1, 2], [2, 255, 0]], np.uint8)
CLASSES = [[0, 1, 2], [2, -1, 0]]
NAMES = ["road", "car", "sky"]
MILLIMETERS = np.array([[0, 256, 512], [1000, 2000, 4000]], np.uint16)


@pytest.fixture
def root(tmp_path):
    """Below a folder called images, which must not be taken for the dataset's own."""
    save_image(tmp_path / "images/set/images/val/images.1.png", np.zeros((2, 3, 3), np.uint8))
    return tmp_path / "images/set"


def opened(data, task, **request):
    return open_dataset(DatasetRequest(data, task, **request))


def classes_in(data):
    truth = opened(data, "semantic").load(0).truth
    return truth.classes[truth.regions].tolist()


def with_mask(root, image=None, name="images.1.png"):
    (root / "masks/val").mkdir(parents=True, exist_ok=True)
    (image or Image.fromarray(IDS)).save(root / "masks/val" / name)
    return root


def with_palette():
    image = Image.fromarray(IDS)
    image.putpalette(bytes(range(255, -1, -1)) * 3)
    return image


@pytest.mark.parametrize(
    ("image", "name"),
    [
        (None, "IMAGES.1.PNG"),
        (None, "images.1.bmp"),
        (with_palette(), "images.1.png"),
        (Image.fromarray(IDS).convert("RGBA"), "images.1.png"),
        (Image.fromarray(IDS.astype(np.uint16)), "images.1.png"),
        (Image.fromarray(IDS.astype(np.int32)), "images.1.tif"),
    ],
    ids=["upper case", "bmp", "palette", "gray as color", "16 bits", "32 bits"],
)
def test_a_mask_reads_alike_however_it_is_saved(root, image, name):
    assert classes_in(save_yaml(with_mask(root, image, name), names=NAMES)) == CLASSES


def test_each_makers_label_mapping_means_what_it_means_there(root):
    libreyolo = {"masks_dir": "masks", "label_mapping": {0: 2, 1: 0}}
    assert classes_in(save_yaml(with_mask(root), names=NAMES, **libreyolo)) == [
        [2, 0, -1],
        [-1, -1, 2],
    ]
    ultralytics = {"masks_dir": "masks", "label_mapping": {-1: "ignore_label", 0: "ignore_label"}}
    assert classes_in(save_yaml(root, names=NAMES, **ultralytics)) == [[-1, 1, 2], [2, -1, -1]]


def test_a_single_class_gets_a_background(root):
    data = save_yaml(with_mask(root, Image.fromarray(IDS == 2)), names=["crack"])
    assert opened(data, "semantic").names == ("background", "crack")
    assert classes_in(data) == [[0, 0, 1], [1, 0, 0]]


def test_black_and_white_masks_are_not_scored_on_their_background_alone(root):
    with_mask(root, Image.fromarray((IDS == 2) * np.uint8(255)))
    for names in (["crack"], ["wall", "crack"]):
        with pytest.raises(DatasetError, match="only 0 and 255"):
            classes_in(save_yaml(root, names=names))
        advised = save_yaml(root, names=names, label_mapping={0: 0, 255: 1})
        assert classes_in(advised) == [[0, 0, 1], [1, 0, 0]]
    save_image(root / "images/val/later.png", np.zeros((2, 3, 3), np.uint8))
    with_mask(root, Image.fromarray(np.ones_like(IDS)), "later.png")
    assert classes_in(save_yaml(root, names=["crack"])) == [[0, 0, -1], [-1, 0, 0]]


def test_a_mask_on_the_stored_pixels_is_turned_with_its_photograph(root):
    from PIL import ImageOps

    for orientation in (5, 6, 7, 8):
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.fromarray(IDS).save(root / "images/val/images.1.png", exif=exif)
        with Image.open(root / "images/val/images.1.png") as image:
            upright = np.asarray(ImageOps.exif_transpose(image)).astype(np.int8)
        assert classes_in(save_yaml(with_mask(root), names=NAMES)) == upright.tolist()


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (
            Image.fromarray(IDS + 3 * (IDS == 1).astype(np.uint8)),
            "holds the ids 4; expected 0 to 2",
        ),
        (with_palette().convert("RGB"), "class ids, not colors"),
        (Image.fromarray(IDS.T.copy()), "is 2x3, but its image is 3x2"),
    ],
)
def test_a_mask_that_cannot_be_meant_is_refused(root, image, message):
    with pytest.raises(DatasetError, match=message):
        classes_in(save_yaml(with_mask(root, image), names=NAMES))


def test_missing_shared_and_cut_targets_are_named(root):
    data = save_yaml(with_mask(root), names=NAMES)
    for name in ("images.1.bmp", "lonely.png"):
        save_image(root / "images/val" / name, IDS)
    problems = {problem.index: problem.message for problem in opened(data, "semantic").problems}
    assert "Keep one" in problems[0] and "lonely.png is missing" in problems[2]
    mask = root / "masks/val/images.1.png"
    mask.write_bytes(mask.read_bytes()[:-20])
    with pytest.raises(DatasetError, match="truncated"):
        classes_in(data)


def test_a_changed_mask_or_setting_changes_the_fingerprints_and_a_move_does_not(root, tmp_path):
    def prints(data):
        dataset = opened(data, "semantic")
        return dataset.fingerprint(), dataset.digest_of(0)

    before = prints(save_yaml(with_mask(root), names=NAMES))
    assert prints(shutil.copytree(root, tmp_path / "moved")) == before
    assert prints(save_yaml(root, names=NAMES, ignore_index=0))[0] != before[0]
    assert prints(with_mask(root, Image.fromarray(IDS // 2)))[1] != before[1]


def meters(data, **options):
    truth = opened(data, "depth", options=options).load(0).truth
    return np.where(truth.valid, truth.values, 0)


@pytest.mark.parametrize(("folder", "scale"), [("depths", 256), ("depth", 1000)])
def test_a_makers_default_depth_scale_is_announced_and_a_stated_one_wins(root, folder, scale):
    save_image(root / folder / "val/images.1.png", MILLIMETERS)
    with pytest.warns(UserWarning, match=f"default of {scale} is used"):
        assert meters(save_yaml(root)) == pytest.approx(MILLIMETERS / scale)
    assert meters(save_yaml(root, depth_scale=50)) == pytest.approx(MILLIMETERS / 50)
    assert meters(root, depth_scale=4) == pytest.approx(MILLIMETERS / 4)


def test_depths_from_max_depth_on_are_not_scored(root):
    save_image(root / "depth/val/images.1.png", MILLIMETERS)
    unlimited = opened(save_yaml(root, depth_scale=1000), "depth").fingerprint()
    data = save_yaml(root, depth_scale=1000, max_depth=2)
    assert meters(data) == pytest.approx(np.array([[0, 0.256, 0.512], [1, 0, 0]]))
    assert opened(data, "depth").fingerprint() != unlimited


def test_a_depth_scale_that_no_format_settles_is_asked_for(root):
    save_image(root / "depth/val/images.1.png", MILLIMETERS)
    with pytest.raises(DatasetError, match="depth_scale"):
        meters(root)
    with pytest.raises(DatasetError, match="depth_scale"):
        meters(save_yaml(root, depths_dir="depth"))


def test_float_depths_beside_their_images_need_no_scale_and_heed_their_mask(root):
    np.save(root / "images/val/images.1_depth.npy", [[[1.5], [np.nan], [-1]], [[np.inf], [2], [3]]])
    np.save(root / "images/val/images.1_depth_mask.npy", [[1, 1, 1], [1, 1, 0]])
    assert meters(save_yaml(root, depths_dir="images")).tolist() == [[1.5, 0, 0], [0, 2, 0]]


def test_an_array_that_would_run_code_is_refused(root):
    (root / "depths/val").mkdir(parents=True)
    np.save(root / "depths/val/images.1.npy", np.array([{}], object))
    with pytest.raises(DatasetError, match="not a whole NumPy array of numbers"):
        meters(root)


def test_normals_are_x_y_z_in_red_green_blue_and_need_16_bits(root):
    save_image(root / "normals/val/images.1.png", np.full((2, 3, 3), (65535, 32768, 0), np.uint16))
    vector = opened(root, "normal").load(0).truth.values[0, 0]
    assert vector / vector[0] == pytest.approx([1, 0, -1], abs=1e-4)
    save_image(root / "normals/val/images.1.png", np.zeros((2, 3, 3), np.uint8))
    with pytest.raises(DatasetError, match="16-bit"):
        opened(root, "normal").load(0)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_normals_on_the_stored_pixels_turn_with_their_photograph(root, orientation):
    from PIL import ImageOps

    def slopes(heights):
        down, across = np.gradient(np.asarray(heights, float))
        return np.dstack([across, down, np.full_like(down, -50)])

    heights, exif = np.array([[0, 10, 20], [30, 40, 50]], np.uint8), Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(heights).save(root / "images/val/images.1.png", exif=exif)
    save_image(root / "normals/val/images.1.png", (slopes(heights) * 500 + 32768).astype("u2"))
    with Image.open(root / "images/val/images.1.png") as image:
        upright = slopes(ImageOps.exif_transpose(image))
    assert opened(root, "normal").load(0).truth.values / 500 == pytest.approx(upright, abs=0.01)


def test_a_zero_vector_is_no_label(root):
    stored = np.full((2, 3, 3), (32768, 32768, 0), np.uint16)
    stored[0] = (32767,) * 3, (32768,) * 3, (65535, 32768, 32768)
    save_image(root / "normals/val/images.1.png", stored)
    assert opened(root, "normal").load(0).truth.valid.tolist() == [[0, 0, 1], [1, 1, 1]]


@pytest.mark.parametrize("task", ["semantic", "panoptic", "depth", "normal"])
def test_plain_images_serve_only_where_no_labels_are_needed(root, task):
    assert opened(root / "images/val", task, allow_unlabeled=True).labels is None
    with pytest.raises(DatasetError):
        opened(root / "images/val", task)


def test_cocos_own_panoptic_layout_needs_no_yaml(tmp_path):
    data = maps.PANOPTIC.data(tmp_path, count=2)
    stock = tmp_path / "coco"
    shutil.copytree(data.parent / "images/val", stock / "val2017")
    shutil.copytree(data.parent / "panoptic", stock / "annotations/panoptic_val2017")
    shutil.copy(data.parent / "panoptic.json", stock / "annotations/panoptic_val2017.json")
    plain, configured = opened(stock, "panoptic"), opened(data, "panoptic")
    assert plain.fingerprint() == configured.fingerprint()
    assert plain.load(1).ref == configured.load(1).ref
    assert plain.traits == {"things": [2, 3]}


def test_panoptic_files_that_contradict_each_other_are_named(tmp_path):
    data = maps.PANOPTIC.data(tmp_path, count=3)
    document = json.loads((data.parent / "panoptic.json").read_text())
    del document["annotations"][2], document["annotations"][0]["segments_info"][0]
    document["annotations"][1]["segments_info"][0]["category_id"] = 99
    (data.parent / "panoptic.json").write_text(json.dumps(document))
    dataset = opened(data, "panoptic")
    faults = ["image 1 has segments of unknown categories: 99.", "image 2 has no annotation."]
    assert [problem.message for problem in dataset.problems] == faults
    with pytest.raises(DatasetError, match="only one of them has 7"):
        dataset.load(0)
