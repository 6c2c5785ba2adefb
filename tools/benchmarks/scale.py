"""Large datasets, many classes, crowded images and large photos."""

import numpy as np
import yaml

from tools.benchmarks.processes import cli


def scale(inputs):
    stored = inputs.stored_output_model()
    for images in (5000, 50000):
        cost = cli("val", stored, "--data", inputs.coco(images))
        yield {"Work": f"{images:,} COCO images, stored output", "Cost": cost}
    yield {"Work": "1,000 images, 1,200 classes", "Cost": _synthetic(inputs, 1000, 1200, 20)}
    limits = ("--max-det", 2000, "--eval-max-det", 2000)
    crowded = _synthetic(inputs, 100, 1, 2000, (480, 640), *limits)
    yield {"Work": "100 images, 2,000 objects in each", "Cost": crowded}
    yield {
        "Work": "40 photos of 24 megapixels",
        "Cost": _synthetic(inputs, 40, 80, 20, (4000, 6000)),
    }


def _synthetic(inputs, images, classes, objects, size=(480, 640), *options):
    """Random labels, and a model whose fixed output has a box on each labeled place."""
    import cv2

    rng, root = np.random.default_rng(0), inputs.scratch / f"synthetic{classes}_{objects}"
    for kind in ("images", "labels"):
        (root / kind / "val").mkdir(parents=True)
    photo = cv2.imread(str(min((inputs.test_data / "coco/val2017").iterdir())))
    encoded = cv2.imencode(".jpg", cv2.resize(photo, size[::-1]))[1].tobytes()
    places = np.hstack([rng.uniform(0.1, 0.9, (objects, 2)), rng.uniform(0.02, 0.1, (objects, 2))])
    for number in range(images):
        (root / f"images/val/{number}.jpg").write_bytes(encoded)
        rows = np.column_stack([rng.integers(0, classes, objects), places])
        np.savetxt(root / f"labels/val/{number}.txt", rows, fmt="%.6g")
    names = [f"kind {index}" for index in range(classes)]
    (root / "data.yaml").write_text(yaml.safe_dump({"val": "images/val", "names": names}))
    anchors = max(objects, 300)
    table = np.zeros((1, 4 + classes, anchors), np.float32)
    table[0, :4] = np.resize(places, (anchors, 4)).T * 640
    table[0, 4 + rng.integers(0, classes, anchors), np.arange(anchors)] = rng.random(anchors)
    recipe = {"resize": {"kind": "stretch"}, "head": {"kind": "dense_boxes"}, "names": names}
    _save_constant_model(root / "model.onnx", table, yaml.safe_dump(recipe))
    return cli("val", root / "model.onnx", "--data", root / "data.yaml", *options)


def _save_constant_model(path, output, recipe):
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    graph = helper.make_graph(
        [helper.make_node("Identity", ["stored"], ["output"])],
        "constant",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, 640, 640])],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, output.shape)],
        [numpy_helper.from_array(output, "stored")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {"deployval_recipe": recipe})
    onnx.save(model, path)
