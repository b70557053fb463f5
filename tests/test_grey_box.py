"""The default optimizer finds physical parameters, whatever their units."""

import numpy as np
import pytest
from grey_boxes import duffing, duffing_records, model
from numpy.testing import assert_allclose
from scipy import optimize, signal

import flowgraph as fg


@pytest.mark.parametrize(
    "start", [(1.5, 15, 1500, 1e6, 20), (1.5, 15, 1500, 0, 20), (5, 40, 500, 1e5, 0)]
)
def test_an_oscillator_in_si_units(start):
    net = duffing(*start)
    history = fg.train(net, *duffing_records([800, 1500, 1100]))
    assert_allclose(net.weights, duffing(2, 8, 2000, 4e6, 25).weights, rtol=0.01)
    assert (np.diff(history.cost) <= 0).all()


def test_a_fit_that_was_cut_short_goes_on():
    net, records = duffing(1.5, 15, 1500, 1e6, 20), duffing_records([800, 1500])
    assert fg.train(net, *records, epochs=2).epochs == 2
    fg.train(net, *records)
    assert_allclose(net.weights, duffing(2, 8, 2000, 4e6, 25).weights, rtol=0.01)


@pytest.mark.parametrize("count", [12, 45, 400])  # with 45, decay is considered
def test_reaction_rates_agree_with_scipy(count):
    def rates(t, a, e, b, f, c):
        return a * np.exp(e / t) + b * np.exp(f * t) + c

    t, true = np.linspace(250, 400, count), np.array([2e7, -6000, 3e3, -0.03, 0.5])
    k = rates(t, *true) + 1e-3 * np.random.default_rng(0).normal(size=count)
    a, e, b, f, c = true * [2, 1.1, 0.5, 0.9, 2]
    free = [("p", "k", a), ("1/T", "s", e), ("q", "k", b), ("T", "r", f), (fg.BIAS, "k", c)]
    other = [("T", "1/T", "reciprocal"), ("s", "p", "exp"), ("r", "q", "exp")]
    fg.train(net := model("T", "k", free, other=other), t, k)
    best = optimize.curve_fit(rates, t, k, true)[0]
    assert_allclose([net.edges[u, v]["weight"] for u, v, _ in free], best, rtol=1e-3)


def test_a_saturation_between_two_lags_is_not_driven_into_saturation():
    rng = np.random.default_rng(0)
    u = 5 + 2 * np.repeat(rng.normal(size=100), 10)
    inner = np.tanh(0.7 * signal.lfilter([0.2], [1, -0.8], u) - 3.5)
    y = 101 + 30 * signal.lfilter([0.2], [1, -0.8], inner)
    free = [("a0", "a", 0.5), ("a", "s", -0.1), (fg.BIAS, "s", 0), ("b0", "b", 0.5)]
    free += [("b", "y", -0.3), (fg.BIAS, "y", 0)]
    other = [("a", "a0", "z"), ("b", "b0", "z"), ("s", "t", "tanh")]
    fg.train(net := model("u", "y", free, [("u", "a", 0.2), ("t", "b", 0.2)], other), u, y)
    found = [abs(net.edges[u, v]["weight"]) for u, v, _ in free]
    assert_allclose(found, [0.8, 0.7, 3.5, 0.8, 30, 101], rtol=1e-6)
