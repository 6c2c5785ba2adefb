"""The pages hang together, and hide no example from the other tests."""

import re

import pytest

from deployval.core.options import Options
from tests.docs.pages import CLONE, GPU, IN_FULL_SUITE, PAGES, ROOT, blocks_of, headings, prose

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


@each_page
def test_only_a_gpu_excuses_a_block_from_running(page):
    for block in blocks_of(page):
        assert block.needs in {"", GPU, CLONE, *IN_FULL_SUITE}, block
        assert block.commands or block.needs not in (GPU, CLONE), block
    # An indented block, another fence or a stray marker would be seen by no test.
    assert re.findall(r"```|~~~|<!--|<pre|\n\n {4}", prose(page.read_text("utf-8"))) == []


def anchors(page):
    titles = headings(page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@each_page
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page_and_the_manual_every_option():
    readme, manual = ((ROOT / name).read_text("utf-8") for name in ("README.md", "docs/val.md"))

    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    assert [name for name in Options.__struct_fields__ if f"`{name}`" not in manual] == []
