"""No task keeps an image's maps, so memory grows only by each image's statistics."""

import tracemalloc

import numpy as np
import pytest

from deployval import Model
from deployval.core.maps import DenseMap
from tests.maps.scoring import task_for
from tests.support.task_cases import images, maps

every_case = pytest.mark.parametrize("case", [*maps.CASES, *images.CASES], ids=str)


def model_of(case, folder):
    options = case.options(folder) if hasattr(case, "options") else {}
    serial = {"workers": 0, "batch": 1, "plot_samples": 0, "verbose": False}
    return Model(case.model(folder / "model.onnx"), **options, **serial)


def bytes_kept(model, but=None):
    columns = model.last_run.evidence.columns
    return sum(column.nbytes for name, column in columns.items() if name != but)


@every_case
def test_a_run_keeps_a_few_kilobytes_of_a_large_image(case, tmp_path):
    model = model_of(case, tmp_path)

    model.val(case.data(tmp_path, 1, (480, 640)))

    assert bytes_kept(model, but="histogram") < 8000


@pytest.mark.parametrize("side", [250, 1000])
def test_the_histogram_of_normals_is_bounded_even_if_every_angle_occurs(side):
    vectors = np.random.default_rng(0).standard_normal((2, side, side, 3), np.float32)

    row = task_for("normal").measure(*map(DenseMap, vectors), (side, side))

    assert row["histogram"].nbytes < 180_000  # a byte for each thousandth of a degree


@every_case
def test_more_images_add_only_their_statistics_to_the_peak(case, tmp_path):
    model, data = model_of(case, tmp_path), case.data(tmp_path, 12, (224, 224))
    model.val(data, limit=1)  # imports

    def peak(count):
        tracemalloc.start()
        try:
            model.val(data, limit=count)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    few, many = peak(3), peak(12)

    # Joining and storing copy the statistics. The smallest map that could be kept has 50 KB.
    assert (many - few) / 9 < 3 * bytes_kept(model) / 12 + 15_000
