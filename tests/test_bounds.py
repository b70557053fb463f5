"""Every optimizer and mode keeps bounds at every step, and reaches the constrained minimum."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import flowgraph as fg
from flowgraph.optimizers import (
    LBFGS,
    Adam,
    AdaptiveSteps,
    DiagonalHessian,
    GradientDescent,
    LevenbergMarquardt,
    Momentum,
    Optimizer,
    Point,
    Quickprop,
    Robust,
    Rule,
    ScaledConjugateGradient,
    ThenBatch,
)

LOW, HIGH = np.array([0, -np.inf, -0.5, 0, -np.inf]), np.array([np.inf, 0.3, 0.5, np.inf, np.inf])


class Descent(Rule):
    def change(self, g, state):
        return -state.step * g


class Plain(Optimizer):
    def minimize(self, problem, start, report):
        point = problem.evaluate(start.weights)
        while True:
            report(point := problem.evaluate(point.weights - 0.004 * point.gradient))


def regression(seed=0, delay=False, mixing=0.3):
    """A linear network, its data, and the constrained least squares."""
    rng, net = np.random.default_rng(seed), fg.Network()
    x = rng.normal(size=(40, 5)) @ (np.eye(5) + mixing * rng.normal(size=(5, 5)))
    d = x @ [-1, 1, 0.1, 2, -1] + 0.1 * rng.normal(size=40)
    for k, bounds in enumerate(zip(LOW, HIGH)):
        net.add_input(k)
        net.add_gain(k, "y", 0.2, bounds=bounds)
    net.add_output("y")
    if delay:
        net.add_delay("y", "unused")
    return net, x, d, optimize.lsq_linear(x, d, (LOW, HIGH), "bvls").x


def inside(progress):
    assert (progress.weights >= LOW).all() and (progress.weights <= HIGH).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "optimizer",
    [
        None,
        LBFGS(),
        ScaledConjugateGradient(),
        LevenbergMarquardt(),
        GradientDescent(0.004),
        Momentum(0.002),
        Robust(AdaptiveSteps()),
        Robust(Quickprop(0.002)),
        Robust(DiagonalHessian(0.5)),
        Adam(0.02),
        ThenBatch(Adam(0.02), LBFGS()),
        Descent(0.004),
        Plain(),
    ],
)
def test_batch_mode(optimizer, seed):
    net, x, d, best = regression(seed)
    history = fg.train(net, x, d, optimizer=optimizer, callback=inside)
    assert_allclose(net.weights, best, atol=2e-3)
    assert history.converged or optimizer is not None


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("optimizer", [None, LBFGS(), ScaledConjugateGradient()])
def test_with_correlated_inputs(optimizer, seed):
    net, x, d, best = regression(seed, mixing=30)
    assert fg.train(net, x, d, optimizer=optimizer).converged
    assert_allclose(net.weights, best, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": GradientDescent(0.004, step_decay=0.05), "batch_size": 1},
        {"optimizer": Momentum(0.001, step_decay=0.05), "batch_size": 8},
        {"optimizer": Descent(0.004, step_decay=0.05), "batch_size": 8},
        {"optimizer": GradientDescent(0.004, step_decay=0.05), "window": 10},
        {"optimizer": GradientDescent(0.004, step_decay=0.05), "window": 10, "rtrl": True},
        {"batch_size": 10},
    ],
)
def test_other_modes(options):
    net, x, d, best = regression(delay="window" in options)
    fg.train(net, x, d, epochs=400, callback=inside, **options)
    assert_allclose(net.weights, best, atol=0.04)


@pytest.mark.parametrize("rule", [GradientDescent, Descent])
def test_bounds_hold_within_an_epoch(rule):
    net = fg.Network()
    net.add_input("x")
    net.add_gain("x", "y", 0.0, bounds=(None, 1))
    net.add_output("y")
    fg.train(net, [1, 1], [8, 0], optimizer=rule(0.25), batch_size=1, shuffle=False, epochs=1)
    assert net.weights == 0.5  # by way of 1, not 4


def test_a_point_from_outside_is_brought_in():
    class Careless(Optimizer):
        def minimize(self, problem, start, report):
            report(Point(np.full(5, -9.0), 0.0))

    net, x, d, _ = regression()
    history = fg.train(net, x, d, optimizer=Careless(), callback=inside)
    assert history.cost[1] > history.cost[0]


@pytest.mark.parametrize("options", [{}, {"batch_size": 1, "epochs": 60}, {"restarts": 2}])
def test_dales_law_on_raw_data_through_training_and_pruning(options):
    rng, net = np.random.default_rng(0), fg.layered([3, 8, 1])
    for u, _, branch in net.edges.data():
        if "weight" in branch and u is not fg.BIAS:
            sign = -1 if u in ("h1", "h2", "h3", "h4") else 1
            branch.update(weight=sign * abs(branch["weight"]), bounds=sorted([0, sign * np.inf]))
    net.edges[fg.BIAS, ("h1", "sum")].update(weight=-1.0, bounds=(-2, -0.5))
    u = rng.normal(size=(200, 3))
    x, d = u * [1, 30, 0.1] + [0, 100, 0], np.tanh(u[:, 0]) - np.tanh(u[:, 1] + u[:, 2])
    history = fg.train(net, x, d, **options)
    assert history.cost[history.kept] < 0.05 * d.var() * len(d)
    pruned = fg.prune(net, x, d, size=20).network
    for _, _, branch in pruned.edges.data():
        low, high = branch.get("bounds", (0, 0))
        assert "bounds" not in branch or low <= branch["weight"] <= high


def test_pruning_leaves_a_weight_that_may_not_be_0():
    net, x, _, _ = regression()
    net.edges[4, "y"]["bounds"] = 0.01, 1
    pruned = fg.prune(net, x, 2 * x[:, 0]).network
    assert pruned.edges[4, "y"]["weight"] == pytest.approx(0.01)
