"""Loops without delays are right or refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import build
from scipy.integrate import solve_ivp
from scipy.optimize import brentq, fsolve

import flowgraph as fg


def units(matrix, function="tanh"):
    """y = S(matrix·y + x), with an input and an output at every unit."""
    net = fg.Network()
    for i in range(len(matrix)):
        net.add_unit(i, function, bias=None)
        net.add_input(net.sum_of(i))
        net.add_output(i)
    for (i, j), weight in np.ndenumerate(matrix):
        if weight:
            net.connect(j, i, weight)
    return net


def slope(net, x):
    """d(first output)/dx, from the backpropagation network."""
    o = fg.forward(net, x).outputs
    return fg.gradient(net, x, o - 0.5 * np.eye(o.shape[-1])[0], inputs=True).inputs


@pytest.mark.parametrize("gain", [0.5, 0.9, 0.999, 0.99999, -0.999, -1.0, -3.0, -1e3, -1e6])
@pytest.mark.parametrize("x", [1.0, 1e-30, -1e12])
def test_a_linear_loop_is_right_to_the_tolerance(gain, x):
    net = build("x", "y", ("x", "y", 1), ("y", "y", gain))
    assert fg.forward(net, [x]).outputs == pytest.approx(x / (1 - gain), rel=1e-9, abs=0)
    g = fg.gradient(net, [x], [0], inputs=True)
    assert g.inputs == pytest.approx(2 * x / (1 - gain) ** 2, rel=3e-9, abs=0)


@pytest.mark.parametrize("gain", [1.0, 1.001, 2.0])
@pytest.mark.parametrize("x", [1.0, 0.0, 1e-13])
def test_a_loop_gain_of_one_or_more_is_refused(gain, x):
    with pytest.raises(fg.ConvergenceError, match=r"loop through 'y'.*pattern 0 \(residual"):
        fg.forward(build("x", "y", ("x", "y", 1), ("y", "y", gain)), [x])


def test_strong_negative_feedback_settles():
    net = units([[-3]])
    assert fg.forward(net, [0.5]).outputs == pytest.approx(0.124836, abs=1e-6)
    assert slope(net, [[0.5]]) == pytest.approx(0.249014, abs=1e-6)
    for gain in 30, 1e3, 1e5:
        y = brentq(lambda y, k=gain: np.tanh(0.5 - k * y) - y, -1, 1, xtol=1e-18)
        assert fg.forward(units([[-gain]]), [0.5]).outputs == pytest.approx(y, rel=1e-9)


@pytest.mark.parametrize(
    "matrix",
    [
        [[0.9, 10], [-10, 0.9]],  # rings for long
        [[0.5, 3], [-3, 0.5]],  # stable only if sums have no RC circuit of their own
        [[-1000, 1], [1, 0.9]],  # stiff
        [[0.2, 1e-9], [1e-9, 0.9999]],  # a slow mode hides behind a fast one
        [[0.5, 1e4], [1e-6, 0.5]],  # far from normal
    ],
)
def test_hard_linear_loops(matrix):
    net, x = units(matrix, "identity"), np.array([[1.0, 0.0], [0.3, -0.7]])
    inverse = np.linalg.inv(np.eye(2) - matrix)
    for got, expected in zip(fg.forward(net, x).outputs, x @ inverse.T):
        assert_allclose(got, expected, rtol=0, atol=1e-9 * np.abs(expected).max())
    assert_allclose(slope(net, x), inverse[[0, 0]], rtol=0, atol=1e-8 * np.abs(inverse).max())


@pytest.mark.parametrize("feedback", [0.0, 0.9, -4.0])
def test_a_large_sparse_linear_loop_is_right_to_the_tolerance(feedback):
    """With -4, whole steps diverge in both directions."""
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(90, 90)) * (rng.random((90, 90)) < 0.06) / 4
    matrix[7, 7] = feedback
    net, x = units(matrix, "identity"), rng.normal(size=(11, 90))
    inverse = np.linalg.inv(np.eye(90) - matrix)
    for got, expected in zip(fg.forward(net, x).outputs, x @ inverse.T):
        assert_allclose(got, expected, rtol=0, atol=1e-9 * np.abs(expected).max())
    assert_allclose(slope(net, x), inverse[[0] * 11], rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("matrix", "x"),
    [([[2]], [0]), ([[0, -3], [-3, 0]], [0.4, 0.4]), ([[3, 1], [-2.5, 0]], [0, 0])],
)
def test_an_unstable_equilibrium_is_refused(matrix, x):
    with pytest.raises(fg.ConvergenceError, match="not stable"):
        fg.forward(units(matrix), [x])


def test_a_bistable_loop_falls_the_way_it_is_pushed():
    outputs = fg.forward(units([[2]]), [1e-12, -1e-12]).outputs
    assert_allclose(outputs.ravel(), [0.957504024, -0.957504024])


def test_the_error_names_loop_pattern_and_residual():
    x = np.full((40, 2), 9.0)
    x[35] = 0.01
    with pytest.raises(fg.ConvergenceError, match="does not settle for pattern 35") as caught:
        fg.gradient(units([[2, 3], [-3, 2]]), x, x)
    assert {0, 1} < set(caught.value.loop)
    assert caught.value.pattern == 35 and caught.value.residual > 0.01


def test_a_failure_in_the_backpropagation_network_is_an_error_too():
    lying = fg.Nonlinearity("lying", lambda s: s / 2, lambda s: 2.0)
    with pytest.raises(fg.ConvergenceError, match="of the backpropagation network"):
        fg.gradient(units([[1]], lying), [1], [0])


def test_a_failure_within_a_sequence_names_the_step():
    net = build("x", "y", ("x", "late", "z"), (fg.BIAS, "y", 1), ("p", "y", 1))
    net.add_product("p", ["late", "y"])
    with pytest.raises(fg.ConvergenceError, match="sequence 1, step 2"):
        fg.forward(net, [[[0.5], [0.5], [0.5]], [[0.5], [3], [0]]])


def test_float32_refuses_what_it_cannot_resolve():
    net = build("x", "y", ("x", "y", 1), ("y", "y", 0.9995))
    with pytest.raises(fg.ConvergenceError, match="float64 or a larger tolerance"):
        fg.compile(net, "float32").forward([1])
    loose = fg.compile(net, "float32", tolerance=1e-2).forward([1]).outputs
    assert loose == pytest.approx(2000, rel=1e-2)


def test_a_pattern_does_not_depend_on_its_batch():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(6, 6))
    program, x = fg.compile(units(matrix + matrix.T)), rng.normal(size=(45, 6)) * 3
    together = program.forward(x).outputs
    assert_array_equal(together, [program.forward(pattern).outputs for pattern in x])


@pytest.mark.parametrize("seed", range(30))
def test_random_loops_agree_with_an_ode_solver(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(2, 9)
    matrix, x = rng.normal(size=(size, size)) * (0.5 + seed % 5) / size**0.5, rng.normal(size=size)

    def field(y):
        return np.tanh(matrix @ y + x) - y

    end = solve_ivp(lambda _, y: field(y), (0, 400), 0 * x, "LSODA", rtol=1e-9, atol=1e-11).y[:, -1]
    if np.abs(field(end)).max() < 1e-7:
        expected = fsolve(field, end, xtol=1e-13, full_output=True)[0]
        assert_allclose(fg.forward(units(matrix), x).outputs, expected, rtol=0, atol=1e-9)
    else:
        with pytest.raises(fg.ConvergenceError):
            fg.forward(units(matrix), x)


def test_the_literal_backpropagation_network_keeps_the_units_dynamics():
    net, x = units([[0.5, 3], [-3, 0.5]]), [[0.1, 0.2]]
    run = fg.backpropagate(net, x, [[0, 0]])
    edge = 0, net.sum_of(1)
    assert run.derivative(*edge).sum() == pytest.approx(fg.gradient(net, x, [[0, 0]])[edge])
