"""The `tensorrt` module, with the log that holds the reasons for its failures."""

from __future__ import annotations

import ctypes
import functools
import re
import threading
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from deployval_engines.errors import EngineError
from deployval_engines.packages import require

OLDEST_VERSION = (8, 5)
_MESSAGES_SHOWN = 4


class Library:
    def __init__(self, trt: Any) -> None:
        self.trt = trt
        self.version: str = trt.__version__
        self.release = tuple(int(part) for part in re.findall(r"\d+", self.version)[:2])
        self._lock = threading.Lock()
        self._errors: deque[str] = deque(maxlen=100)
        self._warnings: deque[str] = deque(maxlen=100)
        self._plugins: dict[Path, ctypes.CDLL] = {}
        self.logger = self._new_logger()

    def _new_logger(self) -> Any:
        base, lock = self.trt.ILogger, self._lock
        kept = {
            base.Severity.INTERNAL_ERROR: self._errors,
            base.Severity.ERROR: self._errors,
            base.Severity.WARNING: self._warnings,
        }

        class Logger(base):  # type: ignore[misc, valid-type]
            def log(self, severity: Any, message: str) -> None:
                if severity in kept:
                    with lock:
                        kept[severity].append(message.strip())

        return Logger()

    def take_log(self) -> list[str]:
        """The errors since the last call or, if there are none, the warnings."""
        with self._lock:
            messages = list(dict.fromkeys(self._errors or self._warnings))
            self._errors.clear()
            self._warnings.clear()
        return messages

    def check(self, result: Any, action: str) -> Any:
        """TensorRT reports failure by returning False or None, and logs the reason."""
        if result is None or result is False:
            reason = " | ".join(self.take_log()[:_MESSAGES_SHOWN]) or "it logged no reason"
            raise EngineError(f"TensorRT could not {action}: {reason}")
        return result

    def load_plugins(self, paths: Sequence[str]) -> None:
        self.check(self.trt.init_libnvinfer_plugins(self.logger, ""), "load its own plugins")
        for path in (Path(name).expanduser().resolve() for name in paths):
            if path not in self._plugins:
                self._plugins[path] = self._load_plugin(path)

    def _load_plugin(self, path: Path) -> ctypes.CDLL:
        try:
            plugin = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise EngineError(
                f"The plugin library {path} cannot be loaded: {error}. "
                f"It must be built for this machine and for TensorRT {self.version}."
            ) from error
        # Most libraries register themselves as they load; the others wait to be asked.
        if hasattr(plugin, "getCreators") or hasattr(plugin, "getPluginCreators"):
            registry = self.check(self.trt.get_plugin_registry(), "open its plugin registry")
            self.check(registry.load_library(str(path)), f"register the plugins of {path.name}")
        return plugin


def load_library(plugins: Sequence[str]) -> Library:
    trt = require("tensorrt", purpose="The TensorRT engine", install="tensorrt")
    library = _library(trt)
    if library.release < OLDEST_VERSION:
        raise EngineError(
            f"TensorRT {library.version} is installed, and 8.5 is the oldest that can be used. "
            "Upgrade it (on a Jetson: to JetPack 5.1 or later)."
        )
    library.take_log()
    library.load_plugins(plugins)
    return library


@functools.cache
def _library(trt: Any) -> Library:
    # TensorRT keeps the first logger that it is given for the life of the process.
    return Library(trt)
