"""Each page's commands and Python blocks run as written, in order, in the demo's folder."""

import pytest

from tests.docs.pages import IN_FULL_SUITE, blocks_of, pages_that_need
from tests.docs.reader import follow
from tests.docs.stand_ins import supply_generated_files, supply_photos
from tests.support.local_ray import keep_ray_on_loopback

pytestmark = pytest.mark.usefixtures("in_demo_folder")


def follow_page(page, available):
    supply_generated_files(page)
    names = {"__name__": __name__}
    for block in blocks_of(page):
        if block.needs in available:
            follow(block, names)


@pytest.mark.parametrize("page", pages_that_need({""}), ids=lambda page: page.stem)
def test_the_examples_run(page):
    follow_page(page, {""})


@pytest.mark.full
@pytest.mark.parametrize("page", pages_that_need(IN_FULL_SUITE), ids=lambda page: page.stem)
def test_the_examples_that_need_more_run(page, request, tmp_path, monkeypatch):
    if page in pages_that_need({"ray"}):
        keep_ray_on_loopback(monkeypatch, tmp_path)
    if page in pages_that_need({"network"}):
        supply_photos(request.getfixturevalue("test_data"))

    follow_page(page, {"", *IN_FULL_SUITE})
