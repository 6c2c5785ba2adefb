"""What both stages of a model need of their engines."""

from __future__ import annotations

from contextlib import AbstractContextManager, closing, nullcontext
from typing import Any

from deployval_engines.digests import files_digest
from deployval_engines.protocol import Engine, EngineInfo, EngineSettings
from deployval_engines.registry import open_engine


def opened_engine(
    source: Any, name: str | None, settings: EngineSettings
) -> AbstractContextManager[Engine]:
    """Closed afterwards, unless `source` is the caller's own open engine."""
    engine = open_engine(source, name, settings)
    return nullcontext(engine) if engine is source else closing(engine)


def engine_digest(info: EngineInfo) -> str | None:
    return files_digest(info.files) if info.files else info.weights_digest
