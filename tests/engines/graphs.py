import onnx
from onnx import TensorProto, helper, numpy_helper


def save_graph(path, nodes, inputs, weights=None, output=TensorProto.FLOAT, **save_options):
    """A model with the float `inputs` (name to shape) and one output, `y`."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in inputs.items()],
        [helper.make_tensor_value_info("y", output, None)],
        [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    onnx.save(model, path, **save_options)
    return path
