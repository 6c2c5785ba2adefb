"""Every example in the README and docs/ runs as written, in a folder with the demo's files.

A `<!-- needs: X -->` line before a block says why it cannot run everywhere. Blocks that need only
torch or ray run in the full suite. A block that opens with `# file: NAME` is saved under that name.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from deployval.cli import main
from deployval.demo.story import prepare
from tests.support.local_ray import keep_ray_on_loopback

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"(?:<!-- needs: ([^>]*?) -->\s*)?^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE
)
IN_FULL_SUITE = {"torch", "ray"}


@dataclass(frozen=True)
class Block:
    needs: str
    language: str
    text: str


def blocks_of(page):
    return [Block(*found) for found in BLOCK.findall(page.read_text("utf-8"))]


def cases():
    for page in PAGES:
        yield pytest.param(page, {""}, id=page.stem)
        if any(block.needs in IN_FULL_SUITE for block in blocks_of(page)):
            yield pytest.param(
                page, {"", *IN_FULL_SUITE}, id=f"{page.stem}-full", marks=pytest.mark.full
            )


@pytest.fixture(scope="module")
def demo_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    prepare(folder)
    return folder


@pytest.fixture(autouse=True)
def _forget_the_examples_modules(tmp_path):
    yield
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


def run_commands(text):
    for line in re.findall(r"^\$ (.*)", text.replace("\\\n", " "), re.MULTILINE):
        stated = re.search(r"# exits (\d)", line)
        if line.startswith("deployval ") and not re.search(r"[|>&*$]", line):
            status = main(shlex.split(line, comments=True)[1:])
        else:
            path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
            status = subprocess.run(
                ["bash", "-c", line], env=os.environ | {"PATH": path}
            ).returncode
        assert status == (int(stated[1]) if stated else 0), line


@pytest.mark.parametrize(("page", "available"), list(cases()))
def test_the_examples_run(page, available, demo_files, tmp_path, monkeypatch):
    shutil.copytree(demo_files, tmp_path, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path)
    if any(block.needs == "ray" for block in blocks_of(page)):
        keep_ray_on_loopback(monkeypatch, tmp_path)
    names = {"__name__": __name__}

    for block in blocks_of(page):
        if block.needs not in available:
            continue
        if saved := re.match(r"# file: (\S+)", block.text):
            (tmp_path / saved[1]).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / saved[1]).write_text(block.text, "utf-8")
        elif block.language == "python":
            exec(compile(block.text, str(page), "exec"), names)
        elif block.language == "console":
            run_commands(block.text)
        else:
            assert block.language not in ("sh", "bash", "shell"), "only console blocks are run"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))

    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page_and_the_manual_every_option():
    from deployval.core.options import Options

    readme, manual = ((ROOT / name).read_text("utf-8") for name in ("README.md", "docs/val.md"))

    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    assert [name for name in Options.__struct_fields__ if f"`{name}`" not in manual] == []
