"""`max_time`, on a clock that counts the solver's steps instead of seconds."""

import contextlib
import itertools
import re
from types import SimpleNamespace

import numpy as np
import pytest

import fastsvm
from fastsvm._runtime import monitor
from fastsvm._solver.gradient import CachedUpdater
from tests.reference import blobs, data_for, forced, kkt_gap, machine, values


@pytest.fixture
def clock(monkeypatch):
    """Makes a second of each million kernel entries that a large problem asks for."""
    now, add_rows = [0.0], CachedUpdater._add_rows

    def timed_rows(self, requests, work):
        for part in np.array_split(requests, 1 + len(requests) // 50):
            now[0] += len(part) * len(self._ids) / 1e6
            add_rows(self, part.copy(), work)

    monkeypatch.setattr(CachedUpdater, "_add_rows", timed_rows)
    monkeypatch.setattr(monitor.Monitor, "seconds", property(lambda _: now[0]))
    # A problem that is one working set asks for no rows, and would take no time on this clock.
    monkeypatch.setattr("fastsvm._solver.method.Method.one_set_limit", 200)
    return now


@pytest.mark.parametrize(
    ("name", "classes"),
    [("SVC", 2), ("SVC", 3), ("NuSVC", 2), ("SVR", 2), ("NuSVR", 2), ("OneClassSVM", 2)],
)
def test_a_stopped_fit_is_on_time_and_nearly_as_good(name, classes, clock):
    X, y = data_for(name, 16_000, k=classes)
    whole = forced(machine(name), batch=False).fit(X, y)
    limit, clock[0] = clock[0] / 4, 0.0
    with pytest.warns(fastsvm.ConvergenceWarning, match=r"max_time.* random \d+ of the 16000 rows"):
        stopped = forced(machine(name, max_time=limit), batch=False).fit(X, y)
    assert clock[0] <= 1.1 * limit + 1 and not stopped.fit_stats_.converged
    np.testing.assert_array_equal(stopped.support_vectors_, X[stopped.support_])
    leeway = 0.15 if "SVR" in name else 0
    assert np.mean(abs(stopped.predict(X[:3000]) - whole.predict(X[:3000])) <= leeway) > 0.93


def test_a_generous_limit_changes_nothing(clock):
    X, y = blobs(9000)
    whole = fastsvm.SVC().fit(X, y)
    limit, clock[0] = 3 * clock[0], 0.0
    np.testing.assert_array_equal(
        values(fastsvm.SVC(max_time=limit).fit(X, y), X), values(whole, X)
    )


def test_warm_starts_go_on_from_a_stopped_fit():
    X, y = blobs(9000)
    with pytest.warns(fastsvm.ConvergenceWarning, match="max_time"):
        model = fastsvm.SVC(max_time=0, warm_start=True).fit(X, y)
    assert kkt_gap(model.set_params(max_time=1e6).fit(X, y), X, y) <= 1.1e-3


def test_a_fold_that_is_cut_short_warns():
    X, y = blobs(300)
    model = fastsvm.SVC(C=100, probability=True, random_state=0, warm_start=True).fit(X, y)
    with pytest.warns(fastsvm.ConvergenceWarning, match="fold .* cut short by max_iter"):
        model.set_params(max_iter=5, tol=2e-3).fit(X, y)


@pytest.mark.parametrize(
    "model",
    [
        fastsvm.LinearSVC(),
        fastsvm.LinearSVR(),
        fastsvm.PrimalSVC(),
        fastsvm.PrimalSVC(solver="sgd"),
    ],
    ids=repr,
)
@pytest.mark.parametrize("steps", [0, 3])
def test_a_linear_fit_that_is_abandoned_leaves_a_sound_model(model, steps, monkeypatch, tmp_path):
    ticks = itertools.chain([0.0] * steps, itertools.repeat(9.0))
    monkeypatch.setattr(monitor.Monitor, "seconds", property(lambda _: next(ticks)))
    X, y = blobs(600, 5, k=3)
    with pytest.warns(fastsvm.ConvergenceWarning, match="max_time"):
        fastsvm.save(model.set_params(max_time=1, n_jobs=1).fit(X, y), tmp_path / "model")
    assert fastsvm.load(tmp_path / "model").predict(X).shape == (600,)


def test_progress_shows_the_users_tol_and_the_time_left(monkeypatch, capsys):
    monkeypatch.setattr(monitor.ProgressLine, "is_due", lambda *_: True)
    fastsvm.SVC(tol=2e-3, verbose=True).fit(*blobs(40_000))
    shown = capsys.readouterr().err
    assert set(re.findall(r"tol ([\d.]+)", shown)) == {"0.002"} and " s left" in shown


def test_a_subsample_keeps_the_rows_that_carry_the_weight(clock):
    X = np.random.RandomState(0).randn(16_000, 6)
    y, weights = X[:, 0] > 1, np.ones(16_000)
    y[:3], X[:3, 0], weights[:3] = True, -2, 3000
    with pytest.warns(fastsvm.ConvergenceWarning, match="random"):
        assert fastsvm.SVC(max_time=5).fit(X, y, weights).predict(X[:3]).all()


def noisy(rows, width=20):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, width))
    return X, X[:, 0] * X[:, 1] + X[:, 2] + 0.5 * random.normal(size=rows)


def stopped(model, *data):
    with pytest.warns(fastsvm.ConvergenceWarning, match="random"):
        return model.fit(*data)


def test_a_subsample_keeps_probabilities_calibrated_under_class_weights(clock):
    X, signal = noisy(40_000)
    model = fastsvm.SVC(class_weight="balanced", probability=True, random_state=0, max_time=60)
    chances = stopped(model, X, signal > 2.8).predict_proba(X[:4000])[:, 1]
    assert chances.mean() == pytest.approx(np.mean(signal > 2.8), rel=0.3)


def test_a_subsample_with_a_small_c_is_not_constant(clock):
    X, signal = noisy(200_000)
    model = stopped(fastsvm.SVC(C=0.003, max_time=30), X, signal > 0.5)
    assert model.score(X[:4000], signal[:4000] > 0.5) > 0.75


def test_heavy_rows_keep_their_whole_weight(clock):
    X = np.random.RandomState(0).randn(40_000, 6)
    y, weights = X[:, 0] > 1, np.ones(40_000)
    y[:30], X[:30, 0], weights[:30] = True, -2, 100
    assert stopped(fastsvm.SVC(C=0.05, max_time=10), X, y, weights).predict(X[:30]).mean() > 0.8


def test_a_subsample_with_a_large_c_does_not_overfit(clock):
    X, signal = noisy(24_000, 8)
    y = signal > 0.5
    model = stopped(fastsvm.SVC(C=100, max_time=40), X[:20_000], y[:20_000])
    assert model.score(X[20_000:], y[20_000:]) > 0.86  # the whole fit scores 0.875


def test_a_small_fit_that_is_stopped_far_from_its_end_is_replaced(monkeypatch):
    readings = itertools.chain([0.0] * 8, itertools.repeat(1.0))
    monkeypatch.setattr(monitor, "time", SimpleNamespace(perf_counter=lambda: next(readings)))
    monkeypatch.setattr(monitor, "compile_seconds", lambda: 0.0)
    monkeypatch.setattr(monitor.compile_clock, "running", contextlib.nullcontext)
    X, signal = noisy(3000, 5)
    model = stopped(fastsvm.SVC(C=1e4, max_time=1), X, signal > 0.5)
    assert model.score(X, signal > 0.5) > 0.8


@pytest.mark.parametrize("seconds", [0.1, 9.0])
def test_many_classes_cost_no_python_each_once_the_time_is_up(seconds, monkeypatch):
    monkeypatch.setattr(monitor.Monitor, "seconds", property(lambda _: seconds))
    monkeypatch.setattr("fastsvm._solver.driver.Solver.solve_job", None)
    with pytest.warns(fastsvm.ConvergenceWarning, match="max_time"):
        fastsvm.SVC(max_time=0, max_iter=1).fit(*blobs(400, k=80))


def test_progress_says_when_it_fits_a_subsample(clock, capsys):
    with pytest.warns(fastsvm.ConvergenceWarning, match="random"):
        fastsvm.SVC(max_time=5, verbose=True).fit(*blobs(16_000, 6, sep=0.3))
    shown = capsys.readouterr().err
    assert re.search(r"a subsample of \d+ of the 16000 rows", shown)
    assert "kept the model of a subsample" in shown and "gap inf" not in shown


def test_the_time_left_follows_the_work_done_and_not_the_count_of_problems(monkeypatch, capsys):
    monkeypatch.setattr(monitor.ProgressLine, "is_due", lambda *_: True)
    monkeypatch.setattr(monitor.Monitor, "seconds", 0.0)
    watch = monitor.Monitor(verbose=True)
    watch.expect(100, effort=40)
    for effort, seconds, forecast in (1, 3.0, "3.0 s$"), (19, 10.0, "roughly 10 s left"):
        watch.begin(effort)
        watch.finish()
        watch.seconds = seconds
        watch.report(0.5)
        assert re.search(forecast, capsys.readouterr().err.strip())
