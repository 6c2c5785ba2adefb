"""Datasets and models for the benchmarks, made from the test data in a scratch folder."""

import json
import os
import shutil
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

from tools.benchmarks.processes import program

TYPICAL_CANDIDATES = 840  # of yolo11n above conf 0.001, on the mean COCO image
EXPORT_RESNET = """
import shutil, huggingface_hub, timm, torch
name = "timm/resnet18.a1_in1k"
shutil.copyfile(huggingface_hub.hf_hub_download(name, "config.json"), f"{model}/config.json")
network = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
torch.onnx.export(network, (torch.zeros(1, 3, 224, 224),), f"{model}/model.onnx", dynamo=False)
"""


@dataclass(frozen=True)
class Inputs:
    test_data: Path
    scratch: Path
    peers: str  # the Python that has them

    def model(self, name):
        """A copy, since peers write beside their inputs."""
        return Path(shutil.copyfile(self.test_data / "models" / name, self.scratch / name))

    def document(self, kind="instances"):
        return json.loads((self.test_data / f"coco/annotations/{kind}_val2017.json").read_text())

    def _linked(self, name, target):
        original = self.scratch / "photos" / name
        if not original.exists():
            original.parent.mkdir(exist_ok=True)
            shutil.copyfile(self.test_data / "coco/val2017" / name, original)
        target.parent.mkdir(parents=True, exist_ok=True)
        os.link(original, target)

    def _repeated(self, document, count):
        """(new id, image, its annotations), going round the document's images."""
        by_image = defaultdict(list)
        for annotation in document["annotations"]:
            by_image[annotation["image_id"]].append(annotation)
        for number in range(count):
            image = document["images"][number % len(document["images"])]
            yield number + 1, image, by_image[image["id"]]

    def coco(self, count, kind="instances"):
        root = self.scratch / f"{kind}{count}"
        if root.exists():
            return root
        document, images, annotations = self.document(kind), [], []
        for number, image, own in self._repeated(document, count):
            self._linked(image["file_name"], root / f"val2017/{number}.jpg")
            images.append({**image, "id": number, "file_name": f"{number}.jpg"})
            first = len(annotations) + 1
            annotations += [{**a, "id": first + i, "image_id": number} for i, a in enumerate(own)]
        (root / "annotations").mkdir()
        with (root / f"annotations/{kind}_val2017.json").open("w") as file:
            json.dump({**document, "images": images, "annotations": annotations}, file)
        return root

    def yolo(self, count, outlines=False):
        """The format that all three tools read. A fresh copy, without a peer's label cache."""
        root = self.scratch / f"yolo{count}"
        shutil.rmtree(root, ignore_errors=True)
        (root / "labels/val").mkdir(parents=True)
        document = self.document()
        classes = {category["id"]: i for i, category in enumerate(document["categories"])}
        for number, image, own in self._repeated(document, count):
            self._linked(image["file_name"], root / f"images/val/{number}.jpg")
            rows = [
                " ".join(map(str, [classes[a["category_id"]], *_shares(a, image, outlines)]))
                for a in own
                if not a["iscrowd"]
            ]
            (root / f"labels/val/{number}.txt").write_text("\n".join(rows))
        names = [category["name"] for category in document["categories"]]
        config = {"path": str(root), "train": "images/val", "val": "images/val", "names": names}
        (root / "data.yaml").write_text(yaml.safe_dump(config))
        return root / "data.yaml"

    def stored_output_model(self):
        """Returns one real output of yolo11n at once, as a very fast GPU would."""
        import onnx

        from deployval.core.limits import Limits
        from deployval.core.options import Options
        from deployval.datasets.images import read_image
        from deployval.pipeline.clock import Clock
        from deployval.pipeline.loading import load_model
        from deployval.pipeline.predictor import RecipePredictor

        path, source = self.scratch / "stored.onnx", self.model("yolo11n.onnx")
        if path.exists():
            return path
        photos = sorted((self.test_data / "coco/val2017").iterdir())[:24]
        with load_model(source, Options(workers=0)) as loaded:
            predictor = RecipePredictor(loaded.engine, loaded.recipe, Limits())
            raw = (predictor.raw([read_image(p, None, None)[0]], Clock())[0][0] for p in photos)
            tables = [outputs["output0"] for outputs in raw]
        table = min(tables, key=lambda t: abs((t[4:] > 0.001).sum() - TYPICAL_CANDIDATES))
        print(f"The stored output has {(table[4:] > 0.001).sum()} candidates.")
        model = onnx.load(source)
        for field in ("node", "initializer", "value_info"):
            model.graph.ClearField(field)
        model.graph.initializer.append(onnx.numpy_helper.from_array(table[None], "stored"))
        model.graph.node.append(onnx.helper.make_node("Identity", ["stored"], ["output0"]))
        onnx.save(model, path)
        return path

    def for_libreyolo(self, source):
        """The same network with corner boxes and yolo9's metadata, which LibreYOLO can validate."""
        import onnx

        model = onnx.load(source)
        to_corners = np.array([[1, 0, -0.5, 0], [0, 1, 0, -0.5], [1, 0, 0.5, 0], [0, 1, 0, 0.5]])
        constants = {"to_corners": to_corners.astype("f4"), "widths": np.array([4, 80])}
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(v, k) for k, v in constants.items()
        )
        model.graph.node.extend(
            [
                onnx.helper.make_node("Split", ["output0", "widths"], ["centers", "rest"], axis=1),
                onnx.helper.make_node("MatMul", ["to_corners", "centers"], ["corners"]),
                onnx.helper.make_node("Concat", ["corners", "rest"], ["output"], axis=1),
            ]
        )
        model.graph.output[0].name = "output"
        names = {i: category["name"] for i, category in enumerate(self.document()["categories"])}
        metadata = {"model_family": "yolo9", "model_size": "t", "task": "detect", "imgsz": "640"}
        metadata |= {"nb_classes": "80", "names": json.dumps(names), "letterbox_pad": "center"}
        onnx.helper.set_model_props(model, metadata)
        onnx.save(model, path := source.with_name(f"libre_{source.name}"))
        return path

    def oriented(self, count):
        """yolo11n with an angle beside each box, so real detections; and its boxes as outlines."""
        import onnx

        model = onnx.load(self.model("yolo11n.onnx"))
        next(n for n in model.graph.node if "output0" in n.output).output[0] = "upright"
        angles = np.random.default_rng(0).normal(0, 0.05, (1, 1, 8400)).astype("f4")
        model.graph.initializer.append(onnx.numpy_helper.from_array(angles, "angles"))
        model.graph.node.append(
            onnx.helper.make_node("Concat", ["upright", "angles"], ["output0"], axis=1)
        )
        model.graph.output[0].type.tensor_type.shape.dim[1].dim_value += 1
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        onnx.helper.set_model_props(model, metadata | {"task": "obb", "head": "OBB"})
        onnx.save(model, path := self.scratch / "oriented.onnx")
        return path, self.yolo(count, outlines=True)

    def classified(self, count):
        """timm's ResNet-18 as ONNX with its configuration beside it, and class folders."""
        folder, root = self.scratch / "resnet18", self.scratch / "classes"
        folder.mkdir()
        program(EXPORT_RESNET, folder, python=self.peers)
        photos = sorted((self.test_data / "imagenet100/val").glob("*/*"))
        for number in range(count):
            photo = photos[number % len(photos)]
            (root / "val" / photo.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(photo, root / "val" / photo.parent.name / f"{number}.jpg")
        return folder / "model.onnx", root


def _shares(annotation, image, outline):
    x, y, width, height = annotation["bbox"]
    values = [x + width / 2, y + height / 2, width, height]
    if outline:
        values = [x, y, x + width, y, x + width, y + height, x, y + height]
    sides = (image["width"], image["height"])
    return [round(min(value / sides[i % 2], 1), 6) for i, value in enumerate(values)]
