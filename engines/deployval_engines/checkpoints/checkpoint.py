"""What an opener is given and what it returns."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from deployval_engines.checkpoints import pickles
from deployval_engines.protocol import TensorSpec


@dataclass(frozen=True)
class Checkpoint:
    module: Any  # takes the inputs by position
    inputs: tuple[TensorSpec, ...]
    output_names: tuple[str, ...] = ()  # for the outputs in order; others keep their default names
    metadata: Mapping[str, str] = field(default_factory=dict)
    files: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    max_batch: int | None = None
    inputs_known: bool = True  # if not, `inputs` is a guess and feeds are not held to it
    takes_image_list: bool = False  # the first input is a list of [C,H,W] tensors
    # "eager": ours, copied for each stream, as layers may cache things on themselves.
    # "live": the caller's, so it runs one call at a time and is given back as found.
    # "script" and "program": graphs with no Python state, which streams share.
    kind: Literal["eager", "live", "script", "program"] = "eager"


@dataclass(frozen=True)
class Source:
    model: Any  # a Path to a file or folder, "hf:org/name", or a module
    trust: bool = False
    image_size: tuple[int, int] | None = None  # for a model that is built for one size

    def __str__(self) -> str:
        model = self.model
        return str(model) if isinstance(model, (str, Path)) else f"the {type(model).__name__}"

    @property
    def module(self) -> Any:
        return None if isinstance(self.model, (str, Path)) else self.model

    @property
    def packages(self) -> set[str]:
        """Those that define a live model's class and its bases."""
        return {cls.__module__.partition(".")[0] for cls in type(self.model).__mro__}

    @property
    def hub_name(self) -> str | None:
        return self.model.removeprefix("hf:") if isinstance(self.model, str) else None

    @property
    def folder(self) -> Path | None:
        return self.model if isinstance(self.model, Path) and self.model.is_dir() else None

    @property
    def file(self) -> Path | None:
        return self.model if isinstance(self.model, Path) and self.model.is_file() else None

    @property
    def files(self) -> tuple[str, ...]:
        return (str(self.file),) if self.file else ()

    @cached_property
    def members(self) -> frozenset[str]:
        """What a zip archive holds, without its root folder, whose name means nothing."""
        if self.file is None or not zipfile.is_zipfile(self.file):
            return frozenset()
        with zipfile.ZipFile(self.file) as archive:
            return frozenset(name.partition("/")[2] for name in archive.namelist())

    @cached_property
    def pickled_names(self) -> frozenset[str]:
        """The classes and functions that the file names, beyond tensors and containers."""
        if self.file is None or "data.pkl" not in self.members:
            return frozenset()
        return pickles.foreign_names(self.file)

    @cached_property
    def contents(self) -> Any:
        """What a `torch.save` file of tensors, containers and torch's own layers holds, or None.

        Raises if it holds anything else and is not trusted.
        """
        return self.file and pickles.load(self.file, self.pickled_names, trust=self.trust)
