"""Fold faults into a detector's graph, as an exporter might."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.support.task_cases.instances import Graph


class Surgery(Graph):
    """Each edit is a function of this object, which adds nodes, and of a tensor's name."""

    def __init__(self, path):
        super().__init__(onnx.load(path))
        self.graph = self.model.graph

    def at_input(self, edit):
        name, old = self.graph.input[0].name, len(self.graph.node)
        edited = edit(self, name)
        nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in self.graph.node]
        for node in nodes[:old]:
            node.input[:] = [edited if tensor == name else tensor for tensor in node.input]
        del self.graph.node[:]
        self.graph.node.extend(nodes[old:] + nodes[:old])
        return self

    def at_output(self, place, edit):
        output = self.graph.output[place]
        inner = f"{output.name}_{len(self.graph.node)}"
        for node in self.graph.node:
            node.output[:] = [inner if name == output.name else name for name in node.output]
        self.graph.node.append(helper.make_node("Identity", [edit(self, inner)], [output.name]))
        output.type.tensor_type.ClearField("shape")
        del self.graph.value_info[:]
        return self

    def at_columns(self, start, end, edit):
        """Of a first output that is batch x columns x anchors; the edit sees anchors x columns."""

        def edit_table(add, table):
            table = add("Transpose", table, perm=[0, 2, 1])
            edges = (0, start), (start, end), (end, 10**6)
            left, middle, right = (add("Slice", table, [a], [b], [2]) for a, b in edges)
            joined = add("Concat", left, edit(add, middle), right, axis=2)
            return add("Transpose", joined, perm=[0, 2, 1])

        return self.at_output(0, edit_table)

    def at_boxes(self, edit):
        return self.at_output(1, edit) if self._has_queries else self.at_columns(0, 4, edit)

    def at_scores(self, edit):
        """The raw ones, which are logits in a model with queries."""
        return self.at_output(0, edit) if self._has_queries else self.at_columns(4, 8, edit)

    def at_probabilities(self, edit):
        def through_logits(add, logits):
            edited = add("Clip", edit(add, add("Sigmoid", logits)), 1e-30, 1 - 1e-7)
            return add("Log", add("Div", edited, add("Sub", 1.0, edited)))

        return self.at_scores(through_logits if self._has_queries else edit)

    def with_noisy_layer(self, number, strength):
        """Returns the layer's name."""
        node = [node for node in self.graph.node if node.op_type == "Conv"][number]
        stored = next(tensor for tensor in self.graph.initializer if tensor.name == node.input[1])
        weights = numpy_helper.to_array(stored)
        noise = np.random.default_rng(0).normal(0, strength * weights.std(), weights.shape)
        stored.CopyFrom(numpy_helper.from_array((weights + noise).astype("f4"), stored.name))
        return node.name

    def with_recipe(self, old, new):
        (entry,) = self.model.metadata_props
        assert old in entry.value
        entry.value = entry.value.replace(old, new)
        return self

    def with_free_sides(self):
        for side, name in zip(
            self.graph.input[0].type.tensor_type.shape.dim[2:], "hw", strict=True
        ):
            side.dim_param = name
        del self.graph.value_info[:]
        return self

    def saved(self, name="planted.onnx"):
        onnx.save(self.model, name)
        return name

    @property
    def _has_queries(self):
        return self.graph.output[0].name == "pred_logits"


@dataclass(frozen=True)
class Detector:
    path: Path
    box_unit: float  # the input's side, in the unit of the raw boxes
    resize: tuple[str, str]  # its recipe's rule, and a wrong one
    harmful_noise: float  # on a layer's weights, in their own deviations


def times(factor):
    return lambda add, tensor: add("Mul", tensor, np.asarray(factor, np.float32))


def reordered(order, axis=2):
    return lambda add, tensor: add("Gather", tensor, order, axis=axis)


def rounded(step):
    return lambda add, tensor: add("Mul", add("Round", add("Div", tensor, step)), step)


def swapped_channels(add, images):
    return add("Gather", images, [2, 1, 0], axis=1)


def as_corners(add, boxes):
    matrix = [[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]
    return add("MatMul", boxes, np.array(matrix))


def as_corner_and_size(add, boxes):
    matrix = [[1, 0, 0, 0], [0, 1, 0, 0], [-0.5, 0, 1, 0], [0, -0.5, 0, 1]]
    return add("MatMul", boxes, np.array(matrix))


def sigmoid(add, scores):
    return add("Sigmoid", scores)


def cut_at_a_quarter(add, scores):
    return add("Where", add("Greater", scores, 0.25), scores, 0.0)


def only_the_best_two(add, scores):
    best = add("ReduceMax", scores, axes=[2])
    top = add("TopK", best, [2], axis=1)
    add.graph.node[-1].output.append(f"{top}_places")
    last = add("ReduceMin", top, axes=[1])
    return add("Where", add("GreaterOrEqual", best, last), scores, 0.0)


def through_a_square(add, images):
    """Leaves the images as they are, by way of values past FP16's range."""
    large = add("Mul", add("Add", images, 3.0), 300.0)
    return add("Sub", add("Div", add("Sqrt", add("Mul", large, large)), 300.0), 3.0)


def through_fp16(add, tensor):
    """Leaves the tensor as it is, unless a value of 256 or more is squared."""
    square = add("Cast", add("Mul", tensor, tensor), to=TensorProto.FLOAT16)
    return add("Add", tensor, add("Mul", add("Cast", square, to=TensorProto.FLOAT), 0.0))


def first_image_only(add, images):
    return add("Expand", add("Slice", images, [0], [1], [0]), add("Shape", images))


def frozen_batch(size):
    def freeze(add, images):
        shape = add("Concat", [size], add("Slice", add("Shape", images), [1], [4]), axis=0)
        return add("Reshape", images, shape)

    return freeze
