import shutil
import sys

import pytest

from deployval.cli import main


@pytest.fixture(scope="session")
def demo_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    assert main(["demo", "--save-dir", str(folder)]) == 0
    return folder


@pytest.fixture
def importable(tmp_path, monkeypatch):
    """Modules in the working folder can be imported, for this test only."""
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.fixture
def in_demo_folder(demo_folder, importable, tmp_path):
    shutil.copytree(demo_folder, tmp_path, dirs_exist_ok=True)
