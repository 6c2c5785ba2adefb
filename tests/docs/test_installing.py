"""The blocks that install from a clone run as written, on a copy of this checkout."""

import os
import shutil
import subprocess
import venv
from pathlib import Path

import pytest

from tests.docs.pages import CLONE, ROOT, blocks_of, pages_that_need
from tests.docs.reader import follow, in_shell

pytestmark = pytest.mark.full
README = ROOT / "README.md"


@pytest.fixture
def clone(tmp_path):
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    clone = tmp_path / "home/deployval"
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, clone / name)
    return clone


@pytest.fixture
def as_a_newcomer(clone, tmp_path):
    """Runs a block in one shell, with an empty environment active and the clone at ~/deployval."""
    venv.create(tmp_path / "own", with_pip=True, symlinks=True)
    variables = {
        "HOME": str(clone.parent),
        "XDG_CONFIG_HOME": os.environ.get("XDG_CONFIG_HOME", str(Path.home() / ".config")),  # pip's
        "PIP_COMPILE": "false",
        "MAKEFLAGS": "",
        # `make test` runs one small file here, in one process.
        "PYTEST_ADDOPTS": "tests/demo/test_shapes.py --basetemp ../pytest",
        "PYTEST_XDIST_AUTO_NUM_WORKERS": "0",
    }

    def run(block):
        script = "\n".join(f"{{ {command}\n}} || exit" for command in block.commands)
        assert in_shell(script, tmp_path / "own/bin", **variables) == 0, block

    return run


def test_the_readme_sets_a_clone_up(clone, as_a_newcomer, tmp_path, monkeypatch):
    monkeypatch.chdir(clone)

    for block in blocks_of(README):
        if block.needs == CLONE:
            as_a_newcomer(block)

    (demo,) = (clone / "runs/demo").iterdir()
    validate = [tmp_path / "own/bin/deployval", "val", "model.onnx", "--data", "shapes/data.yaml"]
    subprocess.run(validate, cwd=demo, check=True)


@pytest.mark.parametrize(
    "page", [page for page in pages_that_need({CLONE}) if page != README], ids=lambda p: p.stem
)
def test_a_project_installs_from_a_clone(page, clone, as_a_newcomer, in_demo_folder):
    shutil.copytree(clone, "tools/deployval")
    names = {}

    for block in blocks_of(page):
        if block.needs == CLONE:
            as_a_newcomer(block)
        elif not block.needs:
            follow(block, names)
