"""Dask arrays, on a cluster of local processes."""

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose

import flowgraph as fg
from flowgraph.running.patterns import read_patterns
from flowgraph.running.snapshot import Snapshot

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 4)) * [1, 10, 100, 1]
D = np.column_stack([np.tanh(X[:, 0] * X[:, 3]), X[:, 1] / 10])


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, memory_limit="700MB", **options
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def trained(x, d, **options):
    net = fg.layered([4, 5, 2])
    fg.train(net, x, d, **{"epochs": 8} | options)
    return net.weights


@pytest.mark.parametrize("delay", [0, 1])
def test_the_gradient_equals_the_local_one(client, delay):
    net = fg.topologies.fully_recurrent(4, 3, 2, delay=delay)
    x, d = (a.reshape(60, 5, -1) if delay else a for a in (X, D))
    remote = fg.gradient(
        net, da.from_array(x, chunks=3 if delay else (70, 2)), da.from_array(d), mask=d > 0
    )
    local = fg.gradient(net, x, d, mask=d > 0)
    assert remote.cost == pytest.approx(local.cost, rel=1e-12)
    assert_allclose(remote.vector, local.vector, rtol=1e-10)


@pytest.mark.parametrize(
    "optimizer",
    [fg.optimizers.Robust(fg.optimizers.AdaptiveSteps()), fg.optimizers.LevenbergMarquardt(), None],
)
def test_training_equals_the_local_one(client, optimizer):
    x, d = np.tile(X, (3, 1)), np.tile(D, (3, 1))
    remote = trained(da.from_array(x, chunks=(500, 4)), da.from_array(d), optimizer=optimizer)
    assert_allclose(remote, trained(x, d, optimizer=optimizer), rtol=1e-6, atol=1e-9)


def test_a_selection_and_an_error_count_patterns_across_blocks():
    snapshot, items = Snapshot.of(fg.layered([4, 2])), np.array([0, 69, 70, 299])
    patterns = read_patterns(snapshot, da.from_array(X, chunks=(70, 4)), D, None, "quadratic")
    assert_allclose(
        np.vstack(patterns.select(items).map(lambda _, data: data.x, snapshot)), X[items]
    )
    bad = X.copy()
    bad[201, 2] = np.nan
    with pytest.raises(ValueError, match="x holds nan at pattern 201, column 2"):
        fg.gradient(fg.layered([4, 2]), da.from_array(bad, chunks=(70, 4)), D)


def test_a_worker_killed_during_training_changes_nothing(client):
    def kill(progress):
        if progress.epoch == 3:
            next(iter(client.cluster.workers.values())).process.process._process.kill()

    x, rule = da.from_array(X, chunks=(70, 4)), fg.optimizers.Robust(fg.optimizers.AdaptiveSteps())
    assert_allclose(trained(x, D, optimizer=rule, callback=kill), trained(X, D, optimizer=rule))


def test_data_larger_than_a_workers_memory_trains(client):
    x = da.random.default_rng(0).random((1_000_000, 100), chunks=(25_000, 100))
    assert x.nbytes > 700e6
    history = fg.train(
        fg.layered([100, 1]), x, x[:, :1], optimizer=fg.GradientDescent(1e-8), epochs=2
    )
    assert history.cost[2] < history.cost[1] < history.cost[0]


def test_restarts_and_grid_search_run_on_the_cluster(client):
    from sklearn.model_selection import GridSearchCV

    from flowgraph.sklearn import NetworkRegressor

    def run():
        search = GridSearchCV(NetworkRegressor(), {"hidden": [(2,), (3,)]}, cv=2).fit(X, D[:, 1])
        return trained(X, D, optimizer=fg.optimizers.LBFGS(), restarts=3), search.cv_results_[
            "mean_test_score"
        ]

    with joblib.parallel_config("dask"):
        remote = run()
    for got, expected in zip(remote, run()):
        assert_allclose(got, expected, rtol=1e-6)


def test_pruning_equals_the_local_one_and_growth_is_refused():
    net, remote = fg.layered([4, 2, 2]), (da.from_array(X), da.from_array(D))
    fg.train(net, X, D, epochs=5)
    there, here = (fg.prune(net, *data, size=0.8, epochs=2) for data in (remote, (X, D)))
    assert there.size == here.size and len(here.size) > 2
    assert_allclose(there.network.weights, here.network.weights, rtol=1e-6)
    with pytest.raises(ValueError, match=r"in memory: pass x.compute\(\)"):
        fg.cascade_correlation(*remote)
