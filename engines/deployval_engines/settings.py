"""Checks on EngineSettings that all engines share."""

from __future__ import annotations

import re
from dataclasses import replace

from deployval_engines.errors import EngineError
from deployval_engines.protocol import EngineSettings

_AMP_DTYPES = {"float16": "float16", "fp16": "float16", "bfloat16": "bfloat16", "bf16": "bfloat16"}


def checked(settings: EngineSettings) -> EngineSettings:
    """The same settings, with `device` spelled "cpu" or "cuda:N" and `amp_dtype` in full."""
    for name in ("threads", "streams", "batch"):
        value = getattr(settings, name)
        if value is not None and value < 1:
            raise EngineError(f"{name} is {value}; it must be at least 1.")
    amp_dtype = _AMP_DTYPES.get(settings.amp_dtype.lower())
    if amp_dtype is None:
        raise EngineError(f"amp_dtype is {settings.amp_dtype!r}; use float16 or bfloat16.")
    return replace(settings, device=device_name(settings.device), amp_dtype=amp_dtype)


def device_name(device: object) -> str | None:
    """Spell "cuda", "gpu", 0 and "0" as "cuda:0"; "auto" is the engine's own choice."""
    text = "auto" if device is None else str(device).strip().lower()
    if text in ("", "auto"):
        return None
    if text == "cpu":
        return text
    match = re.fullmatch(r"(?:cuda|gpu)(?::(\d+))?|(\d+)", text)
    if match is None:
        raise EngineError(f"device is {device!r}; expected cpu or cuda:N, such as cuda:0.")
    return f"cuda:{int(match[1] or match[2] or 0)}"


def gpu_index(device: str | None) -> int | None:
    """N of "cuda:N"."""
    return int(device.removeprefix("cuda:")) if device and device.startswith("cuda:") else None


def refuse(settings: EngineSettings, engine: str, *fields: str) -> None:
    """Raise if any of `fields`, which `engine` cannot honor, is set."""
    defaults = EngineSettings()
    for name in fields:
        value = getattr(settings, name)
        if value and value != getattr(defaults, name):
            raise EngineError(
                f"{engine} has no use for {name}={value!r}. Leave it out, or pick another engine."
            )


def half_precision(settings: EngineSettings) -> str:
    """What `half=True` asks for."""
    return "bf16" if settings.amp_dtype == "bfloat16" else "fp16"
