"""Run a module on arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from deployval_engines.checkpoints import Checkpoint
from deployval_engines.device_timing import DeviceTimes, time_stages
from deployval_engines.errors import EngineError
from deployval_engines.failures import as_engine_error
from deployval_engines.feeds import checked_feed
from deployval_engines.protocol import Arrays, EngineInfo
from deployval_engines.pytorch_engine.outputs import named_arrays
from deployval_engines.pytorch_engine.process_settings import ProcessSettings
from deployval_engines.streams import Streams


@dataclass
class TorchEngine:
    info: EngineInfo
    _label: str
    _checkpoint: Checkpoint
    _modules: Streams[Any]
    _process: ProcessSettings
    _float_type: Any  # what float inputs are cast to; None leaves them
    _autocast_type: Any
    _restore: ExitStack

    def infer(self, feed: Arrays) -> dict[str, NDArray[Any]]:
        with self._ready() as module:
            return self._download(module(*self._upload(feed)))

    def close(self) -> None:
        self._modules.close()
        self._restore.close()

    @contextmanager
    def _ready(self) -> Iterator[Callable[..., Any]]:
        # Not inference_mode: what a live module cached under it could not be trained with.
        with self._modules.borrow() as module, torch.no_grad():
            self._process.apply()
            cast = self._autocast_type
            with (
                torch.autocast("cuda", cast) if cast else nullcontext(),
                as_engine_error(f"PyTorch failed to run {self._label}"),
            ):
                yield module

    def _upload(self, feed: Arrays) -> list[Any]:
        if self._checkpoint.inputs_known:
            feed = checked_feed(feed, self.info.inputs)
        elif set(feed) == {spec.name for spec in self.info.inputs}:
            feed = {spec.name: feed[spec.name] for spec in self.info.inputs}
        tensors = [self._tensor(array) for array in feed.values()]
        limit = self.info.max_batch
        if limit and len(tensors[0]) > limit:
            raise EngineError(
                f"The batch has {len(tensors[0])} images, but {self._label} takes {limit} at most."
            )
        if self._checkpoint.takes_image_list:
            tensors[0] = list(tensors[0])
        return tensors

    def _tensor(self, array: NDArray[Any]) -> Any:
        # Copied even for the CPU, since some modules normalize their input in place.
        on_cpu = self.info.device == "cpu"
        tensor = torch.from_numpy(array.copy() if on_cpu else np.require(array, None, ["C", "W"]))
        dtype = self._float_type if tensor.is_floating_point() else None
        return tensor.to(self.info.device, dtype)

    def _download(self, result: Any) -> dict[str, NDArray[Any]]:
        return named_arrays(result, self._checkpoint.output_names)  # copying waits for the device


class CudaTorchEngine(TorchEngine):
    def timed_infer(self, feed: Arrays) -> DeviceTimes:
        with self._ready() as module:
            self._synchronized(None)
            return time_stages(
                lambda: self._synchronized(self._upload(feed)),
                lambda tensors: self._synchronized(module(*tensors)),
                self._download,
            )

    def _synchronized(self, value: Any) -> Any:
        torch.cuda.synchronize(self.info.device)
        return value
