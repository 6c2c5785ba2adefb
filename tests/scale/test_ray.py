import contextlib
import threading

import psutil
import pytest

from deployval import DeployvalError, Model
from deployval.demo.shapes import draw_dataset
from tests.support.demo import MODEL, accuracy, run_cli

pytestmark = pytest.mark.full


@pytest.fixture
def two_nodes(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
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
    data = draw_dataset(tmp_path / "shapes", 1200, seed=2)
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
    assert metrics["speed/images_seen"] == 1200
    assert accuracy(metrics) == accuracy(model.val(data))
    with pytest.raises(DeployvalError, match="gone.yaml"):
        model.val("gone.yaml", ray=two_nodes.address)


def test_without_an_address_a_local_cluster_is_started(shapes, capsys):
    finished = run_cli(capsys, "val", MODEL, "--data", shapes, "--ray", "--json")

    assert accuracy(finished.json) == accuracy(Model(MODEL).val(shapes))
