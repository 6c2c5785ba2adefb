import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from deployval.diagnosis import node_errors
from deployval.diagnosis.graphs import Graph


def chain(*steps):
    """Each step is an operator, with a constant second operand or without."""
    nodes, constants = [], []
    for number, (operator, *operand) in enumerate(steps):
        constants += [numpy_helper.from_array(np.float32(c), f"c{number}") for c in operand]
        inputs = [f"t{number}", *(f"c{number}" for _ in operand)]
        nodes.append(helper.make_node(operator, inputs, [f"t{number + 1}"], f"n{number}"))
    first, last = (
        [helper.make_tensor_value_info(f"t{number}", TensorProto.FLOAT, [4])]
        for number in (0, len(steps))
    )
    graph = helper.make_graph(nodes, "chain", first, last, constants)
    return Graph(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    )


def feed(*values):
    return {"t0": np.float32(values)}


def test_peaks_are_magnitudes_in_the_order_of_the_tensors():
    graph = chain(("Mul", -3), ("Add", 10), ("Sqrt",), ("Div", [1, 1, 1, 0]))

    peaks = graph.peaks([feed(2, 1, 2, 3), feed(1, 5, 0, 1)])

    expected = [[9, 7, 7**0.5, np.inf], [15, 10, np.inf, np.inf]]
    assert peaks == pytest.approx(np.array(expected))


@pytest.mark.parametrize("at_once", [1, 8, 1000])
def test_only_the_changed_node_is_blamed_however_many_are_compared_at_once(monkeypatch, at_once):
    monkeypatch.setattr(node_errors, "_VALUES_AT_ONCE", at_once)
    source, changed = (chain(("Mul", 2), ("Tanh",), ("Add", n), ("Exp",)) for n in (1, 1.5))
    values = feed(-1, 0, 0.5, 1)

    errors = node_errors.added_errors(source, changed, [(values, values)])

    share = 0.5**2 / np.tanh(2 * values["t0"]).var()
    assert errors == pytest.approx({"t1": 0, "t2": 0, "t3": share, "t4": 0}, rel=1e-4, abs=1e-9)
