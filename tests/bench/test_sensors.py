"""Made-up sensor files and a fake NVML. No real board or GPU is read."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from deployval.benchmark.board_sensors import BoardSensors
from deployval.benchmark.result import Range
from tests.support.fake_timing import PlannedEngine, timed

CPU = "sys/devices/system/cpu/cpu0"
ZONE = "sys/class/thermal/thermal_zone"
COOLING = "sys/class/thermal/cooling_device0"
RAIL = "sys/bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon3"
PI_FLAGS = "sys/devices/platform/soc/soc:firmware/get_throttled"
JETSON = {
    f"{CPU}/cpufreq/scaling_cur_freq": 1510400,
    f"{CPU}/cpufreq/scaling_governor": "schedutil",
    f"{ZONE}0/type": "gpu-thermal",
    f"{ZONE}0/temp": 48500,
    f"{ZONE}1/type": "cv0-thermal",
    f"{ZONE}1/temp": -256000,
    f"{ZONE}2/temp": "",
    f"{COOLING}/type": "pwm-fan",
    f"{COOLING}/cur_state": 2,
    "sys/class/devfreq/17000000.gpu/cur_freq": 624750000,
    "sys/class/devfreq/15340000.vic/cur_freq": 115200000,
    f"{RAIL}/in1_label": "VDD_IN",
    f"{RAIL}/in1_input": 5000,
    f"{RAIL}/curr1_input": 1500,
    "var/lib/nvpmodel/status": "pmode:0001 fmode:quiet",
    "etc/nvpmodel.conf": "< POWER_MODEL ID=10 NAME=MAXN >\n< POWER_MODEL ID=1 NAME=7W >",
}


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{content}\n")


def changing_at_call_100(files):
    return PlannedEngine(lambda number: (write(files) if number == 100 else None) or 10)


def test_a_jetsons_sensors_are_read_in_their_units():
    write(JETSON)
    sensors = BoardSensors(Path.cwd())

    assert sensors.values() == {
        "temperature/gpu-thermal_c": 48.5,
        "power/VDD_IN_w": 7.5,
        "clock/cpu_mhz": 1510.4,
        "clock/gpu_mhz": 624.75,
    }
    assert sensors.power_mode() == "nvpmodel 1 (7W), CPU governor schedutil"
    assert sensors.throttling() == set()


def test_sensors_are_followed_through_the_pass():
    write(JETSON)
    row = timed(changing_at_call_100({f"{ZONE}0/temp": 81000}), samples=200)

    assert row.sensors["temperature/gpu-thermal_c"] == Range(48.5, 81, 48.5, 81)


def test_a_machine_without_sensors_reports_none():
    row = timed(PlannedEngine())

    assert (row.sensors, row.power_mode, row.metrics["memory/peak_gpu_mb"]) == ({}, None, -1)


@pytest.mark.parametrize(
    ("name", "before", "after", "cause"),
    [
        (PI_FLAGS, "50000", "50005", "a lowered clock, under-voltage"),
        (PI_FLAGS, "0", "0x8", "heat"),
        ("sys/class/hwmon/hwmon1/in0_lcrit_alarm", 0, 1, "under-voltage"),
        (f"{COOLING}/cur_state", 0, 3, "heat"),
        (f"{CPU}/thermal_throttle/core_throttle_count", 7, 9, "heat"),
        ("sys/fs/cgroup/cpu.stat", "nr_throttled 4", "nr_throttled 5", "the container's CPU quota"),
    ],
)
def test_throttling_is_flagged_only_if_it_happens_during_the_pass(name, before, after, cause):
    write({f"{COOLING}/type": "cpufreq-cpu0", "sys/class/hwmon/hwmon1/name": "rpi_volt"})
    write({name: before})

    assert timed(PlannedEngine(), samples=200).warnings == ()
    assert timed(changing_at_call_100({name: after}), samples=200).warnings == (
        f"The machine was throttled by {cause}.",
    )


class NvmlError(Exception):
    pass


def fake_gpu(pids=(), degrees=60, reasons=0):
    return SimpleNamespace(pids=pids, degrees=degrees, reasons=reasons, used=100e6)


def install_nvml(monkeypatch, *gpus, **replaced):
    functions = {
        "NVMLError": NvmlError,
        "NVML_CLOCK_SM": 1,
        "NVML_CLOCK_MEM": 2,
        "NVML_TEMPERATURE_GPU": 0,
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: len(gpus),
        "nvmlDeviceGetHandleByIndex": gpus.__getitem__,
        "nvmlDeviceGetMemoryInfo": lambda gpu: SimpleNamespace(used=gpu.used),
        "nvmlDeviceGetClockInfo": lambda gpu, kind: {1: 1800, 2: 9500}[kind],
        "nvmlDeviceGetTemperature": lambda gpu, kind: gpu.degrees,
        "nvmlDeviceGetPowerUsage": lambda gpu: 123_000,
        "nvmlDeviceGetEnforcedPowerLimit": lambda gpu: 250_000,
        "nvmlDeviceGetCurrentClocksThrottleReasons": lambda gpu: gpu.reasons,
        "nvmlDeviceGetComputeRunningProcesses": lambda gpu: [
            SimpleNamespace(pid=pid, usedGpuMemory=700e6) for pid in gpu.pids
        ],
    }
    monkeypatch.setitem(sys.modules, "pynvml", SimpleNamespace(**{**functions, **replaced}))


def test_the_gpu_that_is_read_is_the_one_that_runs_this_process(monkeypatch):
    install_nvml(monkeypatch, fake_gpu(degrees=30), fake_gpu([os.getpid()], reasons=0x1 | 0x2))
    row = timed(PlannedEngine(device="cuda:0"))

    assert {key: seen.most for key, seen in row.sensors.items()} == {
        "clock/gpu_memory_mhz": 9500,
        "clock/gpu_mhz": 1800,
        "memory/gpu_mb": 700,
        "power/gpu_w": 123,
        "temperature/gpu_c": 60,
    }
    assert row.metrics["memory/peak_gpu_mb"] == 700
    assert (row.power_mode, row.warnings, row.notes) == ("GPU power limit 250 W", (), ())
    assert timed(PlannedEngine(device="cpu")).sensors == {}


def test_a_throttled_and_shared_gpu_is_flagged(monkeypatch):
    install_nvml(monkeypatch, fake_gpu([os.getpid(), -1], reasons=0x4 | 0x20))

    assert timed(PlannedEngine(device="cuda:0")).warnings == (
        "The GPU was shared: other processes on it: 1.",
        "The machine was throttled by GPU heat, the GPU's power limit.",
    )


def test_in_a_container_gpu_memory_is_the_rise_and_says_so(monkeypatch):
    install_nvml(monkeypatch, gpu := fake_gpu([-1]))
    row = timed(PlannedEngine(lambda number: setattr(gpu, "used", 450e6) or 10, "cuda:0"))

    assert row.metrics["memory/peak_gpu_mb"] == 350
    assert "whole GPU" in row.notes[0]


def test_what_nvml_cannot_tell_is_unknown(monkeypatch):
    def unsupported(*arguments):
        raise NvmlError

    install_nvml(monkeypatch, fake_gpu([os.getpid()]), nvmlDeviceGetPowerUsage=unsupported)
    assert "power/gpu_w" not in timed(PlannedEngine(device="cuda:0")).sensors

    install_nvml(monkeypatch, fake_gpu(), fake_gpu())
    row = timed(PlannedEngine(device="cuda:0"))
    assert (row.sensors, row.metrics["memory/peak_gpu_mb"]) == ({}, -1)
    assert "which GPU" in row.notes[0]

    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert "pip install nvidia-ml-py" in timed(PlannedEngine(device="cuda:0")).notes[0]
