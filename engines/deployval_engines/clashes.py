"""Installations that pip accepts and that do not work, each with its repair."""

from __future__ import annotations

import mmap
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

# Wheels that write to the same folder. Where there are several, the first is the one to keep.
_RIVALS = {
    "onnxruntime": (
        "onnxruntime-gpu",
        "onnxruntime-rocm",
        "onnxruntime-migraphx",
        "onnxruntime-directml",
        "onnxruntime-openvino",
        "onnxruntime-qnn",
        "onnxruntime",
    ),
    "cv2": (
        "opencv-contrib-python",
        "opencv-python",
        "opencv-contrib-python-headless",
        "opencv-python-headless",
    ),
}
_TENSORRT_PROVIDER = "onnxruntime/capi/libonnxruntime_providers_tensorrt.so"

Installed = Mapping[str, metadata.Distribution]


@dataclass(frozen=True)
class Clash:
    problem: str
    repair: str  # a shell command


def installed_packages() -> dict[str, metadata.Distribution]:
    packages: dict[str, metadata.Distribution] = {}
    for package in metadata.distributions():
        packages.setdefault(re.sub(r"[-_.]+", "-", package.name or "").lower(), package)
    return packages


def find_clashes(installed: Installed) -> list[Clash]:
    return [*_rival_wheels(installed), *_unusable_tensorrt(installed)]


def _rival_wheels(installed: Installed) -> Iterator[Clash]:
    for folder, rivals in _RIVALS.items():
        names = [name for name in rivals if name in installed]
        if not names or "conda" in (installed[names[0]].read_text("INSTALLER") or ""):
            continue  # conda's one OpenCV registers itself under two names
        keep = installed[names[0]]
        repair = f"pip uninstall -y {' '.join(names)} && pip install {names[0]}=={keep.version}"
        if len(names) > 1:
            yield Clash(
                f"{' and '.join(names)} are installed together. They overwrite each other's "
                f"files, so {folder} is whichever came last, or a mixture.",
                repair,
            )
        elif not _path(keep, f"{folder}/__init__.py").exists():
            yield Clash(
                f"{names[0]} is listed as installed, but its files are gone. "
                "Uninstalling a rival wheel does that.",
                repair,
            )


def _unusable_tensorrt(installed: Installed) -> Iterator[Clash]:
    """ONNX Runtime's TensorRT provider is linked against one major version."""
    names = [n for n in installed if re.fullmatch(r"tensorrt(-cu\d+)?(-libs|-bindings)?", n)]
    if not names or "onnxruntime-gpu" not in installed:
        return
    runtime = installed["onnxruntime-gpu"]
    needed = _linked_tensorrt(_path(runtime, _TENSORRT_PROVIDER))
    versions = sorted({installed[name].version for name in names})
    if needed and all(version.split(".")[0] != needed for version in versions):
        yield Clash(
            f"The TensorRT provider of onnxruntime-gpu {runtime.version} needs TensorRT {needed}, "
            f"but {versions[0]} is installed. The native tensorrt engine is not affected.",
            f"pip uninstall -y {' '.join(sorted(names))} && pip install 'tensorrt=={needed}.*'",
        )


def _linked_tensorrt(library: Path) -> str | None:
    if not library.is_file():
        return None
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        majors = re.findall(rb"libnvinfer\.so\.(\d+)", data)
    return majors[0].decode() if majors else None


def _path(package: metadata.Distribution, name: str) -> Path:
    return Path(str(package.locate_file(name)))
