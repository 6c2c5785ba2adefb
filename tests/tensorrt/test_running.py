import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from deployval_engines.device_timing import DeviceTimed, DeviceTimes
from deployval_engines.errors import EngineError
from deployval_engines.protocol import TensorSpec
from tests.support.fake_tensorrt import cuda_runtime, models, running
from tests.support.fake_tensorrt.models import convolution, convolved, images
from tests.support.fake_tensorrt.opening import info_of, opened, plan_file


def batches(low, high):
    return {"images": [(low, 3, 4, 6), (high, 3, 4, 6), (high, 3, 4, 6)]}


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_results_are_right_and_stay_so_as_batches_and_sizes_change(any_version, cuda_graph):
    rng = np.random.default_rng(0)
    shapes = [(rng.integers(1, 9), *rng.integers(32, 41, 2)) for _ in range(8)]
    feeds = [images(*shape, seed=seed) for shape in shapes for seed in range(3)]
    model = convolution(("n", 3, "h", "w"))
    with opened(model, image_size=(40, 40), cuda_graph=cuda_graph) as engine:
        results = [engine.infer({"images": feed})["out"] for feed in feeds]

    for feed, result in zip(feeds, results, strict=True):
        assert_array_equal(result, convolved(feed))
    assert any_version.count("cudaGraphLaunch") == (16 if cuda_graph else 0)


def test_a_repeated_call_allocates_and_binds_nothing(machine):
    with opened(convolution()) as engine:
        machine.calls.clear()
        engine.infer({"images": images(8)})
        called = [name for name, _ in machine.calls]

    assert called == [
        "cudaSetDevice",
        "cudaMemcpyAsync",
        "execute_async_v3",
        "cudaMemcpyAsync",
        "cudaStreamSynchronize",
    ]


def test_an_output_that_depends_on_the_data_grows_shrinks_and_may_be_empty(any_version):
    with opened(models.nonzero()) as engine:
        for count in (0, 3, 50, 1, 0):
            x = (np.arange(50) < count).astype(np.float32)[None]
            result = engine.infer({"x": x})

            assert_array_equal(result["found"], np.array(np.nonzero(x)))
            assert_array_equal(result["negated"], -x)


def test_int64_sizes_are_taken_by_every_version(any_version):
    feed = {"images": images(2), "orig_target_sizes": np.array([[640, 480], [10, 20]], np.int64)}
    with opened(models.with_target_sizes()) as engine:
        boxes = engine.infer(feed)["boxes"]

    assert_array_equal(boxes, feed["images"].max((1, 2, 3))[:, None] * feed["orig_target_sizes"])


@pytest.mark.parametrize("any_version", ["8.6.1"], indirect=True)
def test_a_number_past_int32_is_refused_and_not_wrapped(any_version):
    feed = {"images": images(1), "orig_target_sizes": np.array([[2**40, 1]], np.int64)}
    with opened(models.with_target_sizes()) as engine, pytest.raises(EngineError, match="int32"):
        engine.infer(feed)


def test_the_values_of_a_shape_input_decide_the_output(machine):
    x = np.arange(12, dtype=np.float32)[None]
    with opened(plan_file(models.reshape(), on_host=["shape"])) as engine:
        for shape in ((3, 4), (6, 2)):
            out = engine.infer({"x": x, "shape": np.array(shape, np.int64)})["out"]
            assert_array_equal(out, x.reshape(shape))
        with pytest.raises(EngineError, match="output shapes.*do not fit together"):
            engine.infer({"x": x, "shape": np.array([5, 5], np.int64)})


def test_each_batch_runs_on_a_profile_that_holds_it(machine):
    with opened(plan_file(convolution(), profiles=[batches(1, 2), batches(4, 6)])) as engine:
        assert engine.info.max_batch == 6
        for batch in (2, 5, 1, 6):
            feed = images(batch, seed=batch)
            assert_array_equal(engine.infer({"images": feed})["out"], convolved(feed))


def test_a_shape_outside_the_profiles_is_an_error_that_the_next_call_survives(machine):
    with opened(plan_file(convolution(), profiles=[batches(1, 2), batches(4, 6)])) as engine:
        with pytest.raises(
            EngineError, match=r"\[1\.\.2, 3, 4, 6\] or .*fed images \[3, 3, 4, 6\]"
        ):
            engine.infer({"images": images(3)})

        assert_array_equal(engine.infer({"images": images(2)})["out"], convolved(images(2)))


def test_a_plan_that_takes_no_short_batch_is_reported_as_fixed_so_that_callers_pad(machine):
    info = info_of(plan_file(convolution(), profiles=[batches(4, 6)]))

    assert info.inputs == (TensorSpec("images", "float32", (6, 3, 4, 6)),)
    assert info.max_batch is None


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_threads_get_their_own_results_on_the_device_asked_for(any_version, cuda_graph):
    feeds = [images(1 + seed % 3, seed=seed) for seed in range(40)]
    with opened(convolution(), device="cuda:1", streams=3, cuda_graph=cuda_graph) as engine:
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda feed: engine.infer({"images": feed})["out"], feeds))

        assert engine.info.device == "cuda:1"
        assert engine.info.streams == (1 if any_version.major == 8 else 3)
    for feed, result in zip(feeds, results, strict=True):
        assert_array_equal(result, convolved(feed))


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_copies_and_computing_are_timed_apart(machine, cuda_graph):
    expected = DeviceTimes(cuda_runtime.UPLOAD_MS, running.COMPUTE_MS, cuda_runtime.DOWNLOAD_MS)
    with opened(convolution(), cuda_graph=cuda_graph) as engine:
        assert isinstance(engine, DeviceTimed)
        assert [engine.timed_infer({"images": images(2)}) for _ in range(2)] == [expected] * 2


def test_a_graph_is_refused_for_a_plan_that_it_cannot_hold(machine):
    with pytest.raises(EngineError, match="found, whose size depends on the data"):
        opened(models.nonzero(), cuda_graph=True)
    with pytest.raises(EngineError, match="host memory"):
        opened(plan_file(models.reshape(), on_host=["shape"]), cuda_graph=True)
    machine.capturable = False
    with (
        opened(convolution(), cuda_graph=True) as engine,
        pytest.raises(EngineError, match="leave cuda_graph out"),
    ):
        engine.infer({"images": images(1)})


def test_closing_frees_everything_and_ends_the_engine(machine):
    with opened(convolution(), streams=2, cuda_graph=True) as engine:
        engine.infer({"images": images(1)})
    engine.close()
    gc.collect()

    assert not machine.live
    assert not machine.contexts
    with pytest.raises(EngineError, match="closed"):
        engine.infer({"images": images(1)})


def test_an_engine_that_is_dropped_unclosed_frees_its_memory(machine):
    opened(convolution())
    gc.collect()

    assert machine.count("cudaMalloc") == machine.count("cudaFree") == 2
