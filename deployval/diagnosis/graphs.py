"""Look inside an ONNX graph while it runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from deployval.core.arrays import Array
from deployval.pipeline.loading import LoadedModel
from deployval_engines.onnx_decoding import name_nodes, tensors_read
from deployval_engines.protocol import Arrays, Engine, EngineSettings
from deployval_engines.registry import open_engine

QUANTIZING_OPS = ("QuantizeLinear", "DequantizeLinear")
_FLOATS = (1, 10, 11)  # onnx.TensorProto's FLOAT, FLOAT16 and DOUBLE
_ADDED = "deployval/added"


@dataclass(frozen=True)
class Graph:
    model: Any  # an onnx.ModelProto, with its nodes named as `convert` names them
    plugins: tuple[str, ...] = ()

    @property
    def nodes(self) -> Sequence[Any]:
        return self.model.graph.node

    @cached_property
    def producers(self) -> dict[str, Any]:
        return {name: node for node in self.nodes for name in node.output if name}

    @cached_property
    def readers(self) -> dict[str, list[Any]]:
        readers: dict[str, list[Any]] = {}
        for node in self.nodes:
            for name in tensors_read(node):
                readers.setdefault(name, []).append(node)
        return readers

    @cached_property
    def activations(self) -> dict[str, int]:
        """The element type of each float tensor that depends on the input's values, in order."""
        from onnx import shape_inference

        typed = shape_inference.infer_shapes(self.model).graph
        types = {v.name: v.type.tensor_type.elem_type for v in (*typed.value_info, *typed.output)}
        varying = {value.name for value in typed.input} - {t.name for t in typed.initializer}
        found = {}
        for node in self.nodes:
            if node.op_type not in ("Shape", "Size") and not varying.isdisjoint(tensors_read(node)):
                varying.update(node.output)
                found.update({n: types[n] for n in node.output if types.get(n) in _FLOATS})
        return found

    def constant(self, name: str) -> Array | None:
        from onnx import numpy_helper

        node = self.producers.get(name)
        stored = self._initializers.get(name)
        if node is not None and node.op_type == "Constant" and node.attribute[0].name == "value":
            stored = node.attribute[0].t
        return None if stored is None else numpy_helper.to_array(stored)

    @cached_property
    def _initializers(self) -> dict[str, Any]:
        return {tensor.name: tensor for tensor in self.model.graph.initializer}

    def copy(self) -> Any:
        copied = type(self.model)()
        copied.CopyFrom(self.model)
        return copied

    @contextmanager
    def running(self, edited: Any) -> Iterator[Engine]:
        """An edited copy of the model, in ONNX Runtime on the CPU."""
        import onnx

        with TemporaryDirectory() as folder:
            path = Path(folder, "instrumented.onnx")
            onnx.save(edited, path)
            settings = EngineSettings(device="cpu", plugins=self.plugins)
            with closing(open_engine(path, "onnxruntime", settings)) as engine:
                yield engine

    def peaks(self, feeds: Iterable[Arrays]) -> Array:
        """Feeds x activations: the greatest magnitude, or infinity if a value is not finite."""
        most, least, total = self._reduced(("ReduceMax", "ReduceMin", "ReduceSum"), feeds)
        peaks = np.maximum(np.maximum(most, -least), 0)
        # An extreme may pass over NaN; a sum never does.
        return np.where(np.isnan(peaks) | np.isnan(total), np.inf, peaks)

    def sizes(self, feed: Arrays) -> dict[str, float]:
        """How many values each activation holds."""
        return dict(zip(self.activations, self._reduced(("Size",), [feed])[0, 0], strict=True))

    def _reduced(self, operators: Sequence[str], feeds: Iterable[Arrays]) -> Array:
        """Operators x feeds x activations. Each operator makes one number of a tensor."""
        from onnx import TensorProto, helper

        edited, figures = self.copy(), []
        shape = f"{_ADDED}/shape"
        edited.graph.initializer.append(helper.make_tensor(shape, TensorProto.INT64, [1], [1]))

        def add(operator: str, *inputs: str, **attributes: Any) -> str:
            name = f"{_ADDED}/{len(edited.graph.node)}"
            edited.graph.node.append(helper.make_node(operator, inputs, [name], **attributes))
            return name

        # ONNX Runtime works toward the last of these nodes first. So, listed backward, each tensor
        # is reduced and freed as soon as it is made, and not held until the whole model has run.
        for name in reversed(self.activations):
            values = add("Cast", name, to=TensorProto.FLOAT)
            for operator in operators:
                figure = add("Cast", add(operator, values), to=TensorProto.FLOAT)
                figures.append(add("Reshape", figure, shape))
        joined = add("Concat", *figures, axis=0)
        edited.graph.output.append(helper.make_tensor_value_info(joined, TensorProto.FLOAT, None))
        with self.running(edited) as engine:
            table = np.array([engine.infer(feed)[joined] for feed in feeds])
        return table.reshape(len(table), -1, len(operators))[:, ::-1].transpose(2, 0, 1)


def graph_of(model: LoadedModel) -> Graph | None:
    """None unless the model is an ONNX file."""
    files = model.engine.info.files
    if not files or Path(files[0]).suffix.lower() != ".onnx":
        return None
    import onnx

    loaded = onnx.load(files[0])
    name_nodes(loaded.graph)
    return Graph(loaded, model.options.plugins)
