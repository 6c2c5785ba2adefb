from dataclasses import replace

import numpy as np
import pytest

from deployval_engines import EngineError, open_engine
from deployval_engines.conformance import CHECKS
from deployval_engines.conformance.cases import CASES
from deployval_engines.conformance.trial import run_checks, try_case
from tests.engines.fake_gpu import install_fake_gpu
from tests.support.fake_tensorrt import install_fake_tensorrt

ON_GPU = [case for case in CASES if case.settings.device != "cpu"]


def marked(cases):
    full = {"pytorch": pytest.mark.full}
    return [pytest.param(case, id=str(case), marks=full.get(case.engine, ())) for case in cases]


def assert_conforms(trial):
    assert (trial.status, trial.reason, trial.checks_passed) == ("works", "", len(CHECKS))


@pytest.mark.parametrize("case", marked(CASES))
def test_every_engine_keeps_the_protocols_promises(case, tmp_path):
    if reason := case.why_unavailable():
        pytest.skip(reason)
    assert_conforms(try_case(case) if case in ON_GPU else run_checks(case, tmp_path, CHECKS))


@pytest.mark.parametrize("case", marked(c for c in ON_GPU if c.engine == "onnxruntime"))
def test_onnxruntimes_gpu_path_keeps_them_on_a_fake_gpu(case, tmp_path, monkeypatch):
    install_fake_gpu(monkeypatch)
    assert_conforms(run_checks(case, tmp_path, CHECKS))


@pytest.mark.parametrize("case", marked(c for c in ON_GPU if c.engine == "tensorrt"))
def test_the_tensorrt_engine_keeps_them_on_the_fake_tensorrt(case, tmp_path, monkeypatch):
    machine = install_fake_tensorrt(monkeypatch)
    assert_conforms(run_checks(case, tmp_path, CHECKS))
    machine.assert_clean()


class Faulty:
    def __init__(self, engine, spoil):
        self.info, self.close = engine.info, engine.close
        self.infer = lambda feed: {k: spoil(k, v) for k, v in engine.infer(feed).items()}


def reuses_its_buffers():
    buffers = {}

    def spoil(name, array):
        buffer = buffers.setdefault((name, array.shape), array)
        buffer[:] = array
        return buffer

    return spoil


@pytest.mark.parametrize(
    "spoil",
    [
        lambda _, array: array.astype(np.float16).astype(np.float32),
        lambda _, array: np.repeat(array[:1], len(array), axis=0),
        lambda _, array: array * np.nan,
        reuses_its_buffers(),
    ],
    ids=["TF32 called FP32", "first slot only", "NaN", "reused buffers"],
)
def test_the_suite_catches_a_faulty_engine(spoil, onnx_file):
    faulty = replace(CASES[0], make_model=lambda _: onnx_file)
    object.__setattr__(faulty, "open", lambda model: Faulty(open_engine(model), spoil))

    trial = run_checks(faulty, onnx_file.parent, CHECKS)

    assert trial.status == "fails"
    assert "is off by" in trial.reason


@pytest.mark.parametrize("engine", ["onnxruntime", "openvino"])
def test_a_wrong_size_is_refused_with_both_shapes(engine, onnx_file):
    with pytest.raises(EngineError, match=r"\[any, 3, 16, 16\].*\[1, 3, 8, 8\]"):
        open_engine(onnx_file, engine).infer({"images": np.zeros((1, 3, 8, 8), np.float32)})
