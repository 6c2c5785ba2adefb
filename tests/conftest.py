import os
from pathlib import Path

import pytest

os.environ["YOLO_OFFLINE"] = "true"
os.environ["YOLO_AUTOINSTALL"] = "false"


@pytest.fixture(scope="session")
def test_data():
    """Real images, models and the makers' answers, which are not ours to ship."""
    folder = os.environ.get("DEPLOYVAL_TEST_DATA")
    if not folder:
        pytest.skip("DEPLOYVAL_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Default run folders and caches land in the test's own folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DEPLOYVAL_CACHE_DIR", str(tmp_path / "cache"))
    for name in ("GITHUB_STEP_SUMMARY", "DEPLOYVAL_EVAL_BACKEND", "LIBREYOLO_FASTER_COCO_EVAL"):
        monkeypatch.delenv(name, raising=False)
