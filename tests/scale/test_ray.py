import contextlib
import os
import threading
from pathlib import Path

import psutil
import pytest

from deployval import DeployvalError, Model
from deployval.demo.shapes import draw_dataset
from tests.support.demo import MODEL, accuracy, run_cli
from tests.support.local_ray import keep_ray_on_loopback

pytestmark = pytest.mark.full


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch, tmp_path):
    keep_ray_on_loopback(monkeypatch, tmp_path)


@pytest.fixture
def two_nodes():
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 * 2**20}
    cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    try:
        cluster.add_node(**node)
        yield cluster
    finally:
        cluster.shutdown()


def kill_a_worker_in_mid_shard(killed, stop):
    """Only a worker that is running a shard holds a run's lock."""
    while not stop.wait(0.01):
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if any(file.path.endswith("/.lock") for file in process.open_files()):
                    process.kill()
                    killed.append(process.pid)
                    return


def test_two_nodes_score_like_one_run_though_a_worker_is_killed(two_nodes, tmp_path):
    data = draw_dataset(tmp_path / "shapes", 600, seed=2)
    model = Model(MODEL, verbose=False)
    killed, stop = [], threading.Event()
    killer = threading.Thread(target=kill_a_worker_in_mid_shard, args=(killed, stop))

    killer.start()
    try:
        metrics = model.val(data, ray=two_nodes.address, save_json=True)
    finally:
        stop.set()
        killer.join()

    assert killed
    assert (model.last_run.folder / "predictions.json").is_file()
    assert metrics["speed/images_seen"] == 600
    assert accuracy(metrics) == accuracy(model.val(data))
    with pytest.raises(DeployvalError, match="gone.yaml"):
        model.val("gone.yaml", ray=two_nodes.address)


def test_without_an_address_a_cluster_is_started_on_loopback(tmp_path, capsys, monkeypatch):
    import ray

    def init_and_look(**settings):
        home = Path.home()
        assert home != tmp_path and (home / "ray_bootstrap_config.yaml").is_file()
        assert os.environ[switch] == "0" and not ray._private.ray_constants.ENABLE_RAY_CLUSTER
        init(**settings)
        addresses.extend(node["NodeManagerAddress"] for node in ray.nodes())

    init, addresses, switch = ray.init, [], "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
    monkeypatch.setattr(ray, "init", init_and_look)
    monkeypatch.setenv(switch, "1")  # as on any Linux machine
    monkeypatch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", True)
    data = draw_dataset(tmp_path / "shapes", 24, seed=2)
    in_my_home = f"~/{data.relative_to(tmp_path)}"

    finished = run_cli(capsys, "val", MODEL, "--data", in_my_home, "--ray", "--json")

    assert finished.status == 0, finished
    assert (addresses, os.environ[switch], Path.home()) == (["127.0.0.1"], "1", tmp_path)
    assert accuracy(finished.json) == accuracy(Model(MODEL).val(data))
