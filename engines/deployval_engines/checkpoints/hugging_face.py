"""Transformers and timm models: by hub name, in a folder, or live.

The metadata holds the texts of config.json and preprocessor_config.json under those names.
"""

from __future__ import annotations

import inspect
import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from deployval_engines.checkpoints.checkpoint import Checkpoint, Source
from deployval_engines.errors import EngineError
from deployval_engines.hub_files import read_settings
from deployval_engines.packages import require
from deployval_engines.protocol import TensorSpec

CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")  # in order of preference
_OUTPUTS = ("logits", "pred_boxes", "pred_masks", "predicted_depth", "reconstruction", "alphas")


def recognizes(source: Source) -> bool:
    if source.module is not None:
        return _is_transformers(source.module) or hasattr(source.module, "pretrained_cfg")
    return source.hub_name is not None or bool(source.folder and (source.folder / CONFIG).is_file())


def load(source: Source) -> Checkpoint:
    if source.module is not None:
        return _checkpoint(source.module, _live_settings(source.module), ())
    folder = source.folder or _download(source)
    settings = {name: read_settings(folder / name) for name in (CONFIG, PREPROCESSOR)}
    weights = next(filter(None, (sorted(folder.glob(pattern)) for pattern in _WEIGHTS)), None)
    if not weights or not settings[CONFIG]:
        raise EngineError(
            f"{source} lacks {CONFIG} or its weights ({' or '.join(_WEIGHTS)}). "
            "If it holds an ONNX export, pass that file."
        )
    config = settings[CONFIG]
    is_timm = "architecture" in config and "model_type" not in config
    network = _timm(config, weights[0]) if is_timm else _transformers(source, folder, config)
    return _checkpoint(network, settings, tuple(map(str, weights)))


class _AsExported(torch.nn.Module):
    """Returns the outputs that an ONNX export has, without the hidden states."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        self.training = network.training

    def forward(self, pixel_values: Any, pixel_mask: Any = None) -> Mapping[str, Any]:
        mask = {} if pixel_mask is None else {"pixel_mask": pixel_mask}
        result = self.network(pixel_values=pixel_values, return_dict=True, **mask)
        return {name: result[name] for name in _OUTPUTS if name in result} or result


def _checkpoint(network: Any, settings: Mapping[str, Any], files: tuple[str, ...]) -> Checkpoint:
    wrapped = _is_transformers(network)
    config = settings[CONFIG]
    channels = (
        config.get("num_channels") or config.get("pretrained_cfg", {}).get("input_size", [3])[0]
    )
    name = "pixel_values" if wrapped else "input0"
    inputs = [TensorSpec(name, "float32", (None, channels, None, None))]
    pads = settings.get(PREPROCESSOR, {}).get("pad_size")
    if wrapped and pads and "pixel_mask" in inspect.signature(network.forward).parameters:
        inputs.append(TensorSpec("pixel_mask", "int64", (None, None, None)))
    return Checkpoint(
        _AsExported(network) if wrapped else network,
        tuple(inputs),
        metadata={name: json.dumps(found, default=str) for name, found in settings.items()},
        files=files,
        kind="eager" if files else "live",
    )


def _is_transformers(module: Any) -> bool:
    return any(cls.__module__ == "transformers.modeling_utils" for cls in type(module).__mro__)


def _download(source: Source) -> Path:
    """Takes `org/name` or `org/name@revision`."""
    hub = require("huggingface_hub", purpose=f"Fetching {source}", install="transformers")
    from huggingface_hub import utils

    name, _, revision = (source.hub_name or "").partition("@")
    with ExitStack() as restore:
        if not sys.stderr.isatty() and not utils.are_progress_bars_disabled():
            utils.disable_progress_bars()
            restore.callback(utils.enable_progress_bars)
        for weights in _WEIGHTS:
            patterns = ["*.json", weights, *(["*.py"] if source.trust else [])]
            files = {"allow_patterns": patterns, "ignore_patterns": ["*/*"]}
            folder = Path(hub.snapshot_download(name, revision=revision or None, **files))
            if any(folder.glob(weights)):
                break
    return folder


def _transformers(source: Source, folder: Path, config: Mapping[str, Any]) -> Any:
    transformers = require("transformers", purpose=f"Opening {source}", install="transformers")
    architecture = next(iter(config.get("architectures") or ()), "")
    builder: Any = getattr(transformers, architecture, None)
    extra = {}
    if transformers.PreTrainedModel not in getattr(builder, "__mro__", ()):
        own = [
            k for k, v in config.get("auto_map", {}).items() if str(v).endswith(f".{architecture}")
        ]
        if not own:
            raise EngineError(
                f"transformers {transformers.__version__} has no architecture {architecture!r}, "
                f"which {source} names. Upgrade transformers, or pass the torch.nn.Module."
            )
        if not source.trust:
            raise EngineError(
                f"{source} was not opened, because it brings its own Python code. "
                "If you trust it, pass trust=True (--trust)."
            )
        builder, extra = getattr(transformers, own[-1]), {"trust_remote_code": True}
    with _quiet(transformers.utils.logging):
        network, report = builder.from_pretrained(folder, output_loading_info=True, **extra)
    if missing := sorted(report["missing_keys"]):
        raise EngineError(
            f"{source} has no weights for {len(missing)} tensors of {architecture}, such as "
            f"{missing[0]}, which would be left random. Save the whole trained model."
        )
    return network.float()


@contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def _timm(config: Mapping[str, Any], weights: Path) -> Any:
    timm = require("timm", purpose="Opening a timm model", install="timm")
    # With a prefix such as "hf-hub:", timm would fetch whatever the file names.
    if not timm.is_model(config["architecture"]) or ":" in config["architecture"]:
        raise EngineError(f"timm has no architecture {config['architecture']!r}. Upgrade timm.")
    return timm.create_model(f"local-dir:{weights.parent}", pretrained=True)


def _live_settings(module: Any) -> dict[str, Any]:
    if not _is_transformers(module):
        own = dict(module.pretrained_cfg)
        config = {"architecture": own.get("architecture"), "pretrained_cfg": own}
        return {CONFIG: {**config, "num_classes": getattr(module, "num_classes", None)}}
    # A model does not hold its preprocessor's settings, but they lie where it was loaded from.
    origin, path = module.name_or_path, None
    if origin and Path(origin).is_dir():
        path = Path(origin) / PREPROCESSOR
    elif origin:
        from huggingface_hub import try_to_load_from_cache

        with suppress(ValueError):  # a folder that is gone, and no hub name
            path = try_to_load_from_cache(origin, PREPROCESSOR)
    preprocessor = read_settings(Path(path)) if isinstance(path, (str, Path)) else {}
    config = {**module.config.to_dict(), "architectures": [type(module).__name__]}
    return {CONFIG: config, PREPROCESSOR: preprocessor}
