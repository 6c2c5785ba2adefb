"""Keep the Ray clusters of tests on this machine."""

import sys


def keep_ray_on_loopback(monkeypatch, home):
    """Turning usage statistics off is not enough, so call this before a cluster starts."""
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_REPORT_URL", "")  # or a head reports that they are off
    # A head with no such file asks the clouds' metadata services where it runs.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("HOME", str(home))
    # Or Ray replaces 127.0.0.1 with the machine's own address. It reads this at import.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    if constants := sys.modules.get("ray._private.ray_constants"):
        monkeypatch.setattr(constants, "ENABLE_RAY_CLUSTER", False)
    monkeypatch.setenv("RAY_worker_niceness", "0")  # at Ray's 15, they starve on a busy machine
