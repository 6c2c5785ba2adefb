"""Check a user's options, whether they are Python values or command-line text."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from typing import Any

import msgspec
import yaml

from deployval.core.errors import OptionError, nearest_hint
from deployval.core.options import ALIASES, Options
from deployval.core.yaml_files import parse_yaml

_FIELDS = {field.name: field for field in msgspec.structs.fields(Options)}
_OBJECTS = {"recipe", "recognizer", "val_loader", "loss_fn"}
_MAPPINGS = {"class_map", "provider_options"}
_LISTS = {
    "classes",
    "plugins",
    "oks_sigmas",
    "iou_thresholds",
    "dist_thresholds",
    "edge_thresholds",
}
SWITCH_WORDS = {"true": True, "false": False}
_NUMBERS = {"conf", "iou", "crop_pct", "edge_max_dist", "depth_scale"}
_BARE_POINT = re.compile(r"^(?=\.\d)")


def parse_options(given: Mapping[str, Any], allowed: Collection[str] | None = None) -> Options:
    """`allowed` names the options of a command that would ignore the others."""
    values = checked_values(given)
    for name in values.keys() - set(allowed or values):
        raise OptionError(f"The option {name} does not apply to this command. Leave it out.")
    options = Options(**values)
    if options.data is not None and options.val_loader is not None:
        raise OptionError("Give data or val_loader, not both.")
    if options.save_dir is not None and (options.project or options.name):
        raise OptionError("Give save_dir, or project and name, not both.")
    if options.shard and options.shard[0] > options.shard[1]:
        raise OptionError("shard counts from 1 up to the number of shards, as in 2/8.")
    if options.ray and (options.shard or options.resume or options.val_loader is not None):
        raise OptionError("ray makes and retries its own shards: no shard, resume or val_loader.")
    if options.val_loss and options.loss_fn is None:
        raise OptionError("val_loss needs loss_fn(outputs, targets): only you know the loss.")
    if options.val_loss and options.augment:
        raise OptionError("val_loss cannot be used with augment, which runs two forward passes.")
    return options


def checked_values(given: Mapping[str, Any]) -> dict[str, Any]:
    """The values under their own names and in their own types. None stands for the default."""
    values: dict[str, Any] = {}
    for spelling, value in given.items():
        name = ALIASES.get(spelling, spelling)
        if name == "allow_download_scripts" and not value:
            continue
        if name not in _FIELDS:
            raise OptionError(f"Unknown option {spelling!r}.{nearest_hint(name, _FIELDS)}")
        if value is None or (isinstance(value, str) and value == "None"):
            continue
        if name in values:
            raise OptionError(f"{name} is given twice, once under another spelling.")
        values[name] = _checked(name, value)
    return values


def _checked(name: str, value: Any) -> Any:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    # As from a shell variable that is not set: it would mean the working folder, or all classes.
    if name in ("save_dir", "project", "classes") and _plain(name, value) in ("", []):
        raise OptionError(f"{name} is empty. Give it a value, or leave it out.")
    if name in _OBJECTS:
        return value
    try:
        return msgspec.convert(_plain(name, value), _FIELDS[name].type, strict=False)
    except (msgspec.ValidationError, yaml.YAMLError) as error:
        raise OptionError(f"{name}={value!r} is not valid: {error}. {describe(name)}") from None


def describe(name: str) -> str:
    return _FIELDS[name].type.__metadata__[-1].description


def _plain(name: str, value: Any) -> Any:
    """Text, NumPy values and the like as the lists and numbers that they stand for."""
    if name == "device":
        return _device(str(value))
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str):
        return _from_text(name, value)
    if isinstance(value, (list, tuple, range, set)):
        return [item.item() if hasattr(item, "item") else _path_as_text(item) for item in value]
    if name == "imgsz":
        return [value, value]
    return [value] if name in _LISTS else value


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _from_text(name: str, text: str) -> Any:
    if name in _MAPPINGS:
        return "index" if text.lower() == "index" else _mapping(name, text)
    if name in _NUMBERS:
        return _BARE_POINT.sub("0", text.strip())
    if name == "shard":
        return text.split("/")
    if name in _LISTS or name == "imgsz":
        listed = text.lower().replace("x", ",") if name == "imgsz" else text
        items = [item.strip(" '\"") for item in listed.strip("[]() ").split(",") if item.strip()]
        items = (
            items if name in ("classes", "plugins") else [_BARE_POINT.sub("0", i) for i in items]
        )
        return items * 2 if name == "imgsz" and len(items) == 1 else items
    if name in ("cache", "ray"):
        return SWITCH_WORDS.get(text.lower(), text)
    return True if (name, text) == ("cuda_graph", "auto") else text


def _mapping(name: str, text: str) -> dict[str, Any]:
    braced = text if text.lstrip().startswith("{") else f"{{{text}}}"
    entries = yaml.load(braced, yaml.BaseLoader)  # which leaves a class called "no" as text
    if not isinstance(entries, dict) or "" in entries.values():
        raise OptionError(
            f'{name}={text!r} is not valid. Write pairs as "{{a: b, c: d}}", '
            "with a space after each colon."
        )
    parse_yaml(braced, name, OptionError, scalars_as_text=True)  # refuses a repeated key
    return entries


def _device(text: str) -> str:
    text = text.lower()
    if text.isdigit():
        return f"cuda:{text}"
    return "cuda:0" if text == "cuda" else text
