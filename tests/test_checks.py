"""`check_gradient` passes right derivatives and catches wrong ones, at a minimum too."""

import math

import numpy as np
import pytest
from grey_boxes import duffing, duffing_records
from scipy import signal

import flowgraph as fg
from flowgraph.optimizers import LevenbergMarquardt

XOR = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
WRONG = fg.Nonlinearity("wrong", math.tanh, lambda s: 1.001 / math.cosh(min(abs(s), 300)) ** 2)


def xor(seed, function):
    net = fg.layered([2, 2, 1], function, seed=seed)
    net.connect("x1", "o1")
    return net, *XOR


def tank(noise, scale):
    def problem(seed, function):
        rng, net = np.random.default_rng(seed), fg.Network()
        net.add_input("u")
        net.add_unit("valve", function)
        net.add_unit("level", "identity")
        net.connect("u", "valve", 1.0)
        net.connect(["valve", "level"], "level", 0.5, delay=1)
        net.add_output("level")
        u = rng.normal(size=300)
        level = signal.lfilter([0, 1], [1, -0.8], np.tanh(2 * u)) + noise * rng.normal(size=300)
        return net, u, scale * level

    return problem


@pytest.mark.parametrize("optimizer", [None, LevenbergMarquardt()])
@pytest.mark.parametrize("problem", [xor, tank(0, 1), tank(0.1, 1), tank(0.1, 1e4), tank(0, 1e-4)])
def test_a_trained_network_passes_unless_a_derivative_is_wrong(problem, optimizer):
    for seed in range(10):
        (net, x, d), wrong = problem(seed, "tanh"), problem(seed, WRONG)[0]
        fg.train(net, x, d, optimizer=optimizer)
        fg.check_gradient(net, x, d, seed=seed)
        wrong.weights = net.weights
        with pytest.raises(fg.errors.GradientError):
            fg.check_gradient(wrong, x, d, seed=seed)


@pytest.mark.parametrize("seed", range(10))
def test_so_does_a_fit_in_physical_units(seed):
    net, (u, y) = duffing(2, 8, 2000, 4e6, 25), duffing_records([1000], seed)
    fg.train(net, u[0], y[0], optimizer=LevenbergMarquardt())
    fg.check_gradient(net, u[0], y[0], seed=seed)


def test_a_wrong_cost_is_caught_at_the_minimum_that_it_leads_to():
    skewed = fg.Cost(lambda o, d: (o - d) ** 2, lambda o, d: 2 * (o - d) + 1e-3)
    net, x, d = tank(0.1, 1)(0, "tanh")
    fg.train(net, x, d, cost=skewed)
    with pytest.raises(fg.errors.GradientError):
        fg.check_gradient(net, x, d, cost=skewed)
