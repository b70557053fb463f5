"""`resume`, and settings that are given weight by weight."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import build

import flowgraph as fg
from flowgraph.optimizers import (
    LBFGS,
    Adam,
    AdaptiveSteps,
    DiagonalHessian,
    GradientDescent,
    LevenbergMarquardt,
    Momentum,
    Quickprop,
    Robust,
    ScaledConjugateGradient,
    ThenBatch,
)
from flowgraph.penalties import Exponential, Laplacian

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3))
D = np.sin(X[:, 0]) * X[:, 1] + 0.2 * RNG.normal(size=60)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"penalty": Laplacian(0.1)},
        {"batch_size": 8},
        {"validation": (X[:20] + 0.3, D[:20])},
        {"optimizer": LBFGS()},
        {"optimizer": ScaledConjugateGradient()},
        {"optimizer": LevenbergMarquardt()},
        {"optimizer": Adam(0.01, step_decay=0.1), "batch_size": 1},
        {"optimizer": Momentum(0.002), "validation": (X[:20] + 0.3, D[:20])},
        {"optimizer": Robust(AdaptiveSteps(0.01), tolerance=0.3)},
        {"optimizer": Robust(Quickprop(0.01))},
        {"optimizer": DiagonalHessian(every=4)},
        {"optimizer": ThenBatch(Adam(0.01), LBFGS())},
    ],
)
def test_runs_in_a_row_equal_one_long_run(options):
    whole, net, history = fg.layered([3, 5, 1]), fg.layered([3, 5, 1]), None
    expected = fg.train(whole, X, D, epochs=60, **options)
    for epochs in 3, 3, 1, 22, 31:
        history = fg.train(net, X, D, epochs=epochs, resume=history, **options)
        net, history = pickle.loads(pickle.dumps((net, history)))
    assert_allclose(net.weights, whole.weights, rtol=1e-9)
    assert_allclose(history.cost, expected.cost, rtol=1e-9)
    assert (history.kept, history.choices) == (expected.kept, expected.choices)


def test_a_history_can_be_resumed_twice():
    net = fg.layered([3, 2, 1])
    history = fg.train(net, X, D, optimizer=Adam(), epochs=2)
    a, b = (fg.train(net.copy(), X, D, optimizer=Adam(), epochs=2, resume=history) for _ in "ab")
    assert a.cost == b.cost and history.epochs == 2


def test_data_in_pieces_equals_mini_batches():
    whole, net, history = fg.layered([3, 2, 1]), fg.layered([3, 2, 1]), None
    fg.train(whole, X, D, optimizer=Adam(0.01), batch_size=20, shuffle=False, epochs=1)
    for x, d in zip(np.split(X, 3), np.split(D, 3)):
        history = fg.train(net, x, d, optimizer=Adam(0.01), epochs=1, resume=history)
    assert_allclose(net.weights, whole.weights)


def test_the_default_keeps_its_scaling_from_piece_to_piece():
    net, x = fg.layered([3, 1]), 100 * X + 1000
    d = X @ [1, 2, 3]
    history = fg.train(net, x, d, batch_size=1, epochs=1)
    for k in range(300):
        rows = slice(2 * k % 60, 2 * k % 60 + 2)
        history = fg.train(net, x[rows], d[rows], batch_size=1, epochs=2, resume=history)
    assert fg.gradient(net, x, d).cost < 0.01 * (d @ d)


def test_surviving_links_keep_their_memory():
    net, rule = build("ab", "y", ("a", "y", 0), ("b", "y", 0)), Momentum(0.25, 0.5)
    history = fg.train(net, [[1, 2]], [1], optimizer=rule, epochs=1)  # changes of 0.5 and 1
    net.remove_edge("a", "y")
    net.add_gain(fg.BIAS, "y", 0.0)
    fg.train(net, [[0, 0]], [1], optimizer=rule, epochs=1, resume=history)
    assert (net.get_weight("b", "y"), net.get_weight(fg.BIAS, "y")) == (1.5, 0.5)


@pytest.mark.parametrize("optimizer", [None, LBFGS(), LevenbergMarquardt(), Robust(Adam(0.01))])
def test_every_kind_goes_on_after_growth(optimizer):
    net = fg.layered([3, 1, 1])
    first = fg.train(net, X, D, optimizer=optimizer, epochs=60)
    for unit in "abc":
        fg.edits.add_unit(net, unit, net.inputs, "o1")
    history = fg.train(net, X, D, optimizer=optimizer, epochs=200, resume=first)
    assert history.cost[history.kept] == pytest.approx(fg.gradient(net, X, D).cost)
    assert history.cost[history.kept] < 0.9 * first.cost[first.kept]


def test_a_new_step_size_counts():
    net = build("x", "y", ("x", "y", 0))
    history = fg.train(net, [1], [2], optimizer=GradientDescent(0.25), epochs=1)
    fg.train(net, [1], [2], optimizer=GradientDescent(0.125), epochs=1, resume=history)
    assert net.weights == 1.25
    with pytest.raises(ValueError, match="memory of GradientDescent, which Automatic cannot"):
        fg.train(net, [1], [2], resume=history)


def three():
    net = build("ab", "y", ("a", "y", 1), (fg.BIAS, "y", 1))
    net.add_gain("b", "y", 1.0, tie="k")
    return net


@pytest.mark.parametrize("batch_size", [None, 1])
def test_steps_and_strengths_by_link_and_by_parameter(batch_size):
    def weights(optimizer, d, penalty=None):
        options = {"optimizer": optimizer, "penalty": penalty, "batch_size": batch_size}
        fg.train(net := three(), [[1, 1]], [d], epochs=1, **options)
        return [net.get_weight(u, "y") for u in ("a", "b", fg.BIAS)]

    assert_array_equal(
        weights(GradientDescent({"k": 0.25, ("a", "y"): 0, ...: 0.5}), 4), [1, 1.5, 2]
    )
    assert_allclose(weights(Adam({"k": 0.1}), 4), [1.001, 1.1, 1.001])
    rule = GradientDescent(0.25)
    assert_array_equal(weights(rule, 3, Exponential({"k": 1})), [1, 0.5, 1])
    assert_array_equal(weights(rule, 3, Exponential({"k": 0, ...: 1})), [0.5, 1, 1])
    assert_array_equal(weights(rule, 3, Exponential({(fg.BIAS, "y"): 1})), [1, 1, 0.5])
    with pytest.raises(ValueError, match="step has no value for 'a' -> 'y'"):
        weights(GradientDescent({"k": 0.1}), 4)
    with pytest.raises(KeyError, match="no parameter 'K'"):
        weights(rule, 4, Exponential({"K": 1}))


def test_pruning_takes_strengths_for_links_that_it_cuts():
    penalty = Exponential({("x3", "o1"): 0.1})
    assert not fg.prune(fg.layered([3, 1]), X, X[:, 0], penalty=penalty).network["x3"]
