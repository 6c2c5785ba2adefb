"""What the CPU does to a model's precision."""

from __future__ import annotations

import platform
from pathlib import Path

FP16_AS_FP32 = "fp16-as-fp32"
FP16_AS_FP32_NOTE = (
    "The model is FP16, but the CPU computed all or most of it in FP32. "
    "This run cannot show the overflow or rounding that a GPU would."
)


def int8_may_saturate() -> bool:
    """Without VNNI, x86 adds pairs of uint8 x int8 products in 16 bits, which can overflow."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    cpuinfo = Path("/proc/cpuinfo")
    return not (cpuinfo.exists() and "_vnni" in cpuinfo.read_text(encoding="utf-8"))
