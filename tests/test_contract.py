"""The default optimizer solves the problem that it was given, and says what it did."""

import numpy as np
import pytest
from grey_boxes import model
from numpy.testing import assert_allclose, assert_array_equal
from oracle import build, same_graph
from scipy import optimize
from sklearn import datasets

import flowgraph as fg
from flowgraph.optimizers import LBFGS, Automatic, GradientDescent, Optimizer
from flowgraph.penalties import Exponential
from flowgraph.training.problem import Problem

TIGHT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}


def least(residuals, start):
    return 2 * optimize.least_squares(residuals, start, **TIGHT).cost


def diabetes():
    training, _, test = fg.prepare.split(*datasets.load_diabetes(return_X_y=True, scaled=False))
    return training, test


def error(net, x, d):
    return ((fg.forward(net, x).outputs[:, 0] - d) ** 2).mean() / d.var()


@pytest.mark.parametrize("seed", range(3, 7))
def test_hand_built_gains_get_least_squares_and_no_decay(seed):
    t = np.linspace(0, 5, 45)
    y = 3 * np.exp(-2 * t) + np.exp(-0.3 * t) + 0.5
    y += 0.1 * np.random.default_rng(seed).normal(size=45)
    free = [("p", "y", 2.5), ("q", "y", 1.2), ("t", "r", -1.5), ("t", "s", -0.4)]
    net = model(
        "t", "y", [*free, (fg.BIAS, "y", 0.1)], other=[("r", "p", "exp"), ("s", "q", "exp")]
    )
    history = fg.train(net, t, y)
    best = least(
        lambda w: w[0] * np.exp(w[2] * t) + w[1] * np.exp(w[3] * t) + w[4] - y,
        [2.5, 1.2, -1.5, -0.4, 0.1],
    )
    assert history.cost[history.kept] == pytest.approx(best, rel=1e-3)
    assert (history.choices["decay"], history.choices["start"]) == (0, "as given")


def two_sizes(units):
    net = fg.Network()
    net.add_input("t")
    if units:
        net.add_unit("e", "exp", bias=None)
    else:
        net.add_nonlinear("s", "e", "exp")
    net.connect("t", "e", -0.5)
    for output, size in ("small", 2.0), ("large", 80.0):
        net.add_unit(output, "identity", bias=None)
        net.connect("e", output, size)
        net.add_output(output)
    return net


@pytest.mark.parametrize(
    ("units", "options"),
    [(False, {}), (True, {"mask": np.full((100, 2), 25.0)}), (True, {"penalty": Exponential(0)})],
)
def test_outputs_are_not_balanced_against_a_mask_a_penalty_or_a_hand_built_gain(units, options):
    t = np.linspace(0, 3, 100)[:, None]
    d = [1, 100] * np.exp(-t) + 0.2 * np.random.default_rng(0).normal(size=(100, 2))
    history = fg.train(two_sizes(units), t, d, **options)
    best = least(lambda w: (w[1:] * np.exp(w[0] * t) - d).ravel(), [-1, 1, 100])
    assert history.cost[history.kept] == pytest.approx(best * np.mean(options.get("mask", 1)))
    assert history.converged and not history.choices["balance"]
    assert fg.train(two_sizes(True), t, d).choices["balance"]


def test_a_parameter_beside_ordinary_units_is_not_decayed():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 3))
    d, net = 40 * x[:, 0] + rng.normal(size=100), fg.layered([3, 6, 1])
    net.connect("x1", "o1", 1.0, tie="slope")
    history = fg.train(net, x, d, optimizer=Automatic(1e3))
    assert history.choices["decay"] == 1e3
    assert net.parameters["slope"] == pytest.approx(np.polyfit(x[:, 0], d, 1)[0], rel=1e-6)


@pytest.mark.parametrize("options", [{}, {"optimizer": LBFGS()}, {"batch_size": 2}])
def test_a_gradient_that_is_not_a_number_is_an_error(options):
    net = build("x", "y", ("x", "l", "log"), ("l", "s", 1.5), ("s", "e", "exp"), ("e", "y", 1))
    with pytest.raises(fg.errors.NumericalError):
        fg.train(net, [0, 1, 2], [0, 1, 4], **options)


def test_a_narrow_curved_valley_is_followed_to_its_end():
    """Meyer's thermistor model, from a start that is off by a factor of 50 to 400."""
    x, true = np.linspace(50, 125, 16), np.array([0.0056, 6181, 345])
    y = true[0] * np.exp(true[1] / (x + true[2]))
    free = [("e", "y", 2.0), ("r", "s", 4e5), (fg.BIAS, "t", 2.5e4)]
    net = model("x", "y", free, [("x", "t", 1)], [("t", "r", "reciprocal"), ("s", "e", "exp")])
    assert fg.train(net, x, y).converged
    assert_allclose([net.edges[u, v]["weight"] for u, v, _ in free], true, rtol=1e-8)


@pytest.mark.parametrize("strength", [1e-6, 1e-12])
def test_an_ill_conditioned_readout_reaches_its_minimum(strength):
    net, u = fg.topologies.fully_recurrent(1, 60, 1), np.sin(np.arange(400.0) / 3)
    hidden = fg.edits.hidden_units(net)
    net.freeze(*hidden)
    d = np.roll(u, 5) ** 3 + 0.01 * np.random.default_rng(0).normal(size=400)
    signals = fg.forward(net, u)
    a = np.column_stack([*(signals[unit] for unit in hidden), np.ones(400)])
    a, b = np.vstack([a, np.sqrt(strength) * np.eye(61)[:60]]), np.pad(d, (0, 60))
    history = fg.train(net, u, d, penalty=Exponential(strength))
    assert history.converged and history.epochs < 50
    assert history.cost[-1] == pytest.approx(((a @ np.linalg.lstsq(a, b)[0] - b) ** 2).sum())


def test_a_polynomial_beyond_the_normal_equations():
    x = np.vander(np.linspace(0, 1, 60), 14, increasing=True)[:, 1:]
    d, net = np.random.default_rng(0).normal(size=60), fg.layered([13, 1])
    history = fg.train(net, x, d, optimizer=Automatic(0))
    best = np.polynomial.Legendre.fit(x[:, 0], d, 13, full=True)[1][0].item()
    assert history.converged and history.cost[-1] == pytest.approx(best, rel=1e-6)


def test_converged_is_claimed_only_at_a_minimum():
    class Idle(Optimizer):
        def minimize(self, problem, start, report):
            pass

    def line():
        return build("x", "y", ("x", "y", 1))

    assert not fg.train(line(), [1, 2], [2, 3], optimizer=Idle()).converged
    assert fg.train(line(), [1, 1], [0, 2], optimizer=Idle()).converged
    assert fg.train(line(), [1, 2], [2, 3], optimizer=GradientDescent(0.05)).converged
    assert not fg.train(line(), [1, 2], [2, 3], epochs=1).converged
    history = fg.train(build("x", "y", ("x", "h", 0), ("h", "y", 0)), [1, 2], [2, 3])
    assert not history.converged and "'x' -> 'h' has no effect" in history.reason


def test_an_unstable_start_is_named():
    net = build("x", "y", ("x", "y", 1), ("y", "m", "z"), ("m", "y", 1.5))
    net.edges["m", "y"]["trainable"] = False
    net.add_gain(fg.BIAS, "y", 1.0, trainable=False)
    history = fg.train(net, np.sin(np.arange(200.0)), np.cos(np.arange(200.0)))
    assert not history.converged and "the start is unstable" in history.reason


def test_stop_changes_only_when_it_stops():
    training, test = diabetes()
    nets = [fg.layered([10, 16, 1]) for _ in range(3)]
    history = fg.train(nets[0], *training)
    fg.train(nets[1], *training, stop=lambda progress: False)
    assert_array_equal(nets[0].weights, nets[1].weights)
    assert f"decay: {history.choices['decay']:.3g}" in str(history)
    fg.train(nets[2], *training, stop=fg.stopping.SlowProgress(1e-3, 3))
    assert error(nets[0], *test) < 0.65 and error(nets[2], *test) < 0.7


def test_the_result_follows_from_the_weights_and_not_from_the_past():
    training, _ = diabetes()
    used, fresh = fg.layered([10, 4, 1]), fg.layered([10, 4, 1])
    program = fg.compile(fresh)
    fg.train(used, *training, epochs=1)
    used.weights = fresh.weights
    same_graph(used, fresh)
    for net in used, fresh, program:
        fg.train(net, *training)
    assert_array_equal(used.weights, fresh.weights)
    assert_array_equal(program.weights, fresh.weights)


def test_training_again_goes_on():
    x = np.random.default_rng(0).uniform(-1, 1, (120, 2))
    teacher, program = fg.layered([2, 4, 1], seed=5), fg.compile(fg.layered([2, 6, 1]))
    teacher.weights = 3 * teacher.weights
    d = fg.forward(teacher, x).outputs
    runs = [fg.train(program, x, d, epochs=50) for _ in range(3)]
    assert all(run.cost[run.kept] < 0.9 * run.cost[0] or run.converged for run in runs)
    teacher.weights = 1.003 * teacher.weights
    history = fg.train(teacher, x, d, epochs=50)
    assert history.cost[history.kept] < 1e-3 * history.cost[0]


def test_so_does_a_loop_of_single_epochs():
    training, test = diabetes()
    net = fg.layered([10, 16, 1])
    for _ in range(60):
        fg.train(net, *training, epochs=1)
    assert error(net, *training) < 0.5 and error(net, *test) < 0.75


@pytest.mark.parametrize("epochs", [1, 8])
def test_epochs_bound_the_searches_too(epochs, monkeypatch):
    calls, seen, evaluate = [], [], Problem.evaluate
    monkeypatch.setattr(Problem, "evaluate", lambda *a: calls.append(1) or evaluate(*a))
    rng = np.random.default_rng(0)
    net, x = fg.topologies.fully_recurrent(3, 12, 1, delay=0), rng.normal(size=(60, 3))
    fg.train(net, x, x.prod(axis=1), epochs=epochs, callback=lambda _: seen.append(len(calls)))
    assert len(seen) == epochs and max(np.diff([0, *seen])) <= 25 and len(calls) == seen[-1]


def test_a_callback_sees_the_current_weights_and_may_not_rewire():
    net, x = fg.layered([2, 2, 1]), np.eye(2)
    fg.train(net, x, [0, 1], callback=lambda p: assert_array_equal(net.weights, p.weights))

    def rewire(progress):
        net.remove_edge("x1", ("h1", "sum"))
        net.connect("x1", "o1", 0.25)

    before = net.copy()
    with pytest.raises(fg.errors.NetworkError, match="resume=history"):
        fg.train(net, x, [1, 0], callback=rewire)
    shared = net.edges & before.edges
    assert all(net.edges[edge] == before.edges[edge] for edge in shared)
    assert net.get_weight("x1", "o1") == 0.25
    for change in lambda _: net.freeze("h1"), lambda _: net.set_weight("x1", "o1", 3):
        with pytest.raises(fg.errors.NetworkError, match="changed the network"):
            fg.train(net, x, [1, 0], callback=change)


@pytest.mark.parametrize("seed", range(10))
def test_random_weights_that_overflow_get_a_fresh_start(seed):
    net, t = fg.Network(seed=seed), np.linspace(0, 2500, 60)
    net.add_input("t")
    net.add_unit("e", "exp", bias=None)
    net.add_unit("y", "identity")
    net.connect("t", "e")
    net.connect("e", "y")
    net.add_output("y")
    assert fg.train(net, t, 5 * np.exp(-t / 600) + 2).converged
    assert net.get_weight("t", "e") == pytest.approx(-1 / 600)
