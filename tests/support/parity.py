"""Exports that differ from their source in one known way, and runs changed after the fact."""

import json
import shutil

import numpy as np
from onnx import helper, numpy_helper

from deployval import Model, Run


def then(operator, operand, **attributes):
    """An edit that puts one more node after the model's output."""

    def edit(model):
        graph, name = model.graph, model.graph.output[0].name
        before, constant = f"before_{len(graph.node)}", f"operand_{len(graph.node)}"
        next(node for node in graph.node if name in node.output).output[0] = before
        graph.initializer.append(numpy_helper.from_array(np.asarray(operand), constant))
        graph.node.append(helper.make_node(operator, [before, constant], [name], **attributes))

    return edit


def scale_scores(factors, classes=4):
    column = np.append(np.ones(4), np.broadcast_to(factors, classes))
    return then("Mul", column.astype(np.float32)[:, None])


def shuffle_with_noise(model):
    rng = np.random.default_rng(0)
    channels, rows = (
        side.dim_value for side in model.graph.output[0].type.tensor_type.shape.dim[1:]
    )
    then("Gather", rng.permutation(rows), axis=2)(model)
    then("Mul", rng.normal(1, 1e-6, (channels, rows)).astype(np.float32))(model)


def run_of(model, data, folder, **options):
    model = Model(model)
    model.val(data, save_dir=folder, verbose=False, **options)
    return model.last_run


def altered(run, folder, change):
    """A copy of the run, whose run.json has been through `change`."""
    path = shutil.copytree(run.folder, folder) / "run.json"
    record = json.loads(path.read_text())
    change(record)
    path.write_text(json.dumps(record))
    return Run.open(folder)
