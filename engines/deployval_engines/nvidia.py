"""Ask the NVIDIA driver itself, since runtimes list GPU support on machines that have none."""

from __future__ import annotations

import ctypes
import os
import sys

from deployval_engines.errors import EngineError

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
TF32_SWITCH = "NVIDIA_TF32_OVERRIDE"
_NOT_INITIALIZED = 3  # CUDA_ERROR_NOT_INITIALIZED
_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE


def gpu_names() -> list[str]:
    """The visible GPUs' models. Raises EngineError, with the cause, if there are none."""
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError as error:
        raise EngineError(
            f"There is no NVIDIA GPU to run on: the driver ({_DRIVER}) cannot be loaded. "
            "Install it, start the container with --gpus all, or use device=cpu."
        ) from error
    count = ctypes.c_int(0)
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status or not count.value:
        found = "finds no device" if status in (0, _NO_DEVICE) else f"fails with error {status}"
        raise EngineError(
            f"There is no NVIDIA GPU to run on: the driver {found}. "
            "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use device=cpu."
        )
    return [_name(driver, index) for index in range(count.value)]


def gpu_name(index: int) -> str:
    names = gpu_names()
    if index >= len(names):
        present = ", ".join(f"cuda:{number} ({name})" for number, name in enumerate(names))
        raise EngineError(f"There is no GPU cuda:{index}. This machine has {present}.")
    return names[index]


def cuda_has_started() -> bool:
    """Whether NVIDIA's libraries may already have read their environment variables.

    That the driver is loaded says too little: NVML and imports load it without using CUDA.
    """
    try:
        driver = ctypes.CDLL(_DRIVER, mode=getattr(os, "RTLD_NOLOAD", 0))
    except OSError:
        return False
    return driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _NOT_INITIALIZED


def tf32_is_switched_off() -> bool:
    """For every library in the process, whatever its own options say."""
    return os.getenv(TF32_SWITCH) == "0"


def _name(driver: ctypes.CDLL, index: int) -> str:
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    failed = driver.cuDeviceGet(ctypes.byref(device), index) or driver.cuDeviceGetName(
        name, len(name), device
    )
    return "NVIDIA GPU" if failed else name.value.decode()
