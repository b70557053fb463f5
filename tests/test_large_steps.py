"""Large networks on a few items: narrow tiles, steps that threads share, and folded sums."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_engine import assert_right, wide_and_sparse

import flowgraph as fg
from flowgraph.engine import execute, job, plan, team, workers
from flowgraph.errors import NumericalError
from flowgraph.running.folding import Folding


@pytest.fixture
def large(monkeypatch):
    """Makes small networks count as large, and gives the threads that have shared a step."""
    teams, helping = [], team.helping
    monkeypatch.setattr(team, "helping", lambda count: teams.append(count) or helping(count))
    for owner, name in (execute, "_NARROW_BYTES"), (job, "_WORK_PER_THREAD"), (team, "PART"):
        monkeypatch.setattr(owner, name, 8)
    monkeypatch.setattr(plan.Plan, "sparse", True)
    fg.set_threads(3)
    yield teams
    fg.set_threads(None)


@pytest.mark.parametrize(("count", "dtype"), [(1, "float64"), (2, "float64"), (3, "float32")])
def test_narrow_tiles_in_parts(count, dtype, large):
    assert_right(wide_and_sparse([70, 41], "tanh", "delayed", 0), (count, 7), dtype)
    assert_right(wide_and_sparse([70, 41], "arctan", False, 1), (count,), dtype)
    assert_right(fg.layered([19, 53, 35, 2], shortcuts=True), (count,), dtype)
    assert_right(fg.topologies.fully_recurrent(3, 37, 2), (count, 6), dtype)
    assert set(large) == {2}


def test_results_repeat_whoever_takes_a_part(large, monkeypatch):
    program = fg.compile(wide_and_sparse([200, 200], "tanh", "delayed", 0))
    x, d = (np.random.default_rng(0).normal(size=(2, 30, width)) for width in (3, 200))
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: program.gradient(x, d).vector, range(12)))
    monkeypatch.setattr(workers, "_idle", [])
    monkeypatch.setattr(workers.Worker, "wake", lambda self: None)
    for vector in results:
        assert_array_equal(vector, program.gradient(x, d).vector)
    assert len(large) == 24


def shared_strengths(units=9):
    """Each unit hears two sums of fixed gains, which often have a source in common."""
    net, rng = fg.Network(), np.random.default_rng(0)
    net.add_input("x")
    for i in range(units):
        net.add_unit(i, "tanh", bias=rng.normal())
        net.connect("x", i, rng.normal())
        net.add_delay(i, ("old", i), initial=0.3)
    for i, kind in np.ndindex(units, 2):
        for j in rng.choice(units, 2, replace=False).tolist():
            net.add_gain(("old", j), ("from", kind, i), rng.normal(), trainable=False)
        net.add_gain(("from", kind, i), net.sum_of(i), 0.4, tie=kind or None)
    for node in 0, ("from", 0, 1):
        net.add_output(node)
    return net


def test_folded_sums_leave_signals_and_gradients_as_they_are(monkeypatch):
    monkeypatch.setattr(Folding, "FEWEST", 2)
    net, x = shared_strengths(), np.linspace(-1, 1, 10).reshape(2, 5, 1)
    assert_right(net, (3, 5))
    assert 2 <= len(net) - len(fg.compile(net)._snapshot._folded[0].wiring.nodes) < 17
    run, expected = fg.forward(net, x), oracle.signals(net, x)
    for node in net:
        assert_allclose(run[node], expected[node], atol=1e-12)
    tail = fg.forward(net, x[:, 2:], state=fg.forward(net, x[:, :2]).state)
    assert_allclose(tail.outputs, run.outputs[:, 2:])
    net.add_nonlinear(3, "root", "log")
    net.add_output("root")
    with pytest.raises(NumericalError, match="node 'root' is nan"):
        fg.forward(net, 99 * x)
