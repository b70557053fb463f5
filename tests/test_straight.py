"""A network's own code: the same laws hold for it, and only long jobs get it."""

import math

import numpy as np
import oracle
import pytest
import test_laws as laws
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

import flowgraph as fg
from flowgraph.derivatives import forward_mode
from flowgraph.engine import execute
from flowgraph.engine.own_code import straight
from flowgraph.errors import NumericalError
from flowgraph.testing import problems

few = settings(max_examples=settings().max_examples // 12)


@pytest.fixture
def made(monkeypatch):
    """The lanes of each code that is compiled."""
    lanes, code = [], straight.OwnCode
    monkeypatch.setattr(
        straight, "OwnCode", lambda t, *a, **k: lanes.append(t.lanes) or code(t, *a, **k)
    )
    return lanes


@pytest.fixture
def always(monkeypatch, made):
    monkeypatch.setattr(execute, "REPAYING_STEPS", 0)
    yield
    assert made


@pytest.mark.parametrize(
    "law",
    [
        laws.test_signals_match_the_plain_evaluator,
        laws.test_the_transposed_network_is_the_adjoint,
        laws.test_literal_graphs_engine_and_numerical_derivative_agree,
    ],
)
@few
@given(problem=problems(loops=False).filter(lambda problem: problem[0].sequential))
def test_the_laws_hold(always, law, problem):
    law.hypothesis.inner_test(problem)


def pendulum(u, q=fg.State(0.3), v=fg.State(0.0), c=0.3, g=2.0):
    return {"q": v, "v": u - c * v - g * np.sin(q), "angle": q, "speed": v}


@pytest.mark.parametrize(
    ("cost", "dtype", "lengths"),
    [
        ("quadratic", "float64", [40]),
        ("softmax", "float64", [7, 30, 1]),
        ("logistic", "float32", [9, 3] * 4),
    ],
)
def test_both_ways_agree_on_costs_masks_states_and_lengths(cost, dtype, lengths, monkeypatch, made):
    net, rng = fg.from_function(pendulum, dt=0.1), np.random.default_rng(0)
    x, d = ([rng.random((n, width)) for n in lengths] for width in (1, 2))
    mask = [rng.integers(3, size=(n, 2)) for n in lengths]
    state, results = {"q": rng.random(len(lengths))}, []
    for steps in math.inf, 0:
        monkeypatch.setattr(execute, "REPAYING_STEPS", steps)
        g = fg.compile(net, dtype).gradient(x, d, cost=cost, mask=mask, state=state, inputs=True)
        results.append(np.concatenate([[g.cost], g.vector, g.state, *g.inputs], axis=None))
    assert len(made) == 1
    assert_allclose(*results, atol=1e-11 if dtype == "float64" else 1e-4)


def test_frozen_gains_and_own_functions_are_not_mixed_up_between_networks(always):
    x = np.linspace(-1, 1, 9)[None, :, None]
    for gain, power in (1, 2), (-1, 2), (0.5, 2), (1, 3):
        own = fg.Nonlinearity("own", lambda s, p=power: s**p, lambda s, p=power: p * s ** (p - 1))
        net = oracle.build("x", "y", ("x", "s", 0.4), ("s", "y", own), ("y", "old", "z"))
        net.add_gain("old", "s", gain, trainable=False)
        y = [0.0]
        for value in x.ravel():
            y.append((0.4 * value + gain * y[-1]) ** power)
        assert_allclose(fg.forward(net, x).outputs.ravel(), y[1:], atol=1e-14)
        assert fg.check_gradient(net, x, x).error < 1e-5


def test_failures_are_named(always):
    net = oracle.build(
        "x", "y", ("x", "s", 1), ("s", "y", "log"), ("s", "old", "z"), ("old", "s", 1)
    )
    x = np.ones((2, 9, 1))
    x[1, 4] = -9
    with pytest.raises(NumericalError, match="'y' is nan for sequence 1, step 4"):
        fg.gradient(net, x, x)
    # A sequence that has ended would meet the logarithm of a negative number if it went on.
    assert np.isfinite(fg.gradient(net, [[3, -2], [1] * 9], [[0, 0], [0] * 9]).vector).all()
    x[1, 4] = np.inf
    with pytest.raises(ValueError, match="x holds inf at sequence 1, step 4"):
        fg.forward(net, x)
    with pytest.raises(ValueError, match="d holds inf at sequence 1, step 4"):
        fg.gradient(net, np.ones_like(x), x)


def test_only_a_long_job_is_compiled_and_results_do_not_depend_on_what_ran_before(made):
    sos, x = signal.butter(6, 0.2, output="sos"), np.random.default_rng(0).normal(size=70_000)
    net = fg.filters.cascade(sos)
    short = fg.forward(net, x[:9000]).outputs
    fg.compile(net).gradient(x[:500], x[:500])
    assert not made
    assert_allclose(fg.forward(net, x).outputs[:, 0], signal.sosfilt(sos, x), atol=1e-12)
    assert_allclose(fg.compile(net).forward(x[:9000]).outputs, short, atol=1e-12)
    assert made == [1]
    assert_array_equal(fg.forward(net, x[:9000]).outputs, short)


def test_the_signals_of_a_chaotic_run_are_those_that_gave_its_outputs(made):
    def lorenz(x=fg.State(1.0), y=fg.State(1.0), z=fg.State(1.0), s=10.0, r=28.0, b=2.7):
        return {"x": s * (y - x), "y": x * (r - z) - y, "z": x * y - b * z, "seen": x}

    run = fg.compile(fg.from_function(lorenz, dt=0.02)).forward(steps=9000)
    assert_array_equal(run["x"], run.outputs[..., 0])
    assert run["z"].max() > 30 and len(made) == 2


@few
@given(problem=problems(loops=False).filter(lambda p: p[0].sequential and p[0].free_branches))
def test_forward_derivatives_agree_with_the_oracle(always, problem):
    net, x, d = problem
    errors = 2 * (oracle.outputs(net, x) - d)
    slopes = np.tensordot(errors, fg.derivatives.jacobian(net, x), 3)
    assert_allclose(slopes, oracle.gradient(net, x, d), **laws.CLOSE)


@pytest.mark.parametrize("steps", [math.inf, 0])
@pytest.mark.parametrize("block", [100, 5000])
def test_forward_derivatives_of_many_weights_and_records_in_blocks(steps, block, monkeypatch):
    monkeypatch.setattr(execute, "REPAYING_STEPS", steps)
    monkeypatch.setattr(forward_mode, "_BLOCK", block)
    net, rng = fg.topologies.fully_recurrent(2, 3, 2), np.random.default_rng(0)
    x = [rng.normal(size=(n, 2)) for n in rng.integers(1, 12, 9)]
    assert_allclose(fg.derivatives.rtrl(net, x, x).vector, fg.gradient(net, x, x).vector)


def test_a_long_training_gets_code_at_the_same_point_in_every_run(made):
    x, results = np.random.default_rng(0).normal(size=1000), []
    for epochs in 10, 60, 60:
        net = fg.from_function(pendulum, dt=0.1)
        fg.train(net, x, np.zeros((1000, 2)), optimizer=fg.optimizers.Adam(0.001), epochs=epochs)
        results.append(net.weights)
        assert bool(made) == (epochs > 10)
    assert_array_equal(*results[1:])


def test_signals_of_long_runs_stay_those_of_their_own_x():
    program, x = fg.compile(fg.filters.direct_form([1], [1, -0.5])), np.zeros(140_000)
    runs = []
    for value in range(4):
        x[:] = value
        program.forward(-x)
        runs.append(program.forward(x))
    assert [run["x"][-1] for run in runs] == [0, 1, 2, 3]
