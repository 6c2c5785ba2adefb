import pytest

from deployval.benchmark import loop, rows


@pytest.fixture
def quick(monkeypatch):
    """In this process, and with the shortest warm-up."""
    monkeypatch.setattr(rows, "_from_child", rows._from_this_process)
    for name in ("_WINDOW_S", "_LONGEST_WARM_UP_S", "_SHORTEST_S"):
        monkeypatch.setattr(loop, name, 0)
