"""Fail each call to CUDA and TensorRT in turn; then show that no check can go unmissed."""

import ast
import copy
import functools
import importlib
import inspect
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import CodeType

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from deployval_engines import tensorrt_engine
from deployval_engines.errors import EngineError
from deployval_engines.protocol import EngineSettings
from tests.support.fake_tensorrt import install_fake_tensorrt, models
from tests.support.fake_tensorrt.machine import PLANTED
from tests.support.fake_tensorrt.models import convolution, convolved, images
from tests.support.fake_tensorrt.opening import plan_file


def in_a_new_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def use(path, calls, **settings):
    engine = tensorrt_engine.open_tensorrt(path, EngineSettings(device="cuda:1", **settings))
    try:
        in_a_new_thread(calls, engine)
    finally:
        in_a_new_thread(engine.close)


def building():
    model = models.saved(convolution(), Path("model.onnx"))
    settings = EngineSettings(plugins=("libmystery.so",))
    with tempfile.TemporaryDirectory(dir=".") as folder:
        tensorrt_engine.build_plan(model, Path(folder, "model.plan"), settings)


def changing_shapes():
    def calls(engine):
        for seed, batch in enumerate((2, 2, 1, 4, 4)):
            feed = images(batch, seed=seed)
            assert_array_equal(engine.infer({"images": feed})["out"], convolved(feed))
        assert engine.timed_infer({"images": feed}).compute_ms > 0

    profiles = [{"images": [(n, 3, 4, 6) for n in sizes]} for sizes in ((1, 2, 2), (3, 4, 4))]
    use(plan_file(convolution(), profiles=profiles), calls, cuda_graph=True)


def growing_outputs():
    def calls(engine):
        for count in (2, 9):
            x = (np.arange(50) < count).astype(np.float32)[None]
            assert_array_equal(engine.infer({"x": x})["found"], np.array(np.nonzero(x)))

    use(plan_file(models.nonzero()), calls)


JOBS = (building, changing_shapes, growing_outputs)


def run(job, fail_at=None):
    """The job must succeed or, if a call fails, stop there and say why. Nothing may leak."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        machine = install_fake_tensorrt(monkeypatch)
        machine.fail_at = fail_at
        if fail_at is None:
            job()
        else:
            with pytest.raises(EngineError, match=PLANTED):
                job()
    machine.assert_clean()
    return machine


@functools.cache
def trials():
    """Each job as it is, and with each of the calls that it makes failing."""
    found = {}
    for job in JOBS:
        for call in run(job).calls:
            found.setdefault(call, job)
    return [(job, None) for job in JOBS] + [(job, call) for call, job in found.items()]


def test_any_one_failed_call_is_reported_and_leaks_nothing(plugin_library):
    for job, call in trials():
        run(job, call)

    assert len(trials()) > 50


def without_safeguard(node):
    """`node` with its safeguard taken out, or None if it is none."""
    text = ast.unparse(node) if isinstance(node, (ast.Expr, ast.Call)) else ""
    if isinstance(node, ast.Expr) and (
        "Synchronize(" in text or text.endswith((".select()", "._drop_graph()"))
    ):
        return ast.Pass()
    if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "check":
        is_cuda = "library" not in ast.unparse(node.func) and "cuda" in ast.unparse(node.args[0])
        last = ast.Subscript(node.args[0], ast.Constant(-1), ast.Load())
        return last if is_cuda else node.args[0]
    if isinstance(node, ast.If) and isinstance(node.body[-1], ast.Raise):
        tested = ast.unparse(node.test)
        if tested.startswith(("not parser.", "engine is", "allocator.", "status ", "result is")):
            return ast.If(ast.BoolOp(ast.And(), [node.test, ast.Constant(False)]), node.body, [])
    return None


def functions():
    for path in sorted(Path(tensorrt_engine.__file__).parent.glob("[a-z]*.py")):
        module = importlib.import_module(f"{tensorrt_engine.__name__}.{path.stem}")
        for top in ast.parse(path.read_text(encoding="utf-8")).body:
            owner, body = module, [top]
            if isinstance(top, ast.ClassDef):
                owner, body = getattr(module, top.name), top.body
            for node in body:
                if isinstance(node, ast.FunctionDef):
                    yield module, owner, node


def mutants():
    for module, owner, definition in functions():
        for index, node in enumerate(ast.walk(definition)):
            if without_safeguard(node):
                name = f"{module.__name__.rpartition('.')[2]}:{node.lineno}-{type(node).__name__}"
                yield pytest.param(module, owner, definition, index, id=name)


def mutated_code(module, definition, index):
    definition = copy.deepcopy(definition)
    target = None if index is None else list(ast.walk(definition))[index]

    class Mutation(ast.NodeTransformer):
        def visit(self, node):
            if node is target:
                return ast.copy_location(without_safeguard(node), node)
            return self.generic_visit(node)

    tree = ast.fix_missing_locations(ast.Module([Mutation().visit(definition)], []))
    compiled = compile(tree, module.__file__, "exec")
    codes = (code for code in compiled.co_consts if isinstance(code, CodeType))
    return next(code for code in codes if code.co_name == definition.name)  # not __annotate__


@pytest.mark.parametrize(("module", "owner", "definition", "index"), list(mutants()))
def test_removing_any_one_synchronization_or_check_is_noticed(
    monkeypatch, plugin_library, module, owner, definition, index
):
    lines = range(definition.lineno, definition.end_lineno + 1)

    def is_elsewhere(trial):
        callers = trial[1][1] if trial[1] else ()
        return not any(name == module.__name__ and line in lines for name, line in callers)

    likeliest_first = sorted(trials(), key=is_elsewhere)
    function = inspect.unwrap(getattr(owner, definition.name))

    def is_noticed(job, call):
        try:
            run(job, call)
        except (Exception, pytest.fail.Exception):
            return True
        return False

    # The control: the same rewriting, with nothing taken out, must go unnoticed.
    with monkeypatch.context() as control:
        control.setattr(function, "__code__", mutated_code(module, definition, None))
        assert not is_noticed(*likeliest_first[0])
    monkeypatch.setattr(function, "__code__", mutated_code(module, definition, index))

    assert any(is_noticed(*trial) for trial in likeliest_first)
