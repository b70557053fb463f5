"""Adaptive decorrelation and normalisation of every layer's inputs."""

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

import flowgraph as fg
from flowgraph.optimizers import AdaptiveSteps, Decorrelated, GradientDescent, Momentum, Robust
from flowgraph.testing import problems

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3)) @ [[1, 0.9, 0], [0, 0.3, 0.5], [0, 0, 0.2]] + [1, -2, 0]
D = np.sin(X[:, 0]) * X[:, 2]


def trained(net, rule, x=X, d=D, **options):
    fg.train(net := net.copy(), x, d, optimizer=rule, **{"epochs": 1} | options)
    return net


def with_stages(net, layers):
    """Fixed gains make each layer's inputs orthonormal, and its weights undo that."""
    staged, y = net.copy(), fg.forward(net, X)
    for sources, units in layers:
        columns = np.column_stack([y[source] for source in sources])
        mean, stage = columns.mean(0), np.linalg.inv(np.linalg.cholesky(np.cov(columns.T, ddof=0)))
        for source, row in zip(sources, stage):
            for other, gain in zip([fg.BIAS, *sources], [-row @ mean, *row]):
                staged.add_gain(other, (source, "white"), gain, trainable=False)
        for unit in units:
            w = np.array([net.get_weight(source, unit) for source in sources])
            staged.set_weight(fg.BIAS, unit, net.get_weight(fg.BIAS, unit) + w @ mean)
            for source, v in zip(sources, np.linalg.solve(stage.T, w)):
                staged.remove_edge(source, net.sum_of(unit))
                staged.connect((source, "white"), unit, v)
    return staged


@pytest.mark.parametrize("mode", [{}, {"batch_size": 1}, {"batch_size": 16}])
def test_each_epoch_is_plain_descent_behind_stages_that_keep_the_function(mode):
    net, rule = fg.layered([3, 2, 1]), GradientDescent(0.002)
    layers, mode = [(net.inputs, ["h1", "h2"]), (["h1", "h2"], ["o1"])], mode | {"shuffle": False}
    whole = trained(net, Decorrelated(rule, 1e-13), epochs=3, **mode)
    for _ in range(3):
        staged = with_stages(net, layers)
        assert_allclose(fg.forward(staged, X).outputs, fg.forward(net, X).outputs, atol=1e-12)
        net, staged = trained(net, Decorrelated(rule, 1e-13), **mode), trained(staged, rule, **mode)
        assert_allclose(fg.forward(staged, X).outputs, fg.forward(net, X).outputs, atol=1e-9)
    assert_allclose(whole.weights, net.weights, atol=1e-9)


def test_the_scale_and_offset_of_the_inputs_do_not_matter():
    net, rule = fg.layered([4, 1], output="identity"), Decorrelated(Momentum(0.002))
    net.weights, x = np.zeros(5), np.column_stack([X, np.full(len(X), 0.1)])
    a, b = (
        fg.forward(trained(net, rule, rows, epochs=20), rows).outputs
        for rows in (x, x * [1e6, 1, 1e-6, 3] + [0, 1e4, 0, 0])
    )
    assert_allclose(a, b, atol=1e-7)


def test_weights_with_a_meaning_of_their_own_move_as_under_the_rule_alone():
    net, total = fg.layered([3, 3, 1]), lambda unit: (unit, "sum")
    net.edges["x1", total("h1")]["tie"] = "named"
    net.edges["x2", total("h1")].update(tie=0, weight=0.1)
    net.edges["x2", total("h2")].update(tie=0, weight=0.1)
    net.edges[fg.BIAS, total("h2")].update(bounds=(-1, 1))
    net.freeze(("x3", "h3"))
    rule = GradientDescent({("h1", "o1"): 0, ...: 0.001})
    ours, plain = trained(net, Decorrelated(rule)), trained(net, rule)
    for link in (
        ("x1", "h1"),
        ("x2", "h1"),
        ("x2", "h2"),
        (fg.BIAS, "h2"),
        ("x3", "h3"),
        ("h1", "o1"),
    ):
        assert ours.get_weight(*link) == plain.get_weight(*link)
    assert ours.get_weight("h1", "o1") == net.get_weight("h1", "o1")
    assert abs(ours.get_weight("h2", "o1") - plain.get_weight("h2", "o1")) > 1e-4


@given(problems(bounds=True).filter(lambda problem: len(problem[0].weights)))
def test_it_steps_downhill_on_any_network(problem):
    net, x, d = problem
    after = trained(net, Decorrelated(GradientDescent(1e-9)), x, d)
    assert fg.gradient(net, x, d).vector @ (after.weights - net.weights) <= 1e-14


@pytest.mark.parametrize("mode", [{}, {"batch_size": 20}])
def test_a_run_resumes_as_if_it_had_not_stopped(mode):
    net, rule = fg.layered([3, 4, 1]), Robust(Decorrelated(AdaptiveSteps()))
    whole = trained(net, rule, epochs=8, **mode)
    history = fg.train(net, X, D, optimizer=rule, epochs=4, **mode)
    fg.train(net, X, D, optimizer=rule, epochs=4, resume=history, **mode)
    assert_array_equal(net.weights, whole.weights)


def test_a_deep_network_needs_far_fewer_epochs():
    digits = pytest.importorskip("sklearn.datasets").load_digits()
    x, d = digits.data[500:800] / 16, fg.prepare.one_hot(digits.target[500:800])

    def epochs(rule):
        net = fg.layered([64, 12, 12, 12, 12, 10], "logistic", output="identity")
        options = {"cost": "softmax", "stop": fg.stopping.CostBelow(15), "epochs": 500}
        return fg.train(net, x, d, optimizer=Robust(rule), **options).epochs

    assert 3 * epochs(Decorrelated(AdaptiveSteps())) < epochs(AdaptiveSteps())


def test_it_retrains_a_pruned_network():
    net = trained(fg.layered([3, 3, 1]), None, epochs=50)
    rule = Robust(Decorrelated(Momentum(dict.fromkeys(net.free_branches, 0.001))))
    assert fg.prune(net, X, D, optimizer=rule, size=12, epochs=5).size[-1] <= 12


def test_what_it_cannot_serve_is_refused():
    for rule in Robust(Momentum(0.1)), fg.optimizers.DiagonalHessian(), "adam":
        with pytest.raises(ValueError, match=r"Robust\(Decorrelated"):
            Decorrelated(rule)
    with pytest.raises(ValueError, match="Laplacian holds single weights at 0"):
        trained(fg.layered([3, 1]), Decorrelated(Momentum(0.1)), penalty=fg.penalties.Laplacian(1))
