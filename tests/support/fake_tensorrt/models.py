"""Tiny ONNX models whose answers are plain arithmetic."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FLOAT, HALF, INT64 = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.INT64
WEIGHTS = np.arange(12, dtype=np.float32).reshape(4, 3, 1, 1) / 8


def model_of(nodes, inputs, outputs, constants=(), metadata=()):
    """Inputs and outputs are (name, type, shape), with text for a free side."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(*tensor) for tensor in inputs],
        [helper.make_tensor_value_info(*tensor) for tensor in outputs],
        [numpy_helper.from_array(np.asarray(a), name) for name, a in dict(constants).items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, dict(metadata))
    return model


def saved(model, path, **options):
    onnx.save(model, path, **options)
    return path


def convolution(shape=("n", 3, 4, 6), dtype=FLOAT, metadata=(), weights=WEIGHTS):
    return model_of(
        [helper.make_node("Conv", ["images", "w"], ["out"])],
        [("images", dtype, shape)],
        [("out", dtype, (shape[0], 4, *shape[2:]))],
        {"w": weights.astype(helper.tensor_dtype_to_np_dtype(dtype))},
        metadata,
    )


def convolved(images, weights=WEIGHTS):
    return np.einsum("nchw,kc->nkhw", images, weights[:, :, 0, 0])


def images(batch, height=4, width=6, seed=0):
    """Whole numbers, so that every sum is exact."""
    rng = np.random.default_rng(seed)
    return rng.integers(0, 16, (batch, 3, height, width)).astype(np.float32)


def quantized_convolution(dtype=np.int8, zero=0):
    node = helper.make_node
    return model_of(
        [
            node("QuantizeLinear", ["images", "scale", "zero"], ["q"]),
            node("DequantizeLinear", ["q", "scale", "zero"], ["x"]),
            node("DequantizeLinear", ["stored", "scale", "zero"], ["w"]),
            node("Conv", ["x", "w"], ["out"]),
        ],
        [("images", FLOAT, ("n", 3, 4, 6))],
        [("out", FLOAT, ("n", 4, 4, 6))],
        {"scale": np.float32(1 / 8), "zero": dtype(zero), "stored": (WEIGHTS * 8).astype(dtype)},
    )


def with_target_sizes():
    """Like D-FINE: a second input that shares the batch."""
    node = helper.make_node
    return model_of(
        [
            node("ReduceMax", ["images"], ["peak"], axes=[2, 3], keepdims=0),
            node("ReduceMax", ["peak"], ["top"], axes=[1]),
            node("Cast", ["orig_target_sizes"], ["sizes"], to=FLOAT),
            node("Mul", ["top", "sizes"], ["boxes"]),
        ],
        [("images", FLOAT, ("n", 3, 4, 6)), ("orig_target_sizes", INT64, ("n", 2))],
        [("boxes", FLOAT, ("n", 2))],
    )


def nonzero():
    """The size of `found` depends on the data; that of `negated` does not."""
    return model_of(
        [
            helper.make_node("NonZero", ["x"], ["found"]),
            helper.make_node("Neg", ["x"], ["negated"]),
        ],
        [("x", FLOAT, (1, 50))],
        [("found", INT64, (2, "count")), ("negated", FLOAT, (1, 50))],
    )


def reshape():
    """The values of `shape` decide the shape of the output."""
    return model_of(
        [helper.make_node("Reshape", ["x", "shape"], ["out"])],
        [("x", FLOAT, (1, 12)), ("shape", INT64, (2,))],
        [("out", FLOAT, ("rows", "columns"))],
    )


def unknown_operator():
    model = model_of(
        [helper.make_node("Mystery", ["x"], ["y"], domain="example")],
        [("x", FLOAT, (1, 4))],
        [("y", FLOAT, (1, 4))],
    )
    model.opset_import.append(helper.make_opsetid("example", 1))
    return model


def traced_at(side):
    """Valid only on images of `side` by `side`, though it declares any."""
    return model_of(
        [helper.make_node("Add", ["images", "grid"], ["out"])],
        [("images", FLOAT, ("n", 3, "h", "w"))],
        [("out", FLOAT, ("n", 3, side, side))],
        {"grid": np.ones((1, 1, side, side), np.float32)},
    )
