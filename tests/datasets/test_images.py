import hashlib
import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from deployval.core.errors import DatasetError
from deployval.core.opencv import cv2
from deployval.datasets.image_cache import RamCache
from deployval.datasets.images import image_size, read_image
from tests.datasets.builders import PICTURE, SIZE, encoded, pixels


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "data").mkdir(exist_ok=True)
        path = tmp_path / "data/사진 é.jpg"  # the content decides the format, not the name
        path.write_bytes(content)
        return path

    return save


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_images_are_turned_as_pillow_shows_them(saved, format, orientation):
    stored = np.asarray(Image.open(io.BytesIO(encoded(pixels(), format))))
    reference = Image.open(io.BytesIO(encoded(stored, "PNG", orientation)))
    shown = np.asarray(ImageOps.exif_transpose(reference))
    path = saved(encoded(pixels(), format, orientation))

    np.testing.assert_allclose(read_image(path)[0][..., ::-1], shown, atol=3)
    assert image_size(path) == shown.shape[:2]


def test_a_declared_size_that_fits_only_the_stored_pixels_turns_exif_off(saved):
    path = saved(encoded(pixels(), "PNG", 6))

    np.testing.assert_array_equal(read_image(path, SIZE)[0], pixels()[..., ::-1])
    assert read_image(path, SIZE[::-1])[0].shape == (100, 60, 3)
    with pytest.raises(DatasetError, match="is 60x100, but its annotations say 50x30"):
        read_image(path, (30, 50))


def test_alpha_gray_16_bit_and_palette_images_become_8_bit_bgr(saved):
    bgr = pixels()
    gray = np.repeat(bgr[..., :1], 3, axis=2)
    for content, expected in [
        (cv2.imencode(".png", np.dstack([bgr, np.full(SIZE, 255, np.uint8)]))[1].tobytes(), bgr),
        (cv2.imencode(".png", bgr.astype(np.uint16) * 257)[1].tobytes(), bgr),
        (encoded(bgr[..., 0]), gray),
        (encoded(bgr[..., 0], "GIF"), gray),
        (encoded(bgr[..., ::-1], "BMP"), bgr),
    ]:
        image, digest = read_image(saved(content))
        np.testing.assert_array_equal(image, expected)
        assert (image.dtype, digest) == (np.uint8, hashlib.sha256(content).digest())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF"])
def test_an_image_cut_anywhere_is_an_error(saved, format):
    content = encoded(pixels(), format)
    for length in (0, 3, 20, 170, len(content) // 2, len(content) - 40):
        with pytest.raises(DatasetError, match="사진"):
            read_image(saved(content[:length]))


def test_a_thumbnails_end_marker_does_not_hide_truncation(saved):
    thumbnail = b"\xff\xe2" + struct.pack(">H", len(PICTURE) + 2) + PICTURE
    content = PICTURE[:2] + thumbnail + PICTURE[2:]

    assert read_image(saved(content + b"bytes after the end"))[0].shape == (*SIZE, 3)
    with pytest.raises(DatasetError, match="truncated"):
        read_image(saved(content[:-500]))


def test_too_many_pixels_are_refused_from_the_header(saved):
    png = encoded(pixels())
    with pytest.raises(DatasetError, match="30000x20000; the limit"):
        read_image(saved(png[:16] + struct.pack(">II", 30_000, 20_000) + png[24:]))


@pytest.mark.parametrize("cache", ["ram", "disk"])
def test_a_cache_spares_the_decoding_until_the_file_changes(saved, monkeypatch, cache):
    monkeypatch.setattr("deployval.datasets.image_cache.DISK_RESERVE_BYTES", 0)
    path = saved(encoded(pixels()))
    first = read_image(path, None, cache)
    with monkeypatch.context() as patch:
        patch.setattr(cv2, "imdecode", None)
        again = read_image(path, None, cache)
    np.testing.assert_array_equal(again[0], pixels()[..., ::-1])
    assert again[1] == first[1]

    saved(encoded(pixels((20, 30))))
    assert read_image(path, None, cache)[0].shape == (20, 30, 3)
    assert list(path.parent.iterdir()) == [path]


def test_the_ram_cache_stays_within_its_bound_and_cannot_be_written_to():
    cache, decoded = RamCache(2 * pixels().nbytes), []
    for key in "abcabc":
        image, _ = cache.get(key, "", lambda key=key: (decoded.append(key), (pixels(), b""))[1])
        assert not image.flags.writeable
    assert decoded == list("abcc")


@pytest.mark.parametrize("progressive", [False, True])
def test_a_gray_border_is_not_taken_for_a_missing_part(saved, progressive):
    padded = pixels()
    padded[30:] = 128
    image, _ = read_image(saved(encoded(padded, "JPEG", progressive=progressive)))
    assert (image[-1] == 128).all()


@pytest.mark.parametrize("share", [0.3, 0.5, 0.8])
def test_a_cut_jpeg_is_an_error_even_with_a_new_end_marker(saved, share):
    with pytest.raises(DatasetError, match="truncated"):
        read_image(saved(PICTURE[: int(len(PICTURE) * share)] + b"\xff\xd9"))
