"""Name whatever a module returns."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from deployval_engines.errors import EngineError


def named_arrays(result: Any, names: Sequence[str] = ()) -> dict[str, NDArray[Any]]:
    """Tensors take `names` in order, then their dict keys, and else output0, output1 and so on."""
    arrays: dict[str, NDArray[Any]] = {}
    for index, (key, tensor) in enumerate(_tensors(result, "")):
        name = names[index] if index < len(names) else key or f"output{index}"
        arrays[f"{name}.{index}" if name in arrays else name] = _array(tensor)
    if not arrays:
        raise EngineError(
            f"The model returned a {type(result).__name__} with no tensor in it. "
            "Expected a tensor, or tuples, lists and dicts of tensors."
        )
    return arrays


def _tensors(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor):
        yield key, value
    elif (fields := _fields(value)) is not None:
        for name, item in fields.items():
            yield from _tensors(item, f"{key}.{name}" if key else str(name))
    elif isinstance(value, (list, tuple)):
        for index, item in enumerate(value):
            yield from _tensors(item, f"{key}.{index}" if key else "")


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value._asdict() if hasattr(value, "_asdict") else None


def _array(tensor: Any) -> NDArray[Any]:
    """Always a copy: a module may return its own buffer, or a view of its input."""
    dtype = torch.float32 if tensor.dtype == torch.bfloat16 else tensor.dtype
    return (
        tensor.detach().to("cpu", dtype, copy=True, memory_format=torch.contiguous_format).numpy()
    )
