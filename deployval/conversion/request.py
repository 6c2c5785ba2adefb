"""What is to be converted, checked before any work is done."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deployval.core.errors import OptionError, RunError, nearest_hint
from deployval.core.option_parsing import checked_values, parse_options
from deployval.core.options import DATASET_OPTIONS, Options
from deployval.runs.folders import choose_folder
from deployval_engines.onnx_graph import read_onnx
from deployval_engines.registry import engine_name_for

_SHARED = ("recipe", "imgsz", "crop_pct", "save_dir", "exist_ok", "verbose")
_CALIBRATING = ("data", "split", "images", "limit", "seed", "skip_bad", *DATASET_OPTIONS)
_BUILDING = ("device", "batch", "half", "fast_math")
_OWN_OPTIONS = {"fp16": ("plugins",), "int8": _CALIBRATING, "tensorrt": (*_BUILDING, "plugins")}
CONVERT_OPTIONS = (*_CALIBRATING, *_SHARED, *_BUILDING, "plugins")
_ALIASES = {"half": "fp16", "float16": "fp16", "trt": "tensorrt", "engine": "tensorrt"}
_PLAN_SUFFIXES = (".engine", ".plan", ".trt")


@dataclass(frozen=True)
class Request:
    source: Path
    to: str
    output: Path
    keep_float: tuple[str, ...]
    options: Options

    def prepared_output(self) -> Path:
        """With its folder made."""
        choose_folder(Options(save_dir=str(self.output.parent)), "convert", "")
        return self.output


def make_request(
    source: Any,
    to: str,
    output: str | os.PathLike[str] | None,
    keep_float: str | Iterable[str],
    given: Mapping[str, Any],
    defaults: Mapping[str, Any],
) -> Request:
    """`defaults` are a Model's own options, of which only those that apply are used."""
    target = _ALIASES.get(str(to).lower(), str(to).lower())
    if target not in _OWN_OPTIONS:
        hint = nearest_hint(target, _OWN_OPTIONS)
        raise OptionError(f"to is {to!r}; expected fp16, int8 or tensorrt.{hint}")
    allowed = _SHARED + _OWN_OPTIONS[target]
    values = checked_values(given)
    if target == "tensorrt" and "data" in values:
        raise OptionError("A plan is not calibrated. Convert to int8, and that file to tensorrt.")
    # Data is accepted, and not needed, so that one call serves for both ONNX variants.
    for name in values.keys() - {"data", *allowed}:
        raise OptionError(f"Converting to {target} does not use {name}. Leave it out.")
    inherited = {name: value for name, value in defaults.items() if name in allowed}
    options = parse_options({**inherited, **values})
    if target == "int8" and options.data is None:
        raise OptionError("INT8 is calibrated on images. Pass data: a dataset or an image folder.")
    listed = keep_float.split(",") if isinstance(keep_float, str) else keep_float
    names = tuple(dict.fromkeys(filter(None, (str(name).strip() for name in listed))))
    if names and target == "tensorrt":
        raise OptionError("keep_float is for fp16 and int8. Convert that file to tensorrt.")
    path = _onnx_file(source)
    return Request(path, target, _output(path, target, output, options), names, options)


def _onnx_file(source: Any) -> Path:
    if not isinstance(source, (str, os.PathLike)) or engine_name_for(source) != "onnxruntime":
        what = source if isinstance(source, (str, os.PathLike)) else f"a {type(source).__name__}"
        raise OptionError(f"convert takes an .onnx file, and not {what}. Export it to ONNX first.")
    return Path(source).expanduser()


def _output(source: Path, to: str, given: str | os.PathLike[str] | None, options: Options) -> Path:
    is_plan = to == "tensorrt"
    name = f"{source.stem}.engine" if is_plan else f"{source.stem}_{to}.onnx"
    if given is None:
        path = Path(options.save_dir or source.parent, name).expanduser()
    else:
        path = Path(options.save_dir or "").expanduser() / Path(given).expanduser()
        path = path / name if path.is_dir() or os.fspath(given).endswith(("/", os.sep)) else path
    suffixes = _PLAN_SUFFIXES if is_plan else (".onnx",)
    if path.suffix.lower() not in suffixes:
        raise OptionError(f"output is {path}, but must end in {' or '.join(suffixes)}.")
    if path.exists() and any(path.samefile(file) for file in read_onnx(source).files):
        raise OptionError(f"output is the model's own file {path}. Name another.")
    for taken in (path, path.with_name(f"{path.name}.json")) if is_plan else (path,):
        if taken.exists() and not options.exist_ok:
            raise RunError(f"{taken} already exists. Name another output, or pass exist_ok.")
    return path
