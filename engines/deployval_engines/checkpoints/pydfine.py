"""pydfine's live models, and its and D-FINE's checkpoints, with the signature of their export."""

from __future__ import annotations

import importlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from deployval_engines.checkpoints.checkpoint import Checkpoint, Source
from deployval_engines.errors import EngineError
from deployval_engines.packages import require
from deployval_engines.protocol import TensorSpec

_SIZED_BUFFERS = ("decoder.anchors", "decoder.valid_mask")
_USUAL_SIDE = 640
_TOP_QUERIES = 300


def recognizes(source: Source) -> bool:
    if source.module is not None:
        return "dfine" in source.packages and hasattr(_network_of(source.module), "decoder")
    weights = _weights(source.contents) if source.file else {}
    return all(
        any(key.startswith(part) for key in weights)
        for part in ("backbone.stem.stem1.", "encoder.pan_blocks.")
    )


def load(source: Source) -> Checkpoint:
    require("dfine", purpose=f"Opening {source}", install="pydfine")
    if source.module is not None:
        config = getattr(source.module, "config", None)
        return _checkpoint(_network_of(source.module), config, source)
    config, network = _rebuild(source, _weights(source.contents))
    note = (
        f"The file holds only weights. They fit pydfine's size {config.size}, and are run as that "
        f"at {config.imgsz} pixels."
    )
    return _checkpoint(network.deploy(), config, source, (note,))


class _WithBoxes(torch.nn.Module):
    def __init__(self, network: Any, postprocessor: Any) -> None:
        super().__init__()
        self.network, self.postprocessor = network, postprocessor
        self.training = network.training

    def forward(self, images: Any, orig_target_sizes: Any) -> Any:
        return self.postprocessor(self.network(images), orig_target_sizes)


class _WithClassMap(torch.nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        self.training = network.training

    def forward(self, images: Any) -> Any:
        classes = self.network(images)["sem_seg_logits"]
        return classes.argmax(1).to(torch.uint8 if classes.shape[1] <= 256 else torch.int32)


def _checkpoint(
    network: Any, config: Any, source: Source, notes: tuple[str, ...] = ()
) -> Checkpoint:
    """`config` is None for a bare network, as a trainer holds it."""
    decoder = network.decoder
    task = "segment" if hasattr(decoder, "mask_decoder") else "detect"
    task = task if hasattr(decoder, "enc_score_head") else "sem_seg"
    side = config.imgsz if config else _USUAL_SIDE
    size = getattr(decoder, "eval_spatial_size", None) or source.image_size or (side, side)
    inputs: tuple[TensorSpec, ...] = (TensorSpec("images", "float32", (None, 3, *size)),)
    metadata = {"author": "pydfine", "task": task}
    if config and config.class_names:
        metadata["names"] = str(dict(enumerate(config.class_names)))
    module: Any = _WithClassMap(network)
    outputs: tuple[str, ...] = ("sem_seg",)
    if task != "sem_seg":
        most = config.num_top_queries if config else _TOP_QUERIES
        most = min(most, decoder.num_queries * decoder.num_classes)
        postprocessor = _native().DFINEPostProcessor(decoder.num_classes, num_top_queries=most)
        module = _WithBoxes(network, postprocessor.deploy())
        inputs += (TensorSpec("orig_target_sizes", "int64", (None, 2)),)
        outputs = ("labels", "boxes", "scores", "masks")[: 3 + (task == "segment")]
        metadata["num_classes"] = str(decoder.num_classes)
    kind: Any = "eager" if source.file else "live"
    return Checkpoint(module, inputs, outputs, metadata, source.files, notes, kind=kind)


def _native() -> Any:
    return importlib.import_module("dfine.backends.native")


def _network_of(model: Any) -> Any:
    return model if hasattr(model, "decoder") else getattr(model, "model", None)


def _weights(contents: Any) -> dict[str, Any]:
    """The averaged weights, if the file has them."""
    if not isinstance(contents, Mapping):
        return {}
    average = contents.get("ema")
    weights = average.get("module") if isinstance(average, Mapping) else None
    weights = weights or contents.get("model", contents)
    if not isinstance(weights, Mapping):
        return {}
    return {str(k).removeprefix("module."): v for k, v in weights.items() if torch.is_tensor(v)}


def _rebuild(source: Source, weights: dict[str, Any]) -> tuple[Any, Any]:
    # DEIM keeps D-FINE's tensors and changes its activations, so only the name can tell.
    if "deim" in source.model.name.lower():
        raise EngineError(f"{source} is named as DEIM's, which pydfine cannot build. Export it.")
    learned = {key: value for key, value in weights.items() if key not in _SIZED_BUFFERS}
    for config in _candidates(weights, source):
        network = _native().DFINE.from_config(config)
        blank = network.state_dict()
        shapes = {key: value.shape for key, value in blank.items() if key not in _SIZED_BUFFERS}
        if shapes == {key: value.shape for key, value in learned.items()}:
            network.load_state_dict({**blank, **learned})
            return config, network
    raise EngineError(
        f"{source} looks like D-FINE's weights, but fits none of pydfine's sizes. Build the model "
        "in Python, as DFINE(config=..., weights=...), and pass that; or export it to ONNX."
    )


def _candidates(weights: dict[str, Any], source: Source) -> Iterator[Any]:
    settings = importlib.import_module("dfine.config")
    scores = weights.get("decoder.enc_score_head.weight")
    task = "segment" if any(key.startswith("decoder.mask_head.") for key in weights) else "detect"
    if scores is None:
        task, scores = "sem_seg", weights.get("decoder.classifier.weight", [0])
    common = {"task": task, "num_classes": len(scores), "backbone_pretrained": False}
    first = next((v for k, v in weights.items() if k.startswith("encoder.input_proj.0.")), None)
    for size in settings.SIZES:
        preset = settings.DFINEConfig.preset(size)
        # Building a size takes a second, so most are ruled out by their first projection.
        if first is None or first.shape[:2] != (preset.hidden_dim, preset.in_channels[0]):
            continue
        side = source.image_size[0] if source.image_size else _USUAL_SIDE
        if not source.image_size and "decoder.anchors" in weights:
            # There is an anchor for each cell of each level.
            area = weights["decoder.anchors"].shape[1] / sum(s**-2 for s in preset.feat_strides)
            side = max(round(math.sqrt(area) / 32), 1) * 32
        yield settings.DFINEConfig.preset(size, imgsz=side, **common)
