"""The update rules and penalties, against steps worked by hand and against each other."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import build

import flowgraph as fg
from flowgraph.optimizers import (
    LBFGS,
    Adam,
    AdaptiveSteps,
    Automatic,
    DiagonalHessian,
    GradientDescent,
    LevenbergMarquardt,
    Momentum,
    Optimizer,
    Quickprop,
    Robust,
    Rule,
    ScaledConjugateGradient,
    ThenBatch,
)
from flowgraph.penalties import Elimination, Exponential, Laplacian


def steps(optimizer, epochs, x=(1,), d=(2,), start=0, **options):
    """The weight of y = wx after each epoch. By default E = (w - 2)², so g = 2(w - 2)."""
    seen = []
    options |= {"optimizer": optimizer, "epochs": epochs, "shuffle": False}
    net = build("x", "y", ("x", "y", start))
    fg.train(net, x, d, callback=lambda progress: seen.append(progress.weights[0]), **options)
    return seen


@pytest.mark.parametrize("batch_size", [None, 1])
@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        (GradientDescent(0.25), [1, 1.5, 1.75]),
        (GradientDescent(0.25, step_decay=1), [1, 1.25, 1.375]),  # steps 1/4, 1/8, 1/12
        (GradientDescent(0.25, clip=1.5), [0.375, 0.75, 1.125]),
        (Momentum(0.25, 0.5), [1, 2, 2.5]),  # changes 1, 0.5 + 0.5, 0 + 0.5
        # 0.4; then the jump of 4 times that is cut to 1.75 times, plus 0.32; then 0.58 plus 0.116
        (Quickprop(0.1), [0.4, 1.42, 2.116]),
        (DiagonalHessian(1, damping=2), [1, 1.5, 1.75]),  # h = 2
        (Adam(0.1), [0.1, 0.1 + 0.1 * (0.74 / 0.19) / (0.030424 / 0.001999) ** 0.5]),
        # 8 costs more than 0, so it is taken back with its momentum; then the step is exact
        (Robust(Momentum(2, 0.5), reduction=0.25), [0, 2, 2, 2]),
    ],
)
def test_rules_by_hand(optimizer, expected, batch_size):
    assert_allclose(steps(optimizer, len(expected), batch_size=batch_size), expected, rtol=1e-7)


def test_adaptive_steps_by_hand():
    # g: -4, -2, 1.0; z: -4, -4, -1; steps: 0.25, 0.375, 0.1875
    rule = AdaptiveSteps(0.25, momentum=0.5, up=1.5, down=0.5)
    assert_allclose(steps(rule, 3), [1, 2.5, 2.6875])
    # In real time the step grows only once two epochs have moved the weight the same way.
    assert_allclose(steps(rule, 3, batch_size=1), [1, 2, 2.75])


def test_real_time_updates_after_each_pattern_and_mini_batches_sum():
    x, d, rule = [1, 2, 1], [2, 2, 0], GradientDescent(0.1)
    assert_allclose(steps(rule, 1, x, d, batch_size=1), [0.704])  # by way of 0.4 and 0.88
    assert_allclose(steps(rule, 1, x, d, batch_size=2), [0.96])  # by way of 1.2
    assert_allclose(steps(rule, 1, x, d), [1.2])


def test_real_time_switches_to_batch():
    x, d = [1, 2, 1], [2, 2, 0]
    switching = ThenBatch(GradientDescent(0.1), LevenbergMarquardt())
    seen = steps(switching, 40, x, d)
    assert (seen[0], seen[-1]) == (pytest.approx(0.704), pytest.approx(1))


@pytest.mark.parametrize("batch_size", [None, 1])
def test_penalties_by_hand(batch_size):
    def run(penalty, epochs, start):
        return steps(
            GradientDescent(0.25), epochs, start=start, penalty=penalty, batch_size=batch_size
        )

    assert_allclose(run(Exponential(0.5), 2, 1), [1.25, 1.3125])  # g = 2(w - 2) + w
    assert_allclose(run(Elimination(2, scale=1), 1, 1), [1.25])  # g = -2 + 2·2/4
    assert run(Laplacian(5), 4, 1) == [0.25, 0, 0, 0]  # it would cross, and |∂E/∂w| = 4 < 5
    assert run(Laplacian(3), 2, -1) == [0, 0.25]  # 4 > 3, so it leaves zero


def in_python(rule):
    """A formula of the user's is not compiled."""
    return type("Own", (rule,), {"change": lambda *arguments: rule.change(*arguments)})


Slow = in_python(Adam)


@pytest.mark.parametrize("penalty", [None, Laplacian(0.3), Elimination(0.2, biases=True)])
@pytest.mark.parametrize("batch_size", [1, 7, 40])
@pytest.mark.parametrize("delay", [0, 1])
def test_compiled_updates_equal_those_in_python(penalty, batch_size, delay):
    rng = np.random.default_rng(0)
    x, d = (rng.normal(size=(50, 3, n) if delay else (50, n)) for n in (5, 2))
    results = []
    for rule in Adam, Slow:
        net = fg.topologies.fully_recurrent(5, 9, 2, delay=delay)
        net.edges["x1", ("h1", "sum")].update(trainable=False)
        for edge in ("x2", ("h2", "sum")), ("h3", ("o1", "sum")), (fg.BIAS, ("h4", "sum")):
            net.edges[edge].update(tie="t", weight=0.1)
        fg.train(
            net,
            x,
            d,
            optimizer=rule(0.01, clip=2),
            penalty=penalty,
            batch_size=batch_size,
            epochs=2,
        )
        results.append(net.weights)
    assert_allclose(*results, atol=1e-7)


@pytest.mark.parametrize("sizes", [[5, 9, 2], [19, 3, 17], [13, 1]])
def test_real_time_updates_of_dense_blocks_equal_those_in_python(sizes):
    rng = np.random.default_rng(0)
    x, d = rng.normal(size=(30, sizes[0])), rng.normal(size=(30, sizes[-1]))
    nets = fg.layered(sizes), fg.layered(sizes)
    for net, rule in zip(nets, (Adam, Slow)):
        net.edges[next(iter(net.edges("x2")))]["trainable"] = False
        fg.train(net, x, d, optimizer=rule(0.01), penalty=Laplacian(0.3), batch_size=1, epochs=2)
    assert_allclose(nets[0].weights, nets[1].weights, atol=1e-12)


@pytest.mark.parametrize(
    "rule", [GradientDescent, Momentum, AdaptiveSteps, Adam, Quickprop, DiagonalHessian]
)
@pytest.mark.parametrize("sizes", [[5, 9, 2], [19, 3, 61, 17]])
def test_real_time_updates_with_one_step_for_all_equal_those_in_python(sizes, rule):
    rng = np.random.default_rng(0)
    x, d = rng.normal(size=(30, sizes[0])), rng.normal(size=(30, sizes[-1]))
    nets = fg.layered(sizes), fg.layered(sizes)
    for net, kind in zip(nets, (rule, in_python(rule))):
        fg.train(net, x, d, optimizer=kind(1e-3), penalty=Exponential(0.3), batch_size=1, epochs=3)
    assert not np.array_equal(nets[0].weights, fg.layered(sizes).weights)
    assert_allclose(nets[0].weights, nets[1].weights, atol=1e-9)


@pytest.mark.parametrize(
    "optimizer",
    [
        Automatic(0.0),
        LBFGS(),
        ScaledConjugateGradient(),
        LevenbergMarquardt(),
        Robust(LevenbergMarquardt(scaled=True)),
        Robust(AdaptiveSteps(10)),
        Robust(Quickprop(0.01)),
        Robust(DiagonalHessian(1)),
        Momentum(0.005),
    ],
)
def test_every_optimizer_finds_the_ridge_solution_with_a_free_bias(optimizer):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 3))
    d, net = x @ [1, -2, 0] + 5 + rng.normal(size=30), fg.layered([3, 1])
    history = fg.train(net, x, d, optimizer=optimizer, penalty=Exponential(4), epochs=500)
    a = np.column_stack([x, np.ones(30)])
    w = np.linalg.solve(a.T @ a + np.diag([4, 4, 4, 0]), a.T @ d)
    assert_allclose(net.weights, w, atol=2e-3)
    assert history.cost[history.kept] == pytest.approx(
        ((a @ w - d) ** 2).sum() + 4 * w[:3] @ w[:3], rel=1e-5
    )


@pytest.mark.parametrize("optimizer", [ScaledConjugateGradient(), LevenbergMarquardt(1e-9)])
def test_second_order_methods_end_a_quadratic_within_a_step_per_weight(optimizer):
    x = np.random.default_rng(0).normal(size=(20, 3)) * [1, 3, 9]
    history = fg.train(fg.layered([3, 1]), x, x.sum(axis=1), optimizer=optimizer, epochs=4)
    assert history.cost[-1] < 1e-10 * history.cost[0]


def test_laplacian_decay_gives_the_lasso_with_its_exact_zeros():
    from sklearn.linear_model import Lasso

    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 6))
    d, net = x @ [2, 0, 0, -1, 0, 0] + 3 + 0.3 * rng.normal(size=60), fg.layered([6, 1])
    fg.train(net, x, d, penalty=Laplacian(12))
    lasso = Lasso(12 / 120, tol=1e-12).fit(x, d)
    assert_allclose(net.weights, [*lasso.coef_, lasso.intercept_], atol=2e-3)
    assert (net.weights == 0).sum() == 4


def test_users_can_write_rules_penalties_and_optimizers():
    class Sign(Rule):
        def change(self, g, state):
            return -state.step * np.sign(g)

    class Cubic(fg.penalties.Penalty):
        def term(self, w):
            return w**3

        def slope(self, w):
            return 3 * w**2

    class Jump(Optimizer):
        def minimize(self, problem, start, report):
            report(problem.evaluate(start.weights + 1.5))

    assert steps(Sign(0.5), 2) == steps(Robust(Sign(0.5)), 2, batch_size=1) == [0.5, 1]
    assert steps(GradientDescent(0.25), 1, start=1, penalty=Cubic(1), batch_size=1) == [0.75]
    assert steps(Jump(), 5) == [1.5]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: GradientDescent(-1), "step=-1: use a finite number above 0"),
        (lambda: Momentum(0.1, 1.0), "momentum=.*: use a number below 1, at least 0"),
        (lambda: Adam(np.nan), "step=nan"),
        (lambda: Exponential("much"), "strength='much'"),
        (lambda: Robust(Adam(), reduction=2), "reduction=2"),
    ],
)
def test_settings_out_of_range(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_built_in_rules_and_penalties_update_in_compiled_code(monkeypatch):
    # The way through Python needs this.
    monkeypatch.setattr("flowgraph.data.arrays.Data.batches", None)
    assert steps(GradientDescent(0.25), 1, start=1, penalty=Exponential(1), batch_size=1) == [1]

    class Mine(GradientDescent):
        def prepare(self, problem, weights, state):
            state.notes = ["not a number"]

    class Light(Exponential):
        pass

    assert steps(Mine(0.25), 1, start=1, penalty=Light(1), batch_size=1) == [1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Robust(Adam), "optimizer=.*give an object"),
        (lambda: ThenBatch(Adam(), "LBFGS"), "then='LBFGS'"),
        (lambda: fg.stopping.CostBelow("low"), "limit='low'"),
        (lambda: fg.stopping.ErrorBelow(-1), "limit=-1"),
        (lambda: fg.layered([1, 1], seed=1.5), "seed=1.5"),
        (lambda: fg.compile(fg.layered([1, 1]), tolerance="fine"), "tolerance='fine'"),
        (lambda: fg.prepare.split([1], [1], np.nan), "training=nan"),
        (lambda: steps(Adam(), 1, restarts=None), "restarts=None"),
    ],
)
def test_settings_of_the_wrong_kind(make, message):
    with pytest.raises(ValueError, match=message):
        make()
