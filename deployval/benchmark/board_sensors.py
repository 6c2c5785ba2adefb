"""Clocks, temperatures, power and throttling from Linux's files, as on a Jetson or a Pi."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CPUS = "sys/devices/system/cpu/cpu[0-9]*"
_PI_FLAGS = {1: "under-voltage", 2: "a capped clock", 4: "a lowered clock", 8: "heat"}
_JETSON_GPU = re.compile(r"gpu|ga10b|gv11b|gp10b")


class BoardSensors:
    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self._counts: dict[str, float] | None = None

    def values(self) -> dict[str, float]:
        values = {**self._temperatures(), **self._rails()}
        if clocks := list(self._numbers(f"{_CPUS}/cpufreq/scaling_cur_freq")):
            values["clock/cpu_mhz"] = max(clocks) / 1e3
        for path in self._root.glob("sys/class/devfreq/*/cur_freq"):
            if _JETSON_GPU.search(path.parent.name) and (hertz := _number(path)) is not None:
                values["clock/gpu_mhz"] = hertz / 1e6
        return values

    def throttling(self) -> set[str]:
        """What slows the machine now, or did since the last call."""
        before, self._counts = self._counts, self._throttle_counts()
        causes = {cause for cause, count in (before or {}).items() if self._counts[cause] > count}
        for path in self._root.glob("sys/devices/platform/soc*/*firmware/get_throttled"):
            with suppress(ValueError):
                flags = int(_text(path), 16)  # the high bits tell of the past
                causes |= {cause for bit, cause in _PI_FLAGS.items() if flags & bit}
        for path in self._root.glob("sys/class/hwmon/*/in0_lcrit_alarm"):
            if _text(path.with_name("name")) == "rpi_volt" and _number(path):
                causes.add("under-voltage")
        for path in self._root.glob("sys/class/thermal/cooling_device*/cur_state"):
            if "freq" in _text(path.with_name("type")) and _number(path):  # and not a fan
                causes.add("heat")
        return causes

    def power_mode(self) -> str | None:
        parts = []
        if mode := re.search(r"pmode:(\d+)", _text(self._root / "var/lib/nvpmodel/status")):
            modes = _text(self._root / "etc/nvpmodel.conf")
            name = re.search(rf"^<\s*POWER_MODEL\s+ID={int(mode[1])}\s+NAME=([^\s>]+)", modes, re.M)
            parts.append(f"nvpmodel {int(mode[1])}" + (f" ({name[1]})" if name else ""))
        governors = set(map(_text, self._root.glob(f"{_CPUS}/cpufreq/scaling_governor"))) - {""}
        if governors:
            parts.append(f"CPU governor {'/'.join(sorted(governors))}")
        return ", ".join(parts) or None

    def _temperatures(self) -> dict[str, float]:
        """Of zones that share a name, the hottest."""
        found: dict[str, float] = {}
        for path in self._root.glob("sys/class/thermal/thermal_zone*/temp"):
            millidegrees, zone = _number(path), _text(path.with_name("type")) or path.parent.name
            # A Jetson's zone reads -256 degrees while it is off, and its PMIC always reads 100.
            if millidegrees is not None and millidegrees > -100_000 and zone != "PMIC-Die":
                key = f"temperature/{zone}_c"
                found[key] = max(millidegrees / 1e3, found.get(key, -100))
        return found

    def _rails(self) -> dict[str, float]:
        watts = {}
        for path in self._root.glob("sys/bus/i2c/drivers/ina3221/*/hwmon/*/in[1-3]_label"):
            millivolts, milliamps = (
                _number(path.with_name(f"{kind}{path.name[2]}_input")) for kind in ("in", "curr")
            )
            if millivolts is not None and milliamps is not None:
                watts[f"power/{_text(path)}_w"] = millivolts * milliamps / 1e6
        return watts

    def _throttle_counts(self) -> dict[str, float]:
        quota = re.search(r"nr_throttled (\d+)", _text(self._root / "sys/fs/cgroup/cpu.stat"))
        return {
            "heat": sum(self._numbers(f"{_CPUS}/thermal_throttle/core_throttle_count")),
            "the container's CPU quota": int(quota[1]) if quota else 0,
        }

    def _numbers(self, pattern: str) -> Iterator[float]:
        numbers = map(_number, self._root.glob(pattern))
        return (number for number in numbers if number is not None)


def _text(path: Path) -> str:
    # A sensor that is switched off has no data, which Python's read gives as None.
    with suppress(OSError):
        return (path.read_bytes() or b"").decode(errors="replace").strip()
    return ""


def _number(path: Path) -> int | None:
    with suppress(ValueError):
        return int(_text(path))
    return None
