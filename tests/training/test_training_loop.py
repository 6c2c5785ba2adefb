import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import deployval
from tests.support.demo import MAP, accuracy

torch = pytest.importorskip("torch")
tiny = pytest.importorskip("tests.support.tiny_detr")
pytestmark = pytest.mark.full

ONE_RANK = """
import os
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
import json, sys, torch, deployval
from tests.support import tiny_detr as tiny
rank, folder = int(sys.argv[1]), sys.argv[2]
torch.distributed.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
module, dataset = tiny.Detector(), tiny.Boxes(25, seed=1)
module.load_state_dict(torch.load(f"{folder}/weights.pt"))
loader = tiny.loader_of(dataset, 4, sampler=torch.utils.data.DistributedSampler(dataset))
parallel = torch.nn.parallel.DistributedDataParallel(module)
print(json.dumps(deployval.val_fn(tiny.Postprocessor())(parallel, loader)))
torch.distributed.destroy_process_group()
"""


@pytest.fixture(scope="module")
def trained():
    return tiny.train(6)


@pytest.fixture
def loader():
    return tiny.loader_of(tiny.Boxes(25, seed=1))


def test_the_hook_follows_a_real_training_run_without_changing_it(loader, tmp_path):
    hook = deployval.val_fn(tiny.Postprocessor(), "cpu", plots=True, plots_dir=tmp_path / "val")
    history, epochs = [], iter(range(12))

    def validate_twice(module):
        if next(epochs) in (0, 11):
            with torch.random.fork_rng():  # iterating any DataLoader draws a seed
                history.append(hook(module, loader))
            assert module.training

    watched = tiny.train(12, validate_twice)

    first, last = history
    assert last.fitness == last[last.main_key] == last["AP"] > first.fitness + 0.2
    assert loader.dataset.reads == 2 * 25
    assert all((tmp_path / f"val/epoch{n}/confusion_matrix.png").is_file() for n in (0, 1))
    unwatched = tiny.train(12).state_dict()
    assert all(torch.equal(value, unwatched[name]) for name, value in watched.state_dict().items())
    assert type(pickle.loads(pickle.dumps(last))) is dict


def test_evaluate_gives_pydfines_numbers_with_pydfines_postprocessor(trained, loader):
    from dfine.backends.native.postprocessor import DFINEPostProcessor
    from dfine.train.evaluator import evaluate

    postprocessor = DFINEPostProcessor(num_classes=2, num_top_queries=2)

    ours = deployval.evaluate(trained, postprocessor, loader, torch.device("cpu"), key_style="coco")

    assert ours == pytest.approx(evaluate(trained, postprocessor, loader, "cpu"), abs=1e-6)
    assert ours[ours.main_key] > 0.1


def test_sparse_category_ids_need_no_remapping(trained, loader):
    sparse = tiny.loader_of(tiny.Boxes(25, seed=1, category_ids=(1, 90)))

    scores = [deployval.evaluate(trained, tiny.Postprocessor(), x)[MAP] for x in (loader, sparse)]

    assert scores[0] == scores[1] > 0.1


def test_a_frozen_layer_stays_frozen(trained, loader):
    trained.train()
    trained.layers[2].eval()
    before = [layer.training for layer in trained.modules()]

    deployval.evaluate(trained, tiny.Postprocessor(), loader)

    assert [layer.training for layer in trained.modules()] == before


def test_the_loss_is_the_mean_over_batches_of_the_callers_own(trained, loader):
    metrics = deployval.evaluate(
        trained, tiny.Postprocessor(), loader, val_loss=True, loss_fn=tiny.losses
    )

    with torch.no_grad():
        boxes = [float(tiny.losses(trained.eval()(x), targets)["box"]) for x, targets in loader]
    assert metrics["metrics/loss/box"] == pytest.approx(sum(boxes) / len(boxes))
    assert metrics["metrics/loss"] == metrics["metrics/loss/box"] + metrics["metrics/loss/cls"]


def test_a_recipe_reads_a_preprocessed_loader_as_the_postprocessor_does(trained, loader):
    head = {"kind": "query_boxes", "top_k": 1}
    recipe = {"resize": {"kind": "stretch", "size": 24}, "head": head}
    expected = deployval.evaluate(trained, tiny.Postprocessor(), loader)[MAP]

    hooked = deployval.val_fn(recipe=recipe, names={0: "red", 1: "green"})(trained, loader)
    direct = deployval.Model(trained, recipe=recipe).val(val_loader=loader)

    assert hooked[MAP] == direct[MAP] == pytest.approx(expected, abs=1e-6)


def test_two_ranks_score_like_one_and_count_no_padding(trained, loader, tmp_path):
    torch.save(trained.state_dict(), tmp_path / "weights.pt")
    root = Path(__file__).parents[2]
    commands = ([sys.executable, "-c", ONE_RANK, str(rank), str(tmp_path)] for rank in (0, 1))

    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, cwd=root) for command in commands]

    alone = deployval.evaluate(trained, tiny.Postprocessor(), loader)
    for rank in ranks:
        metrics = json.loads(rank.communicate(timeout=300)[0].splitlines()[-1])
        assert metrics["speed/images_seen"] == 25
        assert accuracy(metrics) == pytest.approx(accuracy(alone), abs=1e-6)


def test_a_postprocessors_padding_is_dropped_and_its_ragged_result_refused():
    box = [2.0, 3, 12, 15]
    loader = [(torch.zeros(3, 24, 24), {"boxes": [box], "labels": [0], "orig_size": (24, 24)})]

    def scored(**result):
        module = torch.nn.Conv2d(3, 1, 1)
        return deployval.evaluate(module, lambda *_: [result], loader, names=["a"])["AP"]

    padded = dict(boxes=[[0, 0, 1, 1], box], scores=[[1.0], [0.5]], labels=[[-1], [0]])
    assert scored(**padded) == pytest.approx(1)
    with pytest.raises(deployval.DeployvalError, match="a score and a label for each"):
        scored(boxes=[[0, 0, 1, 1], box], scores=[1.0], labels=[0])
