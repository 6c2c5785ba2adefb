"""Read an ONNX file's structure in milliseconds, without `import onnx` or touching its weights.

Field numbers are those of onnx.proto, which never change.
"""

from __future__ import annotations

import math
import mmap
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from deployval_engines.errors import EngineError
from deployval_engines.protocol import TensorSpec

DTYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64",
    8: "str", 9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64",
    16: "bfloat16", 17: "float8", 18: "float8", 19: "float8", 20: "float8",
    21: "uint4", 22: "int4", 23: "float4",
}  # fmt: skip
_READABLE = {"float16", "float32", "float64", "int8", "uint8", "int32", "int64"}
_SMALL = 16  # elements


@dataclass(frozen=True)
class Constant:
    dtype: str
    shape: tuple[int, ...]
    values: tuple[float, ...] | None  # only of small tensors, such as an NMS threshold


@dataclass(frozen=True)
class Node:
    op: str
    domain: str
    inputs: tuple[str, ...]  # "" for an optional input that is left out
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]  # numbers, text and lists of numbers


@dataclass(frozen=True)
class OnnxGraph:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    metadata: Mapping[str, str]
    nodes: tuple[Node, ...]  # with those of subgraphs and local functions
    constants: Mapping[str, Constant]  # initializers, and the outputs of Constant nodes
    files: tuple[str, ...]  # the model, then its external data

    @property
    def op_types(self) -> frozenset[str]:
        return frozenset(node.op for node in self.nodes)


def read_onnx(path: Path) -> OnnxGraph:
    """Raises EngineError if the file is not ONNX, is cut short, or lacks its external data."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            graph = _Reader(data).model(path)
    except OSError as error:
        raise EngineError(f"The model {path} cannot be read: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise EngineError(
            f"{path} is not a valid ONNX model: it is corrupt, cut short or in another format. "
            "Export or copy it again."
        ) from error
    for name in graph.files[1:]:
        if not Path(name).is_file():
            raise EngineError(
                f"{path.name} keeps its weights in {name}, which does not exist. "
                "Copy that file along with the model, under the name it was exported with."
            )
    return graph


@dataclass
class _Reader:
    """A message is a dict from field number to values: numbers, or slices of `data`."""

    data: mmap.mmap
    nodes: list[Node] = field(default_factory=list)
    constants: dict[str, Constant] = field(default_factory=dict)
    external: dict[str, None] = field(default_factory=dict)

    def model(self, path: Path) -> OnnxGraph:
        model = self.message(slice(0, len(self.data)))
        graph = self.graph(model[7][0])
        for function in model.get(25, ()):
            for node in self.message(function).get(7, ()):
                self.node(node)
        inputs = map(self.tensor_spec, graph.get(11, ()))
        return OnnxGraph(
            inputs=tuple(spec for spec in inputs if spec.name not in self.constants),
            outputs=tuple(map(self.tensor_spec, graph.get(12, ()))),
            metadata=self.pairs(model.get(14, [])),
            nodes=tuple(self.nodes),
            constants=self.constants,
            files=(str(path), *(str(path.parent / name) for name in self.external)),
        )

    def graph(self, span: slice) -> dict[int, list[Any]]:
        graph = self.message(span)
        for initializer in graph.get(5, ()):
            tensor = self.message(initializer)
            self.constants[self.text(tensor, 8)] = self.constant(tensor)
        for node in graph.get(1, ()):
            self.node(node)
        return graph

    def node(self, span: slice) -> None:
        node = self.message(span)
        op, outputs = self.text(node, 4), self.texts(node, 2)
        attributes = dict(map(self.attribute, node.get(5, ())))
        if op == "Constant":
            for value in attributes.values():
                if isinstance(value, Constant):
                    self.constants[outputs[0]] = value
                elif isinstance(value, (int, float)):
                    dtype = "int64" if isinstance(value, int) else "float32"
                    self.constants[outputs[0]] = Constant(dtype, (), (value,))
        self.nodes.append(Node(op, self.text(node, 7), self.texts(node, 1), outputs, attributes))

    def attribute(self, span: slice) -> tuple[str, Any]:
        attribute = self.message(span)
        for subgraph in (*attribute.get(6, ()), *attribute.get(11, ())):
            self.graph(subgraph)
        value: Any = None
        if 2 in attribute:
            value = self.floats(attribute[2])[0]
        elif 3 in attribute:
            value = attribute[3][0]
        elif 4 in attribute:
            value = self.text(attribute, 4)
        elif 5 in attribute:
            value = self.constant(self.message(attribute[5][0]))
        elif 7 in attribute:
            value = self.floats(attribute[7])
        elif 8 in attribute:
            value = tuple(self.integers(attribute[8]))
        return self.text(attribute, 1), value

    def constant(self, tensor: dict[int, list[Any]]) -> Constant:
        dtype = DTYPES.get(tensor.get(2, [0])[0], "unknown")
        shape = tuple(self.integers(tensor.get(1, [])))
        values: tuple[float, ...] | None = None
        if tensor.get(14) == [1]:
            self.external[self.pairs(tensor[13])["location"]] = None
        elif math.prod(shape) <= _SMALL and dtype in _READABLE:
            values = self.values(tensor, dtype)
        return Constant(dtype, shape, values)

    def values(self, tensor: dict[int, list[Any]], dtype: str) -> tuple[float, ...]:
        if raw := tensor.get(9) or tensor.get(4) or tensor.get(10):
            return tuple(np.frombuffer(b"".join(self.data[s] for s in raw), dtype).tolist())
        numbers = list(self.integers(tensor.get(5) or tensor.get(7, [])))
        if dtype == "float16":  # stored as its bits
            return tuple(np.array(numbers, np.uint16).view(np.float16).tolist())
        return tuple(numbers)

    def tensor_spec(self, span: slice) -> TensorSpec:
        info = self.message(span)
        tensor = self.child(self.child(info, 2), 1)
        shape = None
        if 2 in tensor:
            sides = (self.message(side).get(1, [0])[0] for side in self.child(tensor, 2).get(1, ()))
            shape = tuple(side if side > 0 else None for side in sides)
        return TensorSpec(self.text(info, 1), DTYPES.get(tensor.get(1, [0])[0], "unknown"), shape)

    def pairs(self, spans: list[slice]) -> dict[str, str]:
        return {self.text(pair, 1): self.text(pair, 2) for pair in map(self.message, spans)}

    def child(self, message: dict[int, list[Any]], number: int) -> dict[int, list[Any]]:
        return self.message(message[number][0]) if number in message else {}

    def texts(self, message: dict[int, list[Any]], number: int) -> tuple[str, ...]:
        return tuple(self.data[span].decode(errors="replace") for span in message.get(number, ()))

    def text(self, message: dict[int, list[Any]], number: int) -> str:
        return "".join(self.texts(message, number))

    def floats(self, spans: list[slice]) -> tuple[float, ...]:
        packed = b"".join(self.data[span] for span in spans)
        return struct.unpack_from(f"<{len(packed) // 4}f", packed)

    def integers(self, values: list[Any]) -> Iterator[int]:
        """A repeated field may be packed or not."""
        for value in values:
            if isinstance(value, int):
                yield value
                continue
            at = value.start
            while at < value.stop:
                number, at = self.varint(at)
                yield number

    def message(self, span: slice) -> dict[int, list[Any]]:
        fields: dict[int, list[Any]] = {}
        at, end = span.start, span.stop
        while at < end:
            key, at = self.varint(at)
            value: int | slice
            if key < 8:
                raise ValueError("field number 0")
            if key & 7 == 0:
                value, at = self.varint(at)
            else:
                size, at = self.varint(at) if key & 7 == 2 else ({1: 8, 5: 4}[key & 7], at)
                if not 0 <= size <= end - at:
                    raise ValueError("a field runs past its message")
                value, at = slice(at, at + size), at + size
            fields.setdefault(key >> 3, []).append(value)
        return fields

    def varint(self, at: int) -> tuple[int, int]:
        number = 0
        for shift in range(0, 70, 7):
            byte = self.data[at]
            at += 1
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return (number - (1 << 64) if number >> 63 else number), at
        raise ValueError("a number of more than ten bytes")
