import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from deployval_engines.tensorrt_engine import library
from tests.support.fake_tensorrt import VERSIONS, install_fake_tensorrt


@pytest.fixture
def machine(monkeypatch):
    machine = install_fake_tensorrt(monkeypatch)
    yield machine
    machine.assert_clean()


@pytest.fixture(params=VERSIONS)
def any_version(request, monkeypatch):
    machine = install_fake_tensorrt(monkeypatch, request.param)
    yield machine
    machine.assert_clean()


@pytest.fixture
def plugin_library(monkeypatch):
    """The name of a library that waits to be asked for its plugins."""
    loader = SimpleNamespace(CDLL=lambda *_: SimpleNamespace(getCreators=None), RTLD_GLOBAL=0)
    monkeypatch.setattr(library, "ctypes", loader)
    return "libmystery.so"


@pytest.fixture(scope="session")
def side_install():
    """NVIDIA's packages share module names, so each has its own folder in the environment."""

    def folder(name):
        path = Path(sys.prefix, name)
        if not path.is_dir():
            pytest.skip(f"{name} is not installed in {sys.prefix} (see docs/tensorrt.md)")
        return path

    return folder
