import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_expit, log_softmax

import flowgraph as fg

QUARTIC = fg.Cost(lambda o, d: (o - d) ** 4, lambda o, d: 4 * (o - d) ** 3)
TERMS = {
    "quadratic": lambda o, d: (o - d) ** 2,
    "logistic": lambda o, d: d * np.log1p(np.exp(-o)) + (1 - d) * np.log1p(np.exp(o)),
    "softmax": lambda o, d: d * (np.log(np.exp(o).sum(-1, keepdims=True)) - o),
    QUARTIC: QUARTIC.value,
}


@pytest.mark.parametrize("cost", TERMS)
@pytest.mark.parametrize("shape", [(1, 4), (11, 3)])
@pytest.mark.parametrize("masked", ["nothing", "targets", "steps"])
def test_costs_and_masks(cost, shape, masked):
    net, rng = fg.topologies.fully_recurrent(2, 2, 3), np.random.default_rng(0)
    x, d = rng.normal(size=(*shape, 2)), rng.dirichlet([1, 1, 1], shape)
    mask = {"targets": rng.integers(0, 3, d.shape), "steps": rng.random(shape) < 0.5}.get(masked)
    weight = 1 if mask is None else mask.reshape(*shape, -1)

    def total(o, d):
        return (weight * TERMS[cost](o, d)).sum()

    g = fg.gradient(net, x, np.where(weight, d, np.nan), cost=cost, mask=mask)
    assert g.cost == pytest.approx(total(oracle.outputs(net, x), d), rel=1e-12)
    assert_allclose(g.vector, oracle.gradient(net, x, d, total), atol=1e-11)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_cross_entropies_are_exact_at_a_thousand(dtype):
    program = fg.compile(oracle.build("ab", "ab"), dtype)
    o, d = np.array([[1000.0, -1000], [1000, -1000]]), np.array([[1.0, 0], [0, 1]])
    g = program.gradient(o, d, cost="softmax", inputs=True)
    assert (g.cost, g.inputs.tolist()) == (-(d * log_softmax(o, 1)).sum(), [[0, 0], [1, -1]])
    g = program.gradient(o, d, cost="logistic", inputs=True)
    assert (g.cost, g.inputs.tolist()) == (-log_expit(o * (2 * d - 1)).sum(), [[0, 0], [1, -1]])


def test_logistic_output_units_are_not_squashed_twice():
    x, d = [[0.3], [1e4]], [[1], [0]]
    logits, units = (fg.layered([1, 1], output=name) for name in ("identity", "logistic"))
    a, b = (fg.gradient(net, x, d, cost="logistic") for net in (logits, units))
    assert (a.cost, a.vector.tolist()) == (b.cost, b.vector.tolist())
    run = fg.backpropagate(units, x, d, cost="logistic")
    assert run.derivative("x1", ("o1", "sum")).sum() == pytest.approx(a["x1", ("o1", "sum")])


def test_a_cost_that_couples_patterns():
    spread = fg.Cost(lambda o, d: o.var(), lambda o, d: 2 * (o - o.mean()) / o.size)
    x = np.linspace(-1, 1, 50)
    assert fg.check_gradient(fg.layered([1, 3, 1]), x, x, cost=spread).error < 1e-6
    with pytest.raises(ValueError, match="one term per target"):
        fg.gradient(fg.layered([1, 1]), x, x, cost=spread, mask=x + 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": "mse"}, "cost='mse': use quadratic"),
        ({"cost": "logistic"}, "d holds -1.0 at pattern 1, column 0"),
        ({"cost": fg.Cost(np.subtract, lambda o, d: o[0])}, "derivative has shape"),
        ({"mask": [1, -1]}, "mask holds -1"),
        ({"mask": [1, np.nan]}, "mask holds nan at pattern 1"),
        ({"mask": [1, 1, 1]}, r"mask has shape \(3,\)"),
    ],
)
def test_bad_costs_and_masks(options, message):
    with pytest.raises(ValueError, match=message):
        fg.gradient(fg.layered([1, 1]), [1, 2], [1, -1], **options)


def test_given_errors_have_no_cost_to_check_the_gradient_against():
    with pytest.raises(ValueError, match="cost='given' has no value"):
        fg.check_gradient(fg.layered([1, 1]), [1.0], [1.0], cost="given")


OWN = fg.Nonlinearity("own", lambda s: 0.5 + 0.5 * np.tanh(s), lambda s: 0.5 / np.cosh(s) ** 2)


@pytest.mark.parametrize("cost", ["logistic", "softmax"])
def test_no_probability_is_squashed_twice(cost):
    late = fg.recurrent.discrete_time(fg.layered([1, 2], output="logistic"), ["o1", "o2"])
    for net in late, fg.layered([1, 2], output="neat_sigmoid"), fg.layered([1, 2], output=OWN):
        with pytest.raises(fg.NetworkError, match=r"'o1' comes from .* squash it twice"):
            fg.gradient(net, [[1.0]], [[0, 1]], cost=cost)


def test_the_two_cross_entropies_are_not_mixed():
    with pytest.raises(fg.NetworkError, match="squash it twice"):
        fg.gradient(fg.layered([1, 2], output="logistic"), [[1.0]], [[0, 1]], cost="softmax")
    fg.units.add_softmax(net := fg.layered([1, 2]))
    with pytest.raises(fg.NetworkError, match="use the softmax cost"):
        fg.gradient(net, [[1.0]], [[0, 1]], cost="logistic")
