"""An NVIDIA GPU's clocks, temperature, power, throttling and memory, through NVML."""

from __future__ import annotations

import importlib
import os
from contextlib import suppress
from typing import Any

MEMORY = "memory/gpu_mb"
# NVML's other reasons, such as idling or clocks that the user locked, are no throttling.
_THROTTLE_BITS = {
    0x04: "the GPU's power limit",
    0x08: "the GPU's hardware slowdown",
    0x20: "GPU heat",
    0x40: "GPU heat",
    0x80: "the GPU's power brake",
}


class GpuSensors:
    """Make it before the model loads, and call `attach` once the model has run on a GPU."""

    def __init__(self) -> None:
        self._nvml: Any = None
        self._gpu: Any = None
        self._gpus: list[Any] = []
        self._used_before: Any = None
        with suppress(ImportError):
            self._nvml = importlib.import_module("pynvml")
        if self._nvml is not None:
            self._ask("nvmlInit")
            places = range(self._ask("nvmlDeviceGetCount") or 0)
            found = (self._ask("nvmlDeviceGetHandleByIndex", place) for place in places)
            self._gpus = [gpu for gpu in found if gpu is not None]
        if len(self._gpus) == 1:
            self._used_before = self._all_memory(self._gpus[0])

    def attach(self) -> list[str]:
        """Find the GPU in use, which NVML and CUDA number differently. Returns notes."""
        if self._nvml is None:
            return ["The GPU's sensors and memory need NVML: pip install nvidia-ml-py"]
        ours = [gpu for gpu in self._gpus if self._own_process(gpu)] or self._gpus
        if len(ours) != 1:
            return ["NVML does not show which GPU this process uses, so it was not read."]
        self._gpu = ours[0]
        if self._own_memory() is None and self._used_before is not None:
            return ["GPU memory is the rise on the whole GPU: NVML does not show this process's."]
        return []

    def values(self) -> dict[str, float]:
        if self._gpu is None:
            return {}
        nvml = self._nvml
        degrees = self._of_gpu("TemperatureV", nvml.NVML_TEMPERATURE_GPU)
        degrees = degrees or self._of_gpu("Temperature", nvml.NVML_TEMPERATURE_GPU)  # older name
        found = {
            "clock/gpu_mhz": (self._of_gpu("ClockInfo", nvml.NVML_CLOCK_SM), 1),
            "clock/gpu_memory_mhz": (self._of_gpu("ClockInfo", nvml.NVML_CLOCK_MEM), 1),
            "temperature/gpu_c": (degrees, 1),
            "power/gpu_w": (self._of_gpu("PowerUsage"), 1e3),
            MEMORY: (self._own_memory() or self._memory_rise(), 1e6),
        }
        return {key: value / unit for key, (value, unit) in found.items() if value is not None}

    def throttling(self) -> set[str]:
        reasons = self._of_gpu("CurrentClocksEventReasons")
        reasons = reasons or self._of_gpu("CurrentClocksThrottleReasons") or 0  # its older name
        return {cause for bit, cause in _THROTTLE_BITS.items() if reasons & bit}

    def power_mode(self) -> str | None:
        milliwatts = self._of_gpu("EnforcedPowerLimit")
        return f"GPU power limit {milliwatts / 1e3:.0f} W" if milliwatts else None

    def other_processes(self) -> int:
        """Besides ours, which a container lists under another id."""
        return max(len(self._of_gpu("ComputeRunningProcesses") or ()) - 1, 0)

    def close(self) -> None:
        if self._nvml is not None:
            self._ask("nvmlShutdown")

    def _own_process(self, gpu: Any) -> Any:
        processes = self._ask("nvmlDeviceGetComputeRunningProcesses", gpu) or ()
        return next((process for process in processes if process.pid == os.getpid()), None)

    def _own_memory(self) -> int | None:
        return getattr(self._own_process(self._gpu), "usedGpuMemory", None)

    def _memory_rise(self) -> int | None:
        used = self._all_memory(self._gpu)
        if used is None or self._used_before is None or used < self._used_before:
            return None
        return used - self._used_before

    def _all_memory(self, gpu: Any) -> int | None:
        return getattr(self._ask("nvmlDeviceGetMemoryInfo", gpu), "used", None)

    def _of_gpu(self, what: str, *arguments: Any) -> Any:
        if self._gpu is None:
            return None
        return self._ask(f"nvmlDeviceGet{what}", self._gpu, *arguments)

    def _ask(self, function: str, *arguments: Any) -> Any:
        """None for what this GPU, driver or binding does not offer."""
        with suppress(self._nvml.NVMLError):
            if hasattr(self._nvml, function):
                return getattr(self._nvml, function)(*arguments)
        return None
