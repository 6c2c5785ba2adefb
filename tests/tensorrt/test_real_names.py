"""Every name that the adapter and the fake use, against NVIDIA's own bindings."""

import ast
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from enum import Enum
from pathlib import Path

import pytest

from deployval_engines import tensorrt_engine
from deployval_engines.errors import EngineError
from deployval_engines.tensorrt_engine.plan import DTYPES
from tests.support.fake_tensorrt import VERSIONS, cuda_runtime
from tests.support.fake_tensorrt.machine import Machine
from tests.support.fake_tensorrt.opening import opened, plan_file
from tests.support.fake_tensorrt.trt import new_tensorrt

pytestmark = pytest.mark.full

LIBRARIES = ("nvinfer", "nvinfer_plugin", "nvonnxparser", "nvparsers")
# Resolved as the bindings load. All others are resolved at a first call, which never comes.
SYMBOLS = (
    "getNvOnnxParserVersion getBuilderPluginRegistry getPluginRegistry initLibNvInferPlugins "
    "_ZN14nvcaffeparser117createCaffeParserEv _ZN14nvcaffeparser123shutdownProtobufLibraryEv "
    "_ZN11nvuffparser15createUffParserEv"
)
# What the adapter calls NVIDIA's objects.
CLASS_OF = {
    "context": "IExecutionContext",
    "engine": "ICudaEngine",
    "inspector": "EngineInspector",
    "runtime": "Runtime",
    "builder": "Builder",
    "config": "IBuilderConfig",
    "network": "INetworkDefinition",
    "parser": "OnnxParser",
    "ranges": "IOptimizationProfile",
    "registry": "IPluginRegistry",
    "tensor": "ITensor",
    "creation": "NetworkDefinitionCreationFlag",
    "base": "ILogger",
}
# Used only where the adapter has seen that they exist.
ABSENT = {
    8: {("NetworkDefinitionCreationFlag", "STRONGLY_TYPED")},
    10: set(),
    11: {("NetworkDefinitionCreationFlag", "EXPLICIT_BATCH")},
}


@pytest.fixture(scope="module", params=VERSIONS)
def real(request, side_install, tmp_path_factory):
    major = int(request.param.split(".")[0])
    bindings, folder = side_install(f"tensorrt-{major}"), tmp_path_factory.mktemp("placeholders")
    if not shutil.which("cc"):
        pytest.skip("the placeholder libraries need a C compiler")
    source = "".join(f"void {name}(void) {{}}\n" for name in SYMBOLS.split())
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "empty.so"]
    subprocess.run(command, input=source, text=True, check=True)
    for name in LIBRARIES:
        (folder / f"lib{name}.so.{major}").symlink_to("empty.so")
    output = subprocess.check_output(
        [sys.executable, Path(__file__).with_name("describe_bindings.py")],
        env={**os.environ, "LD_LIBRARY_PATH": str(folder), "PYTHONPATH": str(bindings)},
    )
    report = json.loads(output)
    assert report["version"].split(".")[:2] == request.param.split(".")[:2]
    compiled = (bindings / "tensorrt_bindings" / "tensorrt.so").read_bytes()
    fake = new_tensorrt(Machine(request.param))
    return {**report, "major": major, "fake": fake, "compiled": compiled}


def attributes_used():
    """(owner, attribute) for each `owner.attribute` in the adapter."""
    for path in Path(tensorrt_engine.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Attribute):
                owner = getattr(node.value, "attr", None) or getattr(node.value, "id", None)
                if (path.name, owner) != ("opening.py", "builder"):  # there, a module of ours
                    yield owner, node.attr


def public(owner):
    names = owner.__members__ if isinstance(owner, type) and issubclass(owner, Enum) else dir(owner)
    return [name for name in names if not name.startswith("_")]


def test_every_tensorrt_name_in_the_adapter_is_real(real):
    names = real["names"]
    used = {(CLASS_OF.get(owner, owner), name) for owner, name in attributes_used()}
    used = {(owner, name) for owner, name in used if owner in names}

    assert len(used) > 50
    assert {use for use in used if use[1] not in names[use[0]]} == ABSENT[real["major"]]
    assert set(DTYPES) - set(names["DataType"]) == ({"INT64"} if real["major"] == 8 else set())


def test_every_name_and_parameter_of_the_fake_is_real(real):
    fake, names = real["fake"], real["names"]
    owners = {"trt": fake, "Severity": fake.ILogger.Severity}
    owners.update((name, value) for name, value in vars(fake).items() if isinstance(value, type))
    unreal, compared = [], 0
    for owner_name, owner in owners.items():
        for name in public(owner):
            member = getattr(owner, name)
            if owner_name == "IOutputAllocator":  # no attributes: looked up by name as it runs
                assert f"\0{name}\0".encode() in real["compiled"]
            elif name not in names[owner_name]:
                unreal.append(name)
            elif inspect.isfunction(member):
                parameters = [p for p in inspect.signature(member).parameters if p != "self"]
                overloads = [found[: len(parameters)] for found, _ in names[owner_name][name]]
                assert parameters in overloads, (owner_name, name, overloads)
                compared += 1

    assert compared > 30
    assert unreal == (["INT64", "BF16"] if real["major"] == 8 else [])


def test_the_fake_has_the_flags_of_its_version(real):
    fake = real["fake"]

    assert public(fake.BuilderFlag) == [
        name for name in ("FP16", "INT8", "TF32") if name in real["names"]["BuilderFlag"]
    ]
    for name in ("EXPLICIT_BATCH", "STRONGLY_TYPED"):
        flag = getattr(fake.NetworkDefinitionCreationFlag, name, None)
        assert flag == real["creation_flags"].get(name)


def test_every_real_call_that_returns_a_bool_is_one_that_the_fake_can_fail(real):
    fake_source = "".join(
        path.read_text(encoding="utf-8") for path in Path(cuda_runtime.__file__).parent.glob("*.py")
    )
    returns_bool = {
        name
        for owner, name in attributes_used()
        for _, returned in real["names"].get(CLASS_OF.get(owner, owner), {}).get(name, ())
        if returned == "bool"
    }

    assert "execute_async_v3" in returns_bool
    assert returns_bool <= set(re.findall(r'planted\([\w.]+, "(\w+)"', fake_source))


def test_the_logger_and_the_allocator_are_built_on_the_real_base_classes(real):
    assert (real["logged"], real["notified"]) == (["an error"], [2, 0])


@pytest.fixture
def cuda():
    return pytest.importorskip("cuda.bindings.runtime")


def test_every_cuda_name_in_the_adapter_is_real(cuda):
    used = [(o, name) for o, name in attributes_used() if o and re.fullmatch(r"cuda(\w*)", o)]

    assert len(set(used)) > 20
    for owner, name in used:
        assert hasattr(cuda if owner == "cuda" else getattr(cuda, owner), name), name


def test_every_cuda_name_value_and_parameter_of_the_fake_is_real(cuda):
    fake = cuda_runtime.new_cuda_runtime(Machine(VERSIONS[0]))
    for name in public(fake):
        ours, theirs = getattr(fake, name), getattr(cuda, name)
        if isinstance(ours, type):
            for member in public(ours):
                value = getattr(theirs, member)
                assert not issubclass(ours, Enum) or int(value) == ours[member]
        elif callable(ours):
            assert list(inspect.signature(ours).parameters) == list(
                inspect.signature(theirs).parameters
            )
        else:
            assert ours == theirs


def test_the_real_cuda_runtime_with_no_gpu_gives_a_clear_error(cuda):
    status, count = cuda.cudaGetDeviceCount()
    if status == cuda.cudaError_t.cudaSuccess and count:
        pytest.skip("this machine has a GPU")

    with pytest.raises(EngineError, match=f"needs an NVIDIA GPU.*{status.name}"):
        opened(plan_file())
