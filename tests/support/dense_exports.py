"""The makers' own exports for the dense tasks: their smallest models, with random weights."""

import os
from pathlib import Path

import pytest

LIBREYOLO = {
    "semantic": ("LibrePIDNet", {"size": "s"}),
    "depth": ("LibreZipDepth", {"size": "b"}),
    "normal": ("LibreMoGe2", {"size": "s"}),
    "point": ("LibreFOMO", {"size": "s"}),
}


def libreyolo_model(task, names):
    libreyolo, torch = pytest.importorskip("libreyolo"), pytest.importorskip("torch")
    torch.manual_seed(0)
    kind, settings = LIBREYOLO[task]
    model = getattr(libreyolo, kind)(None, nb_classes=len(names) or 1, device="cpu", **settings)
    if names:
        model.names = dict(enumerate(names))
    return model


def libreyolo_export(task, folder, names, side):
    path = Path(folder) / f"libreyolo_{task}.onnx"
    libreyolo_model(task, names).export("onnx", output_path=str(path), imgsz=side, simplify=False)
    return path


def ultralytics_export(kind, folder, names, side):
    """The checkpoint and its ONNX export; `kind` is "sem" or "depth"."""
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
    ultralytics, torch = pytest.importorskip("ultralytics"), pytest.importorskip("torch")
    torch.manual_seed(0)
    model = ultralytics.YOLO(f"yolo26n-{kind}.yaml")
    if names:
        model.model = type(model.model)(f"yolo26n-{kind}.yaml", nc=len(names), verbose=False)
        model.model.names = dict(enumerate(names))
    for layer in model.model.modules():  # untrained statistics would make every map constant
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.model.train()(torch.rand(4, 3, side, side))
    checkpoint = Path(folder) / f"ultralytics_{kind}.pt"
    arguments = {"task": model.task, "imgsz": side}
    torch.save({"model": model.model.eval(), "train_args": arguments}, checkpoint)
    return checkpoint, Path(ultralytics.YOLO(checkpoint).export(format="onnx", simplify=False))


def pydfine_export(folder, class_count, side):
    dfine = pytest.importorskip("dfine")
    model = dfine.DFINE(
        size="n", task="sem_seg", num_classes=class_count, imgsz=side, backbone_pretrained=False
    )
    return model.export(file=Path(folder) / "pydfine_sem_seg.onnx")
