import argparse
import json
import os
from contextlib import closing

import numpy as np
import pytest

from deployval_engines import EngineError, EngineSettings, open_engine
from deployval_engines.conformance import torch_module
from deployval_engines.conformance.network import images

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore::FutureWarning")]


def run(model, feed=None, **settings):
    with closing(open_engine(model, settings=EngineSettings(**settings))) as engine:
        return engine.info, engine.infer(feed or {"images": images(1, 0)})


def module_that(torch, forward):
    return type("Custom", (torch.nn.Module,), {"forward": staticmethod(forward)})()


class Calls:
    """Unpickles as a call."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_a_live_module_is_given_back_as_found(torch):
    module = torch.nn.Sequential(
        torch.nn.BatchNorm2d(3), torch.nn.BatchNorm2d(3), torch.nn.Conv2d(3, 1, 1)
    )
    module[1].eval()

    run(module)

    assert [layer.training for layer in module.modules()] == [True, True, False, True]
    assert module[0].num_batches_tracked == 0
    assert all(weight.requires_grad for weight in module.parameters())


def test_the_process_gets_its_settings_back_whatever_order_engines_close_in(torch):
    def now():
        return torch.get_num_threads(), torch.backends.cudnn.allow_tf32

    found, seen = now(), []
    module = module_that(torch, lambda x: seen.append(now()) or x)
    engines = [open_engine(module, settings=EngineSettings(threads=n)) for n in (3, 5)]
    for engine in engines:
        engine.infer({"images": images(1, 0)})
    for engine in engines:
        engine.close()

    assert seen == [(3, False), (5, False)]
    assert now() == found


def test_the_newer_style_of_tf32_flags_is_followed(torch, monkeypatch):
    convolution, seen = torch.backends.cudnn.conv, []
    monkeypatch.setattr(torch.backends.cudnn.rnn, "fp32_precision", "ieee")

    run(module_that(torch, lambda x: seen.append(convolution.fp32_precision) or x))

    assert (seen, convolution.fp32_precision) == (["ieee"], "tf32")


def test_nested_outputs_are_named(torch):
    def forward(x):
        return x, None, [x, {"logits": x, "none": None, "aux": [{"boxes": x}]}], "text"

    _, outputs = run(module_that(torch, forward))

    assert list(outputs) == ["output0", "output1", "logits", "aux.0.boxes"]


def test_inputs_are_passed_by_position_and_never_changed(torch):
    feed = {"sizes": np.array([3]), "images": np.ones(1, "f")}

    info, outputs = run(module_that(torch, lambda x, sizes: x.sub_(sizes)), feed)

    assert [spec.name for spec in info.inputs] == ["images", "sizes"]
    assert (outputs["output0"], feed["images"]) == (-2, 1)


def test_the_digest_follows_the_weights(torch):
    module = torch_module()
    before, again = run(module)[0], run(torch_module())[0]
    module.first.data[0] += 1

    assert before.weights_digest == again.weights_digest != run(module)[0].weights_digest


@pytest.mark.parametrize(("dtype", "label"), [("float16", "fp16"), ("bfloat16", "bf16")])
def test_a_module_in_half_precision_is_fed_and_labelled_so(dtype, label, torch):
    info, outputs = run(torch_module().to(getattr(torch, dtype)))

    assert info.precision == label
    assert outputs["output1"] == pytest.approx(run(torch_module())[1]["output1"], abs=0.05)


@pytest.mark.parametrize("form", ["live", "TorchScript"])
def test_torchvisions_detectors_run_one_image_at_a_time(form, torch):
    detection = pytest.importorskip("torchvision.models.detection")
    torch.manual_seed(0)
    model = detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        weights_backbone=None, num_classes=3, min_size=64, max_size=64, rpn_score_thresh=0
    ).eval()
    with torch.no_grad():
        expected = model([torch.tensor(images(1, 0)[0])])[0]
    if form == "TorchScript":
        torch.jit.script(model).save("model.pt")
        model = "model.pt"

    info, outputs = run(model)

    assert (info.max_batch, list(outputs)) == (1, ["boxes", "labels", "scores"])
    assert len(outputs["boxes"]) and np.allclose(outputs["boxes"], expected["boxes"], atol=1e-4)
    with pytest.raises(EngineError, match="takes 1 at most"):
        run(model, {"images": images(2, 0)})


@pytest.mark.parametrize(
    ("member", "native", "names"),
    [
        ("config.txt", {"imgsz": [16, 16], "batch": 1}, "{0: 'a'}"),
        ("libreyolo_metadata.json", {"imgsz": 16, "model_family": "yolo9"}, '{"0": "a"}'),
    ],
)
def test_torchscript_has_its_makers_metadata_and_traced_size(member, native, names, torch):
    traced = torch.jit.trace(torch_module().eval(), torch.tensor(images(1, 0)))
    torch.jit.save(traced, "a.torchscript", {member: json.dumps({**native, "names": {0: "a"}})})

    info, _ = run("a.torchscript")

    assert (info.metadata["names"], info.inputs[0].shape) == (names, (1, 3, 16, 16))


def test_a_saved_module_of_torchs_own_layers_needs_no_trust(torch, tmp_path):
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 1), torch.nn.ReLU())
    leftovers = {"args": argparse.Namespace(folder=tmp_path), "best": np.float64(0.5)}
    torch.save({"model": module, "curve": np.arange(3.0), **leftovers}, "a.pt")

    assert np.array_equal(run("a.pt")[1]["output0"], run(module)[1]["output0"])


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_runs_its_code_only_if_trusted(zipped, torch, tmp_path):
    marker = tmp_path / "ran"
    contents = {"model": torch.nn.ReLU(), "extra": Calls(os.mkdir, str(marker))}
    torch.save(contents, "a.pt", _use_new_zipfile_serialization=zipped)

    with pytest.raises(EngineError, match="trust=True"):
        run("a.pt")
    assert not marker.exists()
    run("a.pt", trust=True)
    assert marker.exists()


def test_a_checkpoint_cannot_call_a_layers_constructor_or_read_its_attributes(torch):
    for call in (Calls(torch.nn.Linear, 1, 1), Calls(getattr, torch.nn.ReLU(), "__class__")):
        torch.save({"model": torch.nn.ReLU(), "extra": call}, "a.pt")
        with pytest.raises(EngineError, match="trust=True"):
            run("a.pt")


def test_files_that_are_no_model_name_the_cause(torch, tmp_path):
    torch.save(torch_module().state_dict(), "weights.pth")
    (tmp_path / "cut.pt").write_bytes((tmp_path / "weights.pth").read_bytes()[:999])
    (tmp_path / "a.pt2").write_bytes(b"x")
    (tmp_path / "folder").mkdir()
    causes = {
        "weights.pth": "not a model to put them in",
        "cut.pt": "cut short",
        "a.pt2": "trust=True",
        "folder": "not a model",
    }
    for name, cause in causes.items():
        with pytest.raises(EngineError, match=cause):
            open_engine(name)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"half": True}, "needs an NVIDIA GPU"), ({"device": "cuda:0"}, "no NVIDIA GPU")],
)
def test_what_cannot_be_had_is_an_error(settings, message, torch, no_gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    module = torch_module()
    with pytest.raises(EngineError, match=message):
        run(module, **settings)
    assert module.training


def test_an_exported_program_runs_live_and_as_its_module(torch):
    program = torch.export.export(torch_module().eval(), (torch.tensor(images(1, 0)),))
    right = run(torch_module())[1]["output1"]

    for model in (program, program.module()):
        assert np.array_equal(run(model)[1]["output1"], right)


@pytest.fixture
def fake_cuda(torch, monkeypatch):
    """CPU tensors pose as GPU ones. Returns the log of moves and synchronizations."""
    log, to = [], torch.Tensor.to

    def move(tensor, device, *arguments, **options):
        log.append(str(device))
        return to(tensor, "cpu", *arguments, **options)

    monkeypatch.setattr(torch.Tensor, "to", move)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Fake GPU")
    monkeypatch.setattr(torch.cuda, "synchronize", lambda _: log.append("wait"))
    return log


def test_each_timed_stage_waits_for_the_gpu(torch, fake_cuda):
    module = module_that(torch, lambda x: fake_cuda.append("compute") or x)
    with closing(open_engine(module, settings=EngineSettings(device="cuda:0"))) as engine:
        engine.timed_infer({"images": images(1, 0)})

    assert fake_cuda == ["wait", "cuda:0", "wait", "compute", "wait", "cpu"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ("fp32", False, "None")),
        ({"fast_math": True}, ("tf32", True, "None")),
        ({"half": True}, ("fp16", False, "torch.float16")),
        ({"half": True, "amp_dtype": "bf16"}, ("bf16", False, "torch.bfloat16")),
    ],
)
def test_the_gpu_label_is_what_was_switched_on(settings, expected, torch, fake_cuda):
    module, seen = torch_module(), []

    def look(*_):
        cast = torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else None
        assert torch.backends.cudnn.allow_tf32 == torch.backends.cuda.matmul.allow_tf32
        seen.extend([torch.backends.cudnn.allow_tf32, str(cast)])

    module.register_forward_hook(look)
    info, _ = run(module, device="cuda:0", **settings)

    assert (info.precision, *seen) == expected
    assert (fake_cuda[:2], fake_cuda[-2:]) == (["cuda:0"] * 2, ["cpu"] * 2)
    assert len(fake_cuda) == 7  # two weights there and back, one input, two outputs
