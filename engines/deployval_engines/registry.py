"""Pick the engine for a model and open it."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deployval_engines.errors import EngineError
from deployval_engines.protocol import Engine, EngineSettings
from deployval_engines.settings import checked

ENTRY_POINT_GROUP = "deployval.engines"
HUB_PREFIX = "hf:"
DEFAULT_SETTINGS = EngineSettings()

Opener = Callable[[Any, EngineSettings], Engine]


@dataclass(frozen=True)
class BuiltIn:
    opener: str  # module:function
    suffixes: tuple[str, ...]


# Where two engines take a suffix, the first is its default.
BUILT_IN = {
    "onnxruntime": BuiltIn("onnxruntime_engine:open_onnxruntime", (".onnx",)),
    "pytorch": BuiltIn("pytorch_engine:open_pytorch", (".pt", ".pth", ".torchscript", ".pt2")),
    "tensorrt": BuiltIn("tensorrt_engine:open_tensorrt", (".engine", ".plan", ".trt", ".onnx")),
    "openvino": BuiltIn("openvino_engine:open_openvino", (".xml", ".onnx")),
}
ALIASES = {"ort": "onnxruntime", "onnx": "onnxruntime", "torch": "pytorch", "trt": "tensorrt"}


def open_engine(
    model: Any, engine: str | None = None, settings: EngineSettings = DEFAULT_SETTINGS
) -> Engine:
    """Open a file, a folder, "hf:org/name" or an nn.Module. An open engine is returned as is."""
    if is_engine(model):
        return model
    source = _source(model)
    return _opener(_name(source, engine))(source, checked(settings))


def engine_name_for(model: Any, engine: str | None = None) -> str:
    """The engine that `open_engine` would use, found without importing any runtime."""
    return model.info.name if is_engine(model) else _name(_source(model), engine)


def is_engine(model: Any) -> bool:
    return hasattr(model, "infer") and hasattr(model, "info") and not _is_module(model)


def _is_module(model: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    # LibreYOLO's and pydfine's objects are not modules, but hold one.
    makers = {cls.__module__.partition(".")[0] for cls in type(model).__mro__}
    held = getattr(model, "model", None) if makers & {"libreyolo", "dfine"} else None
    return any(
        isinstance(m, (torch.nn.Module, torch.export.ExportedProgram)) for m in (model, held)
    )


def _source(model: Any) -> Any:
    """A module, a hub name as text, or a Path that exists."""
    if _is_module(model) or (isinstance(model, str) and model.startswith(HUB_PREFIX)):
        return model
    if not isinstance(model, (str, os.PathLike)):
        raise EngineError(
            f"The model is a {type(model).__name__}. Pass a file, a folder, 'hf:org/name', "
            "a torch.nn.Module or an open engine."
        )
    path = Path(model).expanduser()
    if not path.exists():
        raise EngineError(f"The model {path} does not exist (looked for {path.absolute()}).")
    if path.is_dir():
        return _file_in_folder(path)
    _refuse_placeholder(path)
    return path


def _file_in_folder(folder: Path) -> Path:
    """OpenVINO exports are folders that hold one .xml and its .bin."""
    graphs = [xml for xml in folder.glob("*.xml") if xml.with_suffix(".bin").is_file()]
    return graphs[0] if len(graphs) == 1 else folder


def _refuse_placeholder(path: Path) -> None:
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise EngineError(f"The model {path} cannot be read: {error.strerror}.") from error
    if not start:
        raise EngineError(f"The model {path} is empty. Export or copy it again.")
    if start.startswith(b"version https://git-lfs"):
        raise EngineError(f"{path} is a Git LFS pointer and not the model. Run: git lfs pull")


def _name(source: Any, engine: str | None) -> str:
    suffix = source.suffix.lower() if isinstance(source, Path) and source.is_file() else None
    takers = [name for name, built_in in BUILT_IN.items() if suffix in built_in.suffixes]
    if suffix is None:
        takers = ["pytorch"]
    if engine is None:
        return takers[0] if takers else _plugin_for_suffix(source)
    name = ALIASES.get(engine.lower(), engine.lower())
    if name not in BUILT_IN:
        return _plugin_named(engine)
    if takers and name not in takers:
        what = source if isinstance(source, (str, Path)) else "a torch.nn.Module"
        raise EngineError(
            f"The {name} engine takes {', '.join(BUILT_IN[name].suffixes)} files and cannot run "
            f"{what}. Use engine={takers[0]}, or export the model for {name}."
        )
    return name


def _opener(name: str) -> Opener:
    if name in BUILT_IN:
        module, function = BUILT_IN[name].opener.split(":")
        return getattr(importlib.import_module(f"deployval_engines.{module}"), function)
    entry_point = _plugins()[name]
    try:
        return entry_point.load()
    except (ImportError, AttributeError) as error:
        raise EngineError(
            f"The engine {name} ({entry_point.value}) cannot be loaded: {error}. "
            "Reinstall the package that provides it."
        ) from error


def _plugins() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}


def _plugin_named(name: str) -> str:
    plugins = _plugins()
    if name not in plugins:
        known = ", ".join([*BUILT_IN, *plugins])
        raise EngineError(f"There is no engine called {name!r}. The engines are: {known}.")
    return name


def _plugin_for_suffix(path: Path) -> str:
    """A plug-in is the default for the suffix that equals its name."""
    name = path.suffix.lower().removeprefix(".")
    if name not in _plugins():
        known = dict.fromkeys(s for built_in in BUILT_IN.values() for s in built_in.suffixes)
        raise EngineError(
            f"No engine is known for {path.name}. Expected one of {', '.join(known)}. "
            "If the file only has another suffix, name its engine with engine=."
        )
    return name
