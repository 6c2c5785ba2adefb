"""Timing, by a clock that only the engine moves."""

import numpy as np
import pytest
from pytest import approx

from deployval.benchmark import measuring
from deployval.benchmark.loop import Budget, latency_figures, time_calls
from deployval_engines.device_timing import DeviceTimes
from deployval_engines.errors import EngineError
from tests.support.fake_timing import PlannedEngine, timed


def test_a_steady_engine_is_measured_exactly_and_raises_no_doubt():
    row = timed(PlannedEngine(), samples=200, batch=4)

    for key in ("p50", "p90", "p95", "p99", "mean", "min", "max", "engine_p50"):
        assert row.metrics[f"latency/{key}_ms"] == approx(10)
    assert row.metrics["latency/samples"] == len(row.samples_ms) == 200
    assert row.metrics["throughput/images_per_s"] == approx(400)
    assert row.metrics["speed/inference_ms"] == row.metrics["speed/total_ms"] == approx(2.5)
    assert row.metrics["speed/images_seen"] == 800
    assert row.metrics["speed/preprocess_ms"] == row.metrics["gpu/compute_ms"] == -1
    assert (row.timed, row.batch, row.warnings) == ("engine", 4, ())


def test_a_slow_first_call_is_reported_and_stays_out_of_the_latency():
    row = timed(PlannedEngine(lambda number: 10 if number else 3000))

    assert row.metrics["startup/first_inference_ms"] == approx(3000)
    assert row.metrics["latency/max_ms"] == approx(10)
    assert row.warnings == ()


def test_warm_up_lasts_until_the_times_settle():
    row = timed(PlannedEngine(lambda number: max(500 * 0.9**number, 10)))

    assert row.metrics["latency/warmup_calls"] > 38  # 500 * 0.9**37 is still above 10
    assert row.metrics["latency/max_ms"] == approx(10)


def test_times_that_never_settle_are_flagged():
    row = timed(PlannedEngine(lambda number: 100 if number // 3 % 2 else 200), samples=108)

    assert "had not settled" in row.warnings[0]


@pytest.mark.parametrize(("step", "said"), [(0.01, "longer"), (-0.01, "less")])
def test_a_changing_delay_is_flagged_as_drift(step, said):
    row = timed(PlannedEngine(lambda number: 10 + step * number), samples=300)

    early, late = np.median(row.samples_ms[:100]), np.median(row.samples_ms[200:])
    assert row.metrics["latency/drift_ratio"] == approx(late / early, rel=1e-3)
    assert row.warnings == (
        f"The times drifted: late calls took {abs(late / early - 1):.0%} {said} than early ones.",
    )


def test_inputs_of_unlike_cost_are_not_mistaken_for_drift():
    costs = np.linspace(1, 9, 32)
    for count in (50, 100, 130):
        samples = np.resize(costs, count)
        assert latency_figures(samples, period=32)["latency/drift_ratio"] == 1


def test_no_outlier_is_dropped():
    row = timed(PlannedEngine(lambda number: 510 if number % 50 == 49 else 10), samples=500)

    assert row.metrics["latency/p95_ms"] == approx(10)
    assert row.metrics["latency/p99_ms"] == approx(510)
    assert row.metrics["latency/mean_ms"] == approx(20)
    assert row.metrics["latency/std_ms"] == approx(np.std([510] * 10 + [10] * 490, ddof=1))


def test_an_engine_that_returns_promises_is_timed_until_they_are_kept():
    class Lazy(PlannedEngine):
        def infer(self, feed):
            self.seconds += 0.0001
            return {"y": self}

        def __array__(self, dtype=None, copy=None):
            return self.work()

    assert timed(Lazy()).metrics["latency/p50_ms"] == approx(10.1)


def test_an_engine_that_fills_its_outputs_after_returning_is_refused():
    class Early(PlannedEngine):
        pending = np.zeros(3)

        def infer(self, feed):
            self.pending[:] = self.work()  # the call before this one finishes only now
            self.pending = np.zeros(3)
            return {"y": self.pending}

    with pytest.raises(EngineError, match="asynchronous"):
        timed(Early())


@pytest.mark.parametrize(("compute_ms", "flagged"), [(7, False), (40, True)])
def test_copies_and_computing_are_told_apart_and_checked_against_the_call(compute_ms, flagged):
    engine = PlannedEngine(device="cuda:0")
    engine.timed_infer = lambda feed: DeviceTimes(2, compute_ms, 1)
    row = timed(engine)

    assert [row.metrics[f"gpu/{k}_ms"] for k in ("upload", "compute", "download")] == [
        2,
        compute_ms,
        1,
    ]
    assert any("asynchronous" in warning for warning in row.warnings) == flagged


def test_a_busy_machine_is_flagged():
    assert timed(PlannedEngine(), other_cores=0.05).warnings == ()
    assert timed(PlannedEngine(), other_cores=90).warnings == (
        "The machine was busy: other work took 90.0 cores.",
    )


@pytest.mark.parametrize(
    ("call_ms", "budget", "samples"),
    [
        (125, {}, 100),
        (1000 / 256, {}, 256),
        (1000, {}, 30),
        (8000, {}, 10),
        (125, {"seconds": 60}, 480),
    ],
)
def test_the_number_of_samples_suits_the_model(call_ms, budget, samples):
    row = timed(PlannedEngine(lambda number: call_ms), **budget)

    assert row.metrics["latency/samples"] == samples
    assert any("p99" in warning for warning in row.warnings) == (samples < 100)


def test_a_soak_stores_every_nth_sample_and_measures_all(monkeypatch):
    monkeypatch.setattr(measuring, "_MOST_STORED_SAMPLES", 100)
    row = timed(PlannedEngine(), samples=950)

    assert (row.metrics["latency/samples"], row.sample_stride, len(row.samples_ms)) == (950, 10, 95)


def test_reading_the_sensors_is_not_timed():
    engine, pauses = PlannedEngine(), []

    def pause():
        pauses.append(engine.now())
        engine.seconds += 0.1

    samples = time_calls(lambda number: engine.work(), Budget(200), engine.now, pause)

    assert max(samples) == approx(10)
    assert len(pauses) == 4
