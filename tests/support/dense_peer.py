"""LibreYOLO's own validators, run on the generated models of the dense tasks."""

import json
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

FAMILIES = {"semantic": "segformer", "depth": "zipdepth", "normal": "moge2", "point": "fomo"}


def shared_model(case, folder, side):
    """One ONNX file that both tools open. LibreYOLO has no panoptic export to imitate."""
    path = Path(folder) / f"shared_{case.name}.onnx"
    if case.name not in FAMILIES:
        return case.model(path, side)
    names = case.names or (case.name,)
    metadata = {
        "libreyolo_version": "1.6.0",
        "model_family": FAMILIES[case.name],
        "schema_version": "1.0",
        "task": case.name,
        "imgsz": str(side),
        "nb_classes": str(len(names)),
        "names": json.dumps(dict(enumerate(names))),
    }
    return case.model(path, side, metadata=metadata)


def libreyolo_val(case, model, data, folder, side, workers=0, **options):
    """Its metrics, and the seconds that it spent outside inference and inside it."""
    libreyolo = pytest.importorskip("libreyolo")
    options = {"data": str(data), "save_dir": str(folder), "verbose": False, **options}
    if case.name in FAMILIES:
        peer = libreyolo.LibreYOLO(str(model))
        peer._run_inference = inference = Stopwatch(peer._run_inference)
        val = partial(_fomo_val, peer, side) if case.name == "point" else peer.val
        validation = Stopwatch(lambda: val(workers=workers, **options))
    else:
        from libreyolo.validation import PanopticValidator, ValidationConfig

        peer = _panoptic_model(case, model, side)
        peer._forward = inference = Stopwatch(peer._forward)
        config = ValidationConfig(
            num_workers=workers, imgsz=side, batch_size=1, device="cpu", **options
        )
        validation = Stopwatch(PanopticValidator(peer, config))
    return dict(validation()), (validation.seconds - inference.seconds, inference.seconds)


class Stopwatch:
    def __init__(self, function):
        self.function, self.seconds = function, 0.0

    def __call__(self, *arguments):
        started = time.perf_counter()
        result = self.function(*arguments)
        self.seconds += time.perf_counter() - started
        return result


def _fomo_val(export, side, **options):
    """It cannot validate this export, which so borrows the PyTorch model's ways and validator."""
    from libreyolo import LibreFOMO

    class Validator(LibreFOMO.validator_class):
        def _inference(self, images):
            outputs = super()._inference(images)
            (self.last_logits,) = outputs
            return outputs

    export._parse_gt_points = partial(LibreFOMO._parse_gt_points, export)
    export._get_val_preprocessor = lambda img_size: LibreFOMO.val_preprocessor_class((side, side))
    with mock.patch("libreyolo.validation.PointValidator", partial(Validator, grid_size=side // 8)):
        metrics = dict(export.val(**options))
    # Here these two names are for a `loss_fn`.
    assert metrics.pop("metrics/loss") == metrics.pop("metrics/loss/ce")
    return metrics


def _panoptic_model(case, model, side):
    """LibreYOLO's panoptic model, with the generated one in place of its network."""
    import onnxruntime
    import torch
    from libreyolo import LibreEoMT

    session = onnxruntime.InferenceSession(model)

    def forward(images):
        classes, masks = map(torch.from_numpy, session.run(None, {"images": images.numpy()}))
        masks = torch.nn.functional.interpolate(masks, (side, side), mode="bilinear")
        return {"class_queries_logits": classes, "masks_queries_logits": masks}

    peer = object.__new__(LibreEoMT)
    things = set(range(len(case.names))) - set(case.head["stuff"])
    vars(peer).update(task="panoptic", size="s", input_size=side, device=torch.device("cpu"))
    vars(peer).update(nb_classes=len(case.names), thing_class_ids=things, _forward=forward)
    peer.model = SimpleNamespace(eval=lambda: None, to=lambda *_: None)
    return peer
