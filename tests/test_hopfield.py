"""The RC circuit before the nonlinearity (figure C1.2.15a)."""

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import flowgraph as fg
from flowgraph.analysis import (
    continuous_time,
    hopfield,
    lagging,
    lyapunov,
    simulate,
    stability,
    stable_states,
)
from flowgraph.testing import assert_laws, problems

X = [[0.7]]


def circuit(scale=3):
    net = fg.topologies.fully_recurrent(1, 3, 1, delay=0)
    net.randomize(1, scale=scale)
    return net, lagging(net), [net.sum_of(unit) for unit in lagging(net)]


def courses(tau):
    """The sums in both forms, from the same start."""
    net, units, sums = circuit()
    after = simulate(net, X, 5, tau=dict(zip(units, tau)), dt=0.01)
    wanted = np.stack([after.signals[total] for total in sums], axis=-1)
    before = simulate(hopfield(net), X, 5, tau=dict(zip(sums, tau)), dt=0.01, state=wanted[:, 0])
    return before.states, wanted


def test_the_two_forms_agree_if_the_time_constants_are_equal_and_only_then():
    assert_allclose(*courses([1.5] * 4), atol=1e-12)
    assert abs(np.subtract(*courses([0.3, 1, 3, 1]))).max() > 0.05


def test_it_follows_hopfields_equation():
    (net, units, sums), tau = circuit(), np.array([0.3, 1, 3, 1])
    w, b = (
        np.array([[net.get_edge_data(j, i, {"weight": 0})["weight"] for j in js] for i in sums])
        for js in (units, ["x1", fg.BIAS])
    )
    run = simulate(hopfield(net), X, 4, tau=dict(zip(sums, tau)), dt=2e-4)

    def rate(t, s):
        return (w @ np.tanh(s) + b @ [0.7, 1] - s) / tau

    wanted = solve_ivp(rate, (0, 4), np.zeros(4), t_eval=run.times, rtol=1e-9, atol=1e-9).y
    assert_allclose(run.states[0], wanted.T, atol=1e-3)
    assert_allclose(run.signals["h2"], np.tanh(run.signals["h2", "sum"]), atol=1e-12)


@given(problems(delays=False, max_nodes=5))
def test_fixed_points_and_gradients_stay_the_same(problem):
    net, x, d = problem
    ours, theirs = (fg.gradient(form, x, d) for form in (net, hopfield(net)))
    assert_allclose([ours.cost, *ours.vector], [theirs.cost, *theirs.vector], 1e-7, 1e-7)


def test_both_forms_and_the_backpropagation_network_have_the_same_eigenvalues():
    net, units, sums = circuit(scale=1)
    moved, tau = hopfield(net), [0.3, 1, 3, 1]
    back = fg.transpose(fg.linearize(moved, fg.forward(moved, X)))
    assert lagging(net) == units and lagging(moved) == lagging(back) == sums
    assert lagging(hopfield(moved)) == sums
    wanted = stability(net, X, tau=dict(zip(units, tau))).eigenvalues
    for form in moved, back:
        assert_allclose(stability(form, X, tau=dict(zip(sums, tau))).eigenvalues, wanted, 1e-6)
    with pytest.raises(fg.NetworkError, match="call hopfield before linearize"):
        hopfield(back)


def test_symmetric_weights_lower_the_energy_with_any_time_constants():
    net = fg.recurrent.symmetric(1, 5, 1)
    net.randomize(scale=6)
    moved = hopfield(net)
    run = simulate(moved, X, 60, tau=dict(zip(lagging(moved), [0.3, 1, 3, 1, 2, 0.5])))
    energy = lyapunov(net, X, np.tanh(run.states))[0]
    assert np.diff(energy).max() < 1e-12 and energy[-1] < energy[0] - 1
    assert stability(moved, X, state=run.states[:, -1])


def test_forward_ends_where_these_dynamics_lead(tmp_path):
    net = fg.Network()
    net.add_unit("y", "logistic", bias=-3.5)
    net.connect("y", "y", 8.0)
    net.add_output("y")
    fg.save(hopfield(net), tmp_path / "net.json")
    moved = fg.load(tmp_path / "net.json")
    low, high = np.sort(stable_states(moved, []).outputs.ravel())
    # At rest the output is 0 in the one form, and S(0) = ½ in the other.
    assert_allclose([fg.forward(form, [[]])["y"][0] for form in (net, moved)], [low, high], 1e-6)


def test_a_rate_model_obeys_the_laws():
    assert_laws(continuous_time(hopfield(circuit()[0]), 0.1, train_tau=True, train_initial=True))
