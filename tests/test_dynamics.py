import numpy as np
import oracle
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from oracle import build
from scipy import signal
from scipy.integrate import quad, solve_ivp
from scipy.optimize import brentq

import flowgraph as fg
from flowgraph.analysis import (
    continuous_time,
    lagging,
    lyapunov,
    simulate,
    stability,
    stable_states,
    time_constants,
)
from flowgraph.recurrent import symmetric
from flowgraph.testing import problems

W = np.array([[0.5, -2.0, 0.3], [1.5, 0.2, -0.7], [0.4, 1.0, -0.6]])
B, TAU = np.array([0.8, -0.3, 0.1]), np.array([0.5, 1.0, 3.0])
ECHO = build("x", "y", ("x", "y", "z"))


def units(w, b, function="tanh"):
    """Units 0, 1, ... with s = w·y + b·x, all of them outputs."""
    net = build("x", "")
    for i in range(len(w)):
        net.add_unit(i, function, bias=None)
        net.add_output(i)
        net.connect("x", i, b[i])
    for (i, j), weight in np.ndenumerate(w):
        net.connect(j, i, weight)
    return net


def same_values(a, b, atol):
    """Compare sets of eigenvalues through their polynomials, which repeated ones do not upset."""
    np.testing.assert_allclose(np.poly(a), np.poly(b), atol=atol)


def test_the_simulation_converges_to_the_differential_equation():
    start, tau = [0.9, -0.5, 0.0], dict(enumerate(TAU))
    exact = solve_ivp(
        lambda t, y: (np.tanh(W @ y + B) - y) / TAU, (0, 6), start, rtol=1e-10, dense_output=True
    )

    def error(dt):
        run = simulate(units(W, B), [[1.0]], 6, tau=tau, state=start, dt=dt)
        np.testing.assert_array_equal(run.states, run.signals.outputs)
        return abs(run.states[0] - exact.sol(run.times).T).max()

    assert error(None) < 0.01
    assert error(1e-4) == pytest.approx(error(1e-3) / 10, rel=0.05)


def test_the_backpropagation_network_follows_the_transposed_equation():
    net, x, tau = units(W, B), [[1.0], [-2.0]], dict(enumerate(TAU))
    run = fg.backpropagate(net, x, np.zeros((2, 3)))
    errors = 2 * run.signals.outputs
    course = simulate(run.back, errors, 40, tau=tau, dt=2e-3)
    for k, y in enumerate(run.signals.outputs):
        matrix = ((1 - y**2)[:, None] * W).T - np.eye(3)
        exact = solve_ivp(
            lambda t, e, m=matrix, k=k: (m @ e + errors[k]) / TAU,
            (0, 40),
            np.zeros(3),
            t_eval=course.times,
            rtol=1e-9,
        )
        np.testing.assert_allclose(course.states[k], exact.y.T, atol=5e-3)
    for i in range(3):
        np.testing.assert_allclose(course.signals[i, "sum"][:, -1], run.errors[i, "sum"], atol=1e-5)


@settings(max_examples=settings().max_examples // 3)
@given(problems(delays=False, max_nodes=5))
def test_the_simulation_ends_where_forward_settles(problem):
    net, x, _ = problem
    assume(lagging(net))
    ends = simulate(net, x, 60, dt=0.2).signals.outputs[:, -1]
    np.testing.assert_allclose(ends, oracle.outputs(net, x), atol=1e-8)


def test_eigenvalues_are_those_of_the_system_matrix():
    net, x = units(W, B), [[1.0], [-2.0]]
    report = stability(net, x, tau=dict(enumerate(TAU)))
    for found, y in zip(report.eigenvalues, oracle_fixed_points(x)):
        matrix = ((1 - y**2)[:, None] * W - np.eye(3)) / TAU[:, None]
        same_values(found, np.linalg.eigvals(matrix), 1e-7)
        assert found[0].real == found.real.max()
    assert report and report.nodes == [0, 1, 2]


def oracle_fixed_points(x):
    for (value,) in x:
        flow = solve_ivp(
            lambda t, y, v=value: np.tanh(W @ y + B * v) - y,
            (0, 200),
            np.zeros(3),
            rtol=1e-11,
            atol=1e-12,
        )
        yield flow.y[:, -1]


@settings(max_examples=settings().max_examples // 2)
@given(problems(delays=False, max_nodes=5), st.integers(0, 9))
def test_both_networks_have_the_same_eigenvalues(problem, seed):
    net, x, d = problem
    tau = dict(zip(lagging(net), np.random.default_rng(seed).uniform(0.5, 2, len(net))))
    back = fg.transpose(fg.linearize(net, fg.forward(net, x)))
    ours, theirs = stability(net, x, tau=tau), stability(back, d, tau=tau)
    assert ours.nodes == theirs.nodes and ours and theirs
    for a, b in zip(ours.eigenvalues, theirs.eigenvalues):
        same_values(a, b, 1e-6)


@pytest.mark.parametrize("function", [None, "identity", "tanh"])
@pytest.mark.parametrize("gain", [-30, -9, -7, -2, 0.9, 1.1])
def test_the_report_agrees_with_the_engine(gain, function):
    """A ring of three lags is stable for loop gains from -8 to 1, and a plain one below 1."""
    net = build([0], [0], *((k, (k, "s"), gain if k == 0 else 1) for k in range(3)))
    for k in range(3):
        if function:
            net.add_nonlinear((k, "s"), (k + 1) % 3, function)
        else:
            weight = net[k][k, "s"]["weight"]
            net.remove_node((k, "s"))
            net.add_gain(k, (k + 1) % 3, weight)
    stable = gain < 1 and (gain > -8 or not function)
    assert bool(stability(net, [[0.0]])) == stable
    if stable:
        assert fg.forward(net, [[0.0]]).outputs.item() == 0
    else:
        with pytest.raises(fg.ConvergenceError):
            fg.forward(net, [[0.0]])


def test_a_filter_and_its_transpose_have_the_designed_poles():
    net = fg.filters.direct_form(*signal.butter(5, 0.3))
    expected = np.sort_complex(signal.butter(5, 0.3, output="zpk")[1])
    for form in net, fg.transpose(net):
        (poles,) = (report := stability(form)).eigenvalues
        np.testing.assert_allclose(np.sort_complex(poles), expected, atol=1e-10)
        assert report and (np.diff(abs(poles)) <= 0).all()


@pytest.mark.parametrize("gain", [-0.6, -0.5, 0.4, 0.5])
def test_poles_with_a_loop_that_settles_and_two_delays_of_one_node(gain):
    """y = y/2 + gain·y[t-1], in two halves."""
    delays = [("y", "a", "z"), ("y", "b", "z"), ("a", "y", gain / 2), ("b", "y", gain / 2)]
    report = stability(build("", "", ("y", "y", 0.5), *delays))
    assert report.nodes == ["y"] and report.eigenvalues.item() == pytest.approx(2 * gain)
    assert bool(report) == (abs(gain) < 0.5) and f"modulus {abs(2 * gain):g}" in str(report)


def test_poles_and_response_at_operating_points():
    """y = x + 0.9·y[t-1] - 0.1·y[t-1]³ rests at y = 1 for x = 0.2, and at 2 for x = 1."""
    links = ("x", "y", 1), ("y", "old", "z"), ("old", "y", 0.9), ("old", "c", "cube")
    net, x = build("x", "y", *links, ("c", "y", -0.1)), np.ones((2, 500, 1)) * [[[0.2]], [[1]]]
    state, poles = fg.forward(net, x).state, np.array([0.6, -0.3])
    for steps in 1, 5:
        linear = fg.linearize(net, fg.forward(net, x[:, :steps], state=state))
        np.testing.assert_allclose(stability(linear).eigenvalues[:, 0], poles)
        np.testing.assert_allclose(fg.transfer(linear, 1j).ravel(), 1 / (1 - poles / 1j))
    with pytest.raises(fg.NetworkError, match=r"state=forward.* operating point"):
        fg.transfer(fg.linearize(net, fg.forward(net, x)), 1j)


def test_time_constants_can_decide_stability():
    net = units(np.array([[1.5, -2.0], [2.0, -0.5]]), [0, 0])
    assert stability(net, [[0.0]])
    assert not stability(net, [[0.0]], tau={0: 0.1})
    assert not len(stable_states(net, [0.0], [[0.1, 0.0]], tau={0: 0.1}))


def test_each_pattern_gets_its_own_verdict_and_marginal_is_not_stable():
    net = units(np.array([[2.0]]), [1])
    assert stability(net, [[0.0], [1.0]]).stable.tolist() == [False, True]
    assert stability(net, [[0.0]], state=[0.9575]).stable.tolist() == [True]
    assert not stability(build("a", "a", ("a", "b", 0.1), ("b", "a", 10)), [[0.0]])


@settings(max_examples=settings().max_examples // 3)
@given(st.sampled_from(["tanh", "logistic", "arctan", "scaled_arctan"]), st.integers(0, 10**6))
def test_the_lyapunov_function_never_rises(function, seed):
    rng, net = np.random.default_rng(seed), symmetric(2, 4, 2, function)
    net.randomize(seed, scale=rng.uniform(1, 15))
    x, tau = rng.normal(size=(3, 2)), dict(zip(lagging(net), rng.uniform(0.3, 3, 6)))
    start = fg.nonlinearities.nonlinearity(function)(3 * rng.normal(size=(3, 6)))
    energy = lyapunov(net, x, simulate(net, x, 5, tau=tau, state=start).states)
    assert np.diff(energy).max() < 1e-12
    assert (energy[:, -1] < energy[:, 0]).all()


@pytest.mark.parametrize("function", ["tanh", "logistic", "arctan", "scaled_arctan"])
def test_the_lyapunov_function_is_the_chapters(function):
    w, a, b = W + W.T, np.array([0.2, 0.5, 0.9]), np.array([0.6, 0.1, 0.3])

    def inverse(y):
        return brentq(lambda s: oracle.FUNCTIONS[function](s) - y, -30, 30)

    rise = sum(quad(inverse, *ends)[0] for ends in zip(a, b))
    rise += (a @ w @ a - b @ w @ b) / 2 + 2 * B @ (a - b)
    found = lyapunov(units(w, B, function), [[2.0]], [[a, b]])
    assert np.diff(found).item() == pytest.approx(rise)


def test_the_search_finds_stored_patterns_and_their_negatives():
    stored = np.array([[1, 1, 1, 1, -1, -1, -1, -1], [1, 1, -1, -1, 1, 1, -1, -1]])
    net = units(stored.T @ stored / 4, np.zeros(8))
    found = stable_states(net, [0.0])
    assert {*map(tuple, np.sign(found.states))} == {*map(tuple, [*stored, *-stored])}
    assert len(found) == 4 and (found.eigenvalues.real < 0).all()
    np.testing.assert_allclose(abs(found.outputs), brentq(lambda y: np.tanh(2 * y) - y, 0.1, 1))
    assert (np.diff(np.bincount(found.reached)) <= 0).all()
    given_starts = stable_states(net, [0.0], [0.1 * stored[1], np.zeros(8)])
    assert given_starts.reached.tolist() == [0, -1]
    np.testing.assert_array_equal(np.sign(given_starts.states), stored[1:])


def test_the_search_survives_divergence():
    net = build("s", "y", ("s", "y", "square"), ("y", "s", 1))
    found = stable_states(net, [0.0], [[0.5], [1.5]])
    assert found.reached.tolist() == [0, -1] and abs(found.states).max() < 1e-8


def test_continuous_time_keeps_weights_in_order_and_has_exact_gradients():
    net, tau = fg.topologies.fully_recurrent(1, 2, 1, delay=0), {"h1": 0.3, "h2": 2.0, "o1": 1.0}
    fixed = continuous_time(net, 0.1, tau=tau, initial={"h1": 0.5})
    free = continuous_time(
        net, 0.1, tau=tau, initial={"h1": 0.5}, train_tau=True, train_initial=True
    )
    np.testing.assert_array_equal(fixed.weights, net.weights)
    np.testing.assert_array_equal(free.weights[:-6], net.weights)
    assert time_constants(fixed) == pytest.approx(tau) and time_constants(free) == pytest.approx(
        tau
    )
    x, d = np.random.default_rng(0).normal(size=(2, 12, 1))
    np.testing.assert_allclose(fg.forward(free, x).outputs, fg.forward(fixed, x).outputs)
    np.testing.assert_allclose(fg.gradient(free, x, d).vector, oracle.gradient(free, x, d))


def test_training_on_a_trajectory_recovers_the_time_constants():
    x = np.repeat(np.random.default_rng(0).normal(size=12), 20)
    d = fg.forward(continuous_time(units(W, B), 0.1, tau=dict(enumerate(TAU))), x).outputs
    student = continuous_time(units(0.7 * W, 0.7 * B), 0.1, train_tau=True)
    fg.train(student, x, d, optimizer=fg.optimizers.LevenbergMarquardt(), epochs=60)
    np.testing.assert_allclose(list(time_constants(student).values()), TAU, rtol=1e-6)
    np.testing.assert_allclose(student.weights[:-3], units(W, B).weights, atol=1e-6)


NET = units(W, B)
EVEN = units(W + W.T, B)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: simulate(NET, [[1]], 1, tau={1: -1}), ValueError, r"tau\[1\]=-1"),
        (
            lambda: simulate(NET, [[1]], 1, tau={"x": 1}),
            fg.errors.NotFoundError,
            "only for 0, 1, 2",
        ),
        (lambda: simulate(NET, [[1]], 1, tau=[1, 2, 3]), ValueError, "or a dict"),
        (lambda: simulate(NET, [[1]], 0), ValueError, "duration=0"),
        (lambda: simulate(NET, [[1]], 1e12), ValueError, "would store more than"),
        (lambda: simulate(NET, [[np.nan]], 1), ValueError, "x holds nan at pattern 0"),
        (lambda: simulate(NET, [[1]], 1, state=[1, 2]), ValueError, r"shape \(1, 3\)"),
        (lambda: simulate(build("x", "x"), [[1]], 1), fg.NetworkError, "nothing lags"),
        (lambda: stable_states(build("x", "x"), [1]), fg.NetworkError, "nothing lags"),
        (
            lambda: stability(fg.topologies.fully_recurrent(1, 1, 1), [[1]]),
            fg.NetworkError,
            "only a linear network has poles.* operating point",
        ),
        (lambda: simulate(ECHO, [[1]], 1), fg.NetworkError, "without delays"),
        (lambda: stability(ECHO, [[1]]), ValueError, "network alone"),
        (lambda: stability(NET), ValueError, "x is missing"),
        (
            lambda: stability(fg.linearize(fg.topologies.fully_recurrent(1, 1, 1))),
            fg.NetworkError,
            "is a symbol",
        ),
        (
            lambda: stability(fg.filters.direct_form(np.ones(2002), [1])),
            fg.NetworkError,
            "limit of 2,000",
        ),
        (lambda: stability(fg.layered([1, 2001]), [[1]]), fg.NetworkError, "limit of 2,000"),
        (lambda: stable_states(NET, [1], 0), ValueError, "starts=0"),
        (lambda: lyapunov(NET, [[1]], [[0, 0, 0]]), fg.NetworkError, "1 -> 0 has weight -2"),
        (lambda: lyapunov(EVEN, [[1]], [[0, 2, 0]]), ValueError, "state of 1 is 2.0"),
        (lambda: lyapunov(EVEN, [[1]], [0, 0, 0]), ValueError, "state has shape"),
        (lambda: lyapunov(units(W, B, "relu"), [[1]], [[0, 0, 0]]), fg.NetworkError, "bounded"),
        (lambda: time_constants(NET), fg.NetworkError, "continuous_time"),
    ],
)
def test_bad_requests_are_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()
