"""LibreYOLO's own validators for edge, restore, albedo, matte and ocr, on our ONNX files."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.dense_peer import Stopwatch

FAMILIES = {"edge": ("teed", "t"), "restore": ("quicksrnet", "m2"), "matte": ("birefnet", "t")}


def shared_model(case, folder, side):
    """One ONNX file that both tools open, and the options that deployval needs for it."""
    path = Path(folder) / f"shared_{case.name}.onnx"
    if case.name == "albedo":
        return case.model(path, {}), {"recipe": "albedo", "imgsz": side}
    if case.name == "ocr":
        return case.model(path, {}, names=("x", "sigmoid_0.tmp_0")), case.options(folder)
    family, size = FAMILIES[case.name]
    metadata = {"libreyolo_version": "1.6.0", "schema_version": "1.0", "task": case.name}
    metadata |= {"model_family": family, "size": size, "model_size": size, "imgsz": str(side)}
    return case.model(path, {**metadata, "nb_classes": "1", "names": '{"0": "image"}'}), {}


def libreyolo_val(task, model, data, folder, side, recognizer=None, workers=0, **options):
    """Its metrics, and the seconds that it spent outside inference and inside it."""
    libreyolo = pytest.importorskip("libreyolo")
    from libreyolo.validation import ValidationConfig
    from libreyolo.validation.albedo_validator import AlbedoValidator

    options = {"data": str(data), "save_dir": str(folder), "verbose": False, **options}
    if task == "albedo":  # it exports no such model, so its validator is given the network
        watches = [Stopwatch(_as_network(model))]
        peer = SimpleNamespace(_forward=watches[0], size="s", _get_model_name=lambda: "albedo")
        peer.model = SimpleNamespace(eval=lambda: None, to=lambda *_: None)
        config = ValidationConfig(
            num_workers=workers, imgsz=side, batch_size=1, device="cpu", **options
        )
        validation = Stopwatch(AlbedoValidator(peer, config))
    else:
        if task == "ocr":
            peer, watches = libreyolo_ocr(model, recognizer)
        else:
            peer = libreyolo.LibreYOLO(str(model))
            watches = [Stopwatch(peer._run_inference)]
            # Left alone, it letterboxes for an export what it stretches for the checkpoint.
            peer._run_inference, peer.edge_resize_mode = watches[0], "stretch"
        validation = Stopwatch(lambda: peer.val(workers=workers, batch=1, **options))
    metrics, inference = dict(validation()), sum(watch.seconds for watch in watches)
    return metrics, (validation.seconds - inference, inference)


def libreyolo_ocr(detector, recognizer):
    """Its two-stage pipeline around these ONNX files, and a stopwatch on each."""
    from libreyolo.models.ppocr.model import LibrePPOCR

    from deployval_engines.onnx_graph import read_onnx

    peer = LibrePPOCR(None, size="t", device="cpu")
    watches = [Stopwatch(_as_network(path)) for path in (detector, recognizer)]
    peer.model.det.forward, peer.model.rec.forward = watches
    peer.charset = ["", *read_onnx(Path(recognizer)).metadata["character"].split("\n"), " "]
    return peer, watches


def real_ocr_models():
    """PP-OCRv4's detector and recognizer, from the wheel of RapidOCR."""
    folder = Path(sys.prefix) / "rapidocr/rapidocr_onnxruntime/models"
    if not folder.is_dir():
        pytest.skip(f"rapidocr-onnxruntime is not unpacked in {folder.parents[1]}")
    return [folder / f"ch_PP-OCRv4_{stage}_infer.onnx" for stage in ("det", "rec")]


def _as_network(path):
    import onnxruntime
    import torch

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, settings)
    name = session.get_inputs()[0].name
    return lambda images: torch.from_numpy(session.run(None, {name: images.numpy()})[0])
