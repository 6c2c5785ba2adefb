"""Read a `torch.save` file without running code of its choosing."""

from __future__ import annotations

import importlib
import pickle
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

import torch

from deployval_engines.errors import EngineError

# Training leftovers that checkpoints often carry. They are read as inert records.
_LEFTOVERS = (
    "argparse.Namespace",
    "numpy._core.multiarray.",
    "numpy.core.multiarray.",
    "numpy.dtype",
    "numpy.ndarray",
    "pathlib.",
    "torchvision.transforms.",
)


def foreign_names(path: Path) -> frozenset[str]:
    if not hasattr(torch.serialization, "get_unsafe_globals_in_checkpoint"):
        return frozenset()
    return frozenset(torch.serialization.get_unsafe_globals_in_checkpoint(path))


def load(
    path: Path,
    names: Collection[str],
    *,
    trust: bool,
    layers: tuple[str, ...] = (),
    leftovers: tuple[str, ...] = (),
    renamed: Mapping[str, str] = MappingProxyType({}),
) -> Any:
    """Load onto the CPU, allowing torch's layers and those of the packages in `layers`.

    `names` is the file's `foreign_names`. `layers` and `leftovers` hold prefixes of such names,
    and `renamed` maps a layer's old name to its present one.
    """
    _check_is_checkpoint(path)
    layers, leftovers = ("torch.nn.", *layers), (*_LEFTOVERS, *leftovers)
    stand_ins = {name: _stand_in(renamed.get(name, name), layers, leftovers) for name in names}
    refused = sorted(name for name, stand_in in stand_ins.items() if stand_in is None)
    if refused:
        problem = f"it names {', '.join(refused[:5])}, which is not a known layer"
    elif torch.__version__ < "2.6":  # a TorchVersion, which compares as a version
        problem = "PyTorch older than 2.6 cannot prevent that"
    else:
        try:
            return _load_restricted(path, stand_ins)
        except pickle.UnpicklingError as error:
            reason = str(error).partition("WeightsUnpickler error:")[2].strip().partition("\n")[0]
            problem = f"it holds more than weights and layers ({reason.partition('. ')[0]})"
    if trust:
        return torch.load(path, map_location="cpu", weights_only=False)
    raise EngineError(
        f"{path} was not opened, because that could run its code: {problem}. "
        "If you trust the file, pass trust=True (--trust)."
    )


def _check_is_checkpoint(path: Path) -> None:
    with path.open("rb") as file:
        is_pickle = file.read(1) == pickle.PROTO  # the format before PyTorch 1.6
    if not is_pickle and not zipfile.is_zipfile(path):
        raise EngineError(
            f"{path} is not a PyTorch file: it is corrupt, cut short or in another format. "
            "Save or copy it again."
        )


def _load_restricted(path: Path, stand_ins: Mapping[str, Any]) -> Any:
    with torch.serialization.safe_globals([(cls, name) for name, cls in stand_ins.items()]):
        contents = torch.load(path, map_location="cpu", weights_only=True)
    for stand_in in stand_ins.values():
        for layer in getattr(stand_in, "_instances", ()):
            layer.__class__ = stand_in.__base__
    return contents


def _stand_in(name: str, layers: tuple[str, ...], leftovers: tuple[str, ...]) -> Any:
    if name == "builtins.getattr":
        return _forward_method
    if name.startswith(layers):
        module, _, attribute = name.rpartition(".")
        try:
            layer = getattr(importlib.import_module(module), attribute, None)
        except ImportError:
            layer = None
        if isinstance(layer, type) and issubclass(layer, torch.nn.Module):
            return _without_constructor(layer)
    return _Leftover if name.startswith(leftovers) else None


def _without_constructor(layer: type) -> type:
    """A pickle may call any class it is allowed, and some constructors evaluate text or download.

    Saved layers are restored from their attributes alone, so none needs its constructor.
    """
    instances: list[Any] = []

    def new(cls: type, *_: Any) -> Any:
        instances.append(object.__new__(cls))
        return instances[-1]

    def refuse(*_: Any, **__: Any) -> None:
        raise pickle.UnpicklingError(f"it calls {layer.__name__}")

    members = {"__new__": new, "__init__": refuse, "_instances": instances}
    return type(layer.__name__, (layer,), members)


def _forward_method(owner: Any, name: str) -> Any:
    """Fused layers save `self.forward = self.forward_fuse` as a call to getattr."""
    layer = owner if isinstance(owner, type) else type(owner)
    if layer is _Leftover:
        return _Leftover()
    if not (issubclass(layer, torch.nn.Module) and name.startswith("forward")):
        raise pickle.UnpicklingError(f"it reads {layer.__name__}.{name}")
    return getattr(owner, name)


class _Leftover:
    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update((k, v) for k, v in state.items() if not str(k).startswith("_"))
