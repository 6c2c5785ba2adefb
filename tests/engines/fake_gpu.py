"""onnxruntime-gpu as seen from Python. The CPU provider computes, through real IO bindings."""

from types import SimpleNamespace

from deployval_engines import nvidia
from deployval_engines.onnxruntime_engine import import_onnxruntime
from deployval_engines.onnxruntime_engine.providers import CPU, CUDA, TENSORRT


class FakeBinding:
    """Outputs are junk until synchronized, and a CUDA graph keeps its first buffers."""

    def __init__(self, real):
        self.real, self.pending, self.captured = real, False, False

    def bind_ortvalue_input(self, name, value):
        if not self.captured:
            self.real.bind_ortvalue_input(name, value)

    def bind_output(self, name, device, index):
        assert device == "cuda" and not self.captured
        self.real.bind_output(name, "cpu")

    def synchronize_inputs(self):
        pass

    def synchronize_outputs(self):
        self.pending = False

    def copy_outputs_to_cpu(self):
        return [array + self.pending for array in self.real.copy_outputs_to_cpu()]


def install_fake_gpu(monkeypatch):
    """Returns the machine's state: set `providers_load`, read `sessions`."""
    ort = import_onnxruntime()
    real_session, real_value = ort.InferenceSession, ort.OrtValue
    machine = SimpleNamespace(providers_load=True, sessions=[])

    class Session:
        def __init__(self, path, options, providers, enable_fallback):
            assert not enable_fallback
            self.real = real_session(path, options, providers=[CPU])
            self.options = dict(providers)
            self.active = list(self.options) if machine.providers_load else [CPU]
            machine.sessions.append(self)

        def disable_fallback(self):
            pass

        def get_providers(self):
            return self.active

        def get_provider_graph_assignment_info(self):
            return [
                SimpleNamespace(ep_name=self.active[0], get_nodes=lambda: range(3)),
                SimpleNamespace(ep_name=CPU, get_nodes=lambda: range(1)),
            ]

        def io_binding(self):
            return FakeBinding(self.real.io_binding())

        def run_with_iobinding(self, binding, options):
            self.real.run_with_iobinding(binding.real, options)
            binding.pending = True
            binding.captured = any("cuda_graph" in key for key in self.options[self.active[0]])

    def on_device(array, device, index):
        assert device == "cuda"
        return real_value.ortvalue_from_numpy(array.copy())

    monkeypatch.setattr(ort, "InferenceSession", Session)
    monkeypatch.setattr(ort, "OrtValue", SimpleNamespace(ortvalue_from_numpy=on_device))
    monkeypatch.setattr(ort, "get_available_providers", lambda: [TENSORRT, CUDA, CPU])
    monkeypatch.setattr(ort, "preload_dlls", lambda: print("no cuDNN here"), raising=False)
    monkeypatch.setattr(nvidia, "gpu_names", lambda: ["Fake GPU"])
    monkeypatch.setattr(nvidia, "cuda_has_started", lambda: False)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "")  # so that it is restored
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE")
    return machine
