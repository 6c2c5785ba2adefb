"""Variants of an ONNX model, made by editing its graph."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from deployval.demo import MODEL


def edited(path, edit, source=MODEL):
    model = onnx.load(source)
    edit(model)
    onnx.save(model, path)
    return path


def multiply_output(factor):
    def edit(model):
        name = model.graph.output[0].name
        producer = next(node for node in model.graph.node if name in node.output)
        producer.output[0] = "unscaled"
        model.graph.initializer.append(numpy_helper.from_array(np.float32(factor), "factor"))
        model.graph.node.append(helper.make_node("Mul", ["unscaled", "factor"], [name]))

    return edit


def fix_batch(batch):
    def edit(model):
        for value in (*model.graph.input, *model.graph.output):
            value.type.tensor_type.shape.dim[0].dim_value = batch

    return edit


def drop_metadata(model):
    del model.metadata_props[:]
