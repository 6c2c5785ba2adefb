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
_PEAKS = "deployval/peaks"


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
        from onnx import TensorProto, helper

        edited, figures = self.copy(), []
        shape = f"{_PEAKS}/shape"
        edited.graph.initializer.append(helper.make_tensor(shape, TensorProto.INT64, [1], [1]))

        def add(operator: str, *inputs: str, **attributes: Any) -> str:
            name = f"{_PEAKS}/{len(edited.graph.node)}"
            edited.graph.node.append(helper.make_node(operator, inputs, [name], **attributes))
            return name

        for name in self.activations:
            sizes = add("Abs", add("Cast", name, to=TensorProto.FLOAT))
            # A maximum may pass over NaN; a sum never does.
            total = add("ReduceSum", add("Sub", sizes, sizes), keepdims=0)
            peak = add("Add", add("ReduceMax", sizes, keepdims=0), total)
            figures.append(add("Reshape", peak, shape))
        joined = add("Concat", *figures, axis=0)
        edited.graph.output.append(helper.make_tensor_value_info(joined, TensorProto.FLOAT, None))
        with self.running(edited) as engine:
            table = np.array([engine.infer(feed)[joined] for feed in feeds])
        return np.where(np.isnan(table), np.inf, np.maximum(table, 0))


def graph_of(model: LoadedModel) -> Graph | None:
    """None unless the model is an ONNX file."""
    files = model.engine.info.files
    if not files or Path(files[0]).suffix.lower() != ".onnx":
        return None
    import onnx

    loaded = onnx.load(files[0])
    name_nodes(loaded.graph)
    return Graph(loaded, model.options.plugins)


def expose(model: Any, types: dict[str, int]) -> None:
    """Make these tensors outputs too."""
    from onnx import helper

    outputs = {value.name for value in model.graph.output}
    model.graph.output.extend(
        helper.make_tensor_value_info(name, kind, None)
        for name, kind in types.items()
        if name not in outputs
    )
