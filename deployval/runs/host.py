"""The machine that a timing was taken on."""

from __future__ import annotations

import math
import os
import platform
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec import Struct

# Those that change INT8 and FP16 results or speed.
_TELLING_FLAGS = "avx2 avx512f avx512_vnni avx_vnni amx_int8 amx_bf16 asimddp asimdhp i8mm sve"
_LIBRARIES = ("numpy", "cv2", "onnxruntime", "torch", "tensorrt", "openvino", "hotcoco", "PIL")


class Host(Struct, frozen=True, kw_only=True):
    cpu: str
    cores: int  # those that this process may use
    memory_gb: float
    os: str
    machine: str
    board: str | None = None  # as a Jetson or a Raspberry Pi names itself
    cpu_flags: tuple[str, ...] = ()


@cache
def this_host() -> Host:
    import psutil

    pairs = (line.partition(":") for line in _read("/proc/cpuinfo").splitlines())
    facts = {key.strip().lower(): value.strip() for key, _, value in pairs}
    flags = (facts.get("flags") or facts.get("features", "")).split()
    return Host(
        cpu=facts.get("model name") or platform.processor() or platform.machine(),
        cores=usable_cores(),
        memory_gb=round(psutil.virtual_memory().total / 2**30, 1),
        os=f"{platform.system()} {platform.release()}",
        machine=platform.machine(),
        board=_read("/proc/device-tree/model").strip("\0\n") or None,
        cpu_flags=tuple(flag for flag in _TELLING_FLAGS.split() if flag in flags),
    )


def usable_cores() -> int:
    """Within the process's affinity and its container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    quota, _, period = _read("/sys/fs/cgroup/cpu.max").partition(" ")
    return min(cores, math.ceil(int(quota) / int(period))) if quota.isdigit() else cores


def library_versions() -> dict[str, str]:
    """Of the libraries that this process has used."""
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    versions = {name: str(version) for name, version in loaded.items() if version}
    return {"python": platform.python_version(), **versions}


def peak_memory_mb() -> float:
    """The most that this process has held so far."""
    # Not getrusage on Linux: its figure starts from what the parent process held.
    for line in _read("/proc/self/status").splitlines():
        if line.startswith("VmHWM:"):
            return int(line.split()[1]) * 1024 / 1e6
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset / 1e6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _read(path: str) -> str:
    with suppress(OSError):
        return Path(path).read_text(errors="replace")
    return ""
