"""Put a module on its device and in eval mode, undoably, and describe it."""

from __future__ import annotations

import copy
import hashlib
import warnings
from contextlib import ExitStack, suppress
from typing import Any

import torch

from deployval_engines import nvidia
from deployval_engines.checkpoints import Checkpoint, Source, load_checkpoint
from deployval_engines.errors import EngineError
from deployval_engines.failures import as_engine_error
from deployval_engines.onnx_precision import coarsest
from deployval_engines.protocol import Engine, EngineInfo, EngineSettings, TensorSpec
from deployval_engines.pytorch_engine.process_settings import borrowed
from deployval_engines.pytorch_engine.running import CudaTorchEngine, TorchEngine
from deployval_engines.settings import gpu_index, half_precision, refuse
from deployval_engines.streams import Streams


def open_model(model: Any, settings: EngineSettings) -> Engine:
    refuse(settings, "PyTorch", "provider", "provider_options", "cuda_graph")
    source = Source(model, settings.trust, settings.image_size)
    if settings.device is not None:
        _check_device(settings.device, settings)  # before a long load or download
    with ExitStack() as restore, as_engine_error(f"PyTorch cannot load {source}"):
        for library in settings.plugins:
            torch.ops.load_library(library)
        checkpoint = load_checkpoint(source)
        device = settings.device or _home(checkpoint.module)
        _check_device(device, settings)
        module = _ready_to_run(checkpoint, device, restore)

        on_gpu = gpu_index(device) is not None
        streams = settings.streams if device == "cpu" and checkpoint.kind != "live" else 1
        # One call at a time gets the threads of all the streams that were asked for.
        threads = settings.threads and settings.threads * settings.streams // streams
        process = restore.enter_context(borrowed(threads, tf32=on_gpu and settings.fast_math))
        info = EngineInfo(
            name="pytorch",
            version=str(torch.__version__),
            device=device,
            precision=_precision(module, on_gpu, settings),
            inputs=checkpoint.inputs,
            outputs=tuple(TensorSpec(name, "float32", None) for name in checkpoint.output_names),
            metadata=checkpoint.metadata,
            files=checkpoint.files,
            weights_digest=None if checkpoint.files else _weights_digest(module),
            device_name=torch.cuda.get_device_name(device) if on_gpu else None,
            threads=process.threads,
            streams=streams,
            max_batch=checkpoint.max_batch,
            notes=checkpoint.notes,
        )
        twins = (_twin(module) if checkpoint.kind == "eager" else module for _ in range(1, streams))
        return (CudaTorchEngine if on_gpu else TorchEngine)(
            info,
            str(source),
            checkpoint,
            Streams([module, *twins]),
            process,
            _float_type(module, checkpoint),
            getattr(torch, settings.amp_dtype) if settings.half else None,
            restore.pop_all(),
        )


def _check_device(device: str, settings: EngineSettings) -> None:
    index = gpu_index(device)
    if index is None:
        if settings.half:
            raise EngineError(
                f"half=True needs an NVIDIA GPU, but the model would run on {device}. "
                "Use device=cuda:0, or leave half out."
            )
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        usable = torch.cuda.is_available() and index < torch.cuda.device_count()
    if not usable:
        name = nvidia.gpu_name(index)
        build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU only"
        raise EngineError(
            f"PyTorch {torch.__version__}, built for {build}, cannot use {device} ({name}). "
            "Install a build that suits the driver, or use device=cpu."
        )


def _weights(module: Any) -> list[Any]:
    return [*module.parameters(), *module.buffers()]


def _home(module: Any) -> str:
    return next((str(tensor.device) for tensor in _weights(module)), "cpu")


def _ready_to_run(checkpoint: Checkpoint, device: str, restore: ExitStack) -> Any:
    module = checkpoint.module
    moves = _home(module) != device
    if checkpoint.kind == "program":  # its mode was fixed at export
        if moves:
            from torch.export.passes import move_to_device_pass

            module = move_to_device_pass(copy.deepcopy(module), device)
        return module.module()
    if checkpoint.kind == "live":
        restore.callback(_restore_modes, [(m, _training(m)) for m in module.modules()])
        if moves:
            if len({tensor.device for tensor in _weights(module)}) > 1:
                raise EngineError("The module is spread over several devices; leave device out.")
            restore.callback(module.to, _home(module))
    if moves and checkpoint.kind == "script":
        # `to` would leave behind the tensors that tracing made constants.
        module = torch.jit.load(checkpoint.files[0], map_location=device)
    elif moves:
        module.to(device)
    _set_mode(module, training=False)
    return module


def _set_mode(module: Any, *, training: bool) -> None:
    with suppress(NotImplementedError):  # the module of an exported program has only one mode
        module.train(training)


def _training(module: Any) -> bool:
    return getattr(module, "training", False)  # frozen TorchScript has no mode


def _restore_modes(modes: list[tuple[Any, bool]]) -> None:
    _set_mode(modes[0][0], training=modes[0][1])  # some modules do more there than set a flag
    for module, training in modes:
        module.training = training


def _twin(module: Any) -> Any:
    """A copy that shares the weights."""
    return copy.deepcopy(module, {id(weight): weight for weight in module.parameters()})


def _float_type(module: Any, checkpoint: Checkpoint) -> Any:
    first = next((w.dtype for w in module.parameters() if w.is_floating_point()), None)
    return None if checkpoint.kind == "program" and first != torch.bfloat16 else first


def _precision(module: Any, on_gpu: bool, settings: EngineSettings) -> str:
    script = str(module.inlined_graph) if isinstance(module, torch.jit.ScriptModule) else ""
    layers = {type(layer).__module__ for layer in module.modules()}
    if "quantized::" in script or any(".quantized." in layer for layer in layers):
        return "int8"
    if settings.half:
        return half_precision(settings)
    weights = [w for w in list(module.parameters()) or _weights(module) if w.is_floating_point()]
    precision = coarsest({str(weight.dtype).removeprefix("torch.") for weight in weights})
    return "tf32" if precision == "fp32" and on_gpu and settings.fast_math else precision


def _weights_digest(module: Any) -> str:
    digest = hashlib.sha256(type(module).__name__.encode())
    for name, value in module.state_dict().items():
        for tensor in value if isinstance(value, tuple) else (value,):  # packed INT8 weights
            if isinstance(tensor, torch.Tensor):
                plain = tensor.dequantize() if tensor.is_quantized else tensor
                digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
                digest.update(plain.cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
    return digest.hexdigest()
