"""Connect to a Ray cluster, or start one that has no dealings with the network."""

from __future__ import annotations

import os
import site
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from deployval.core.errors import RunError
from deployval_engines.packages import require

_HOME = "USERPROFILE" if os.name == "nt" else "HOME"
_QUIET = {"log_to_driver": False, "logging_level": "ERROR"}


@contextmanager
def ray_cluster(address: bool | str) -> Iterator[tuple[Any, dict[str, str]]]:
    """The connected module, and the environment variables that each task must set."""
    ray = require("ray", purpose="The option ray", install="ray")
    if ray.is_initialized():  # the caller's own connection
        yield ray, {}
        return
    with ExitStack() as stack:
        try:
            if address is True:
                _start_local(ray, stack)
            else:
                ray.init(address=address, **_QUIET)
        except (ConnectionError, ValueError) as error:
            where = "this machine" if address is True else address
            raise RunError(f"There is no Ray cluster at {where}: {error}") from error
        stack.callback(ray.shutdown)
        yield ray, {_HOME: str(Path.home())} if address is True else {}


def _start_local(ray: Any, stack: ExitStack) -> None:
    # Statistics on or off, the head asks the clouds' metadata services where it runs, unless
    # its home has this file.
    home = stack.enter_context(TemporaryDirectory())
    Path(home, "ray_bootstrap_config.yaml").write_text("{}", encoding="utf-8")
    environment = {
        _HOME: home,
        "PYTHONUSERBASE": site.getuserbase(),  # packages in the real home
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",
        # Or Ray takes work, with no password, at the machine's own address instead of loopback.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    constants = ray._private.ray_constants  # which read that last variable at import
    stack.enter_context(patch.object(constants, "ENABLE_RAY_CLUSTER", False, create=True))
    with patch.dict(os.environ, environment):
        ray.init(address="local", include_dashboard=False, **_QUIET)
