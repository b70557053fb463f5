import math
import pickle

import mpmath as mp
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal
from oracle import build

import flowgraph as fg
from flowgraph.nonlinearities import NONLINEARITIES, nonlinearity

INF, NAN, HALF_PI = math.inf, math.nan, math.pi / 2
# Each function exactly, and its values at minus and plus infinity.
EXACT = {
    "identity": (lambda s: s, -INF, INF),
    "logistic": (lambda s: 1 / (1 + mp.exp(-s)), 0, 1),
    "tanh": (mp.tanh, -1, 1),
    "arctan": (mp.atan, -HALF_PI, HALF_PI),
    "scaled_arctan": (lambda s: mp.atan(s) * 2 / mp.pi, -1, 1),
    "relu": (lambda s: max(s, 0), 0, INF),
    "leaky_relu": (lambda s: max(s, s / 100), -INF, INF),
    "softplus": (lambda s: mp.log1p(mp.exp(s)), 0, INF),
    "gaussian": (lambda s: mp.exp(-s * s), 0, 0),
    "sin": (mp.sin, NAN, NAN),
    "exp": (mp.exp, 0, INF),
    "log": (mp.log, NAN, INF),
    "square": (lambda s: s * s, INF, INF),
    "cube": (lambda s: s**3, -INF, INF),
    "sqrt": (mp.sqrt, NAN, INF),
    "reciprocal": (lambda s: 1 / s, 0, 0),
}
POSITIVE = "log", "sqrt"
POWERS = 0, 1, 3, 4, 7, -1, -2, -3, 0.5, 1.5, -0.5, 1 / 3, 2.7, -41.3, 150, 1e300
CIRCULAR = "sin", "cos", "tan", "sinh", "cosh", "tanh"
# These follow numpy, at its edges too.
NUMPY = {
    **{
        name: (getattr(np, name), getattr(mp, name.replace("arc", "a")))
        for name in [*CIRCULAR, *(f"arc{name}" for name in CIRCULAR), "expm1", "log1p"]
    },
    "abs": (np.abs, abs),
    "clip(-1, 2.25)": (lambda s: np.clip(s, -1, 2.25), lambda s: min(max(s, -1), 2.25)),
    "clip(0, inf)": (lambda s: np.maximum(s, 0), lambda s: max(s, 0)),
    "sign": (np.sign, mp.sign),
    "floor": (np.floor, mp.floor),
    "step": (lambda s: 1.0 * (s > 0), lambda s: mp.mpf(s > 0)),
    "log_abs": (lambda s: np.where(s == 0, -1e30, np.log(abs(s))), lambda s: mp.log(abs(s))),
    "parity": (lambda s: np.select([abs(s) % 2 == 0, abs(s) % 2 == 1], [1, -1], NAN), None),
    **{
        f"power({p})": (lambda s, p=p: np.power(s, np.full_like(s, p)), lambda s, p=p: s**p)
        for p in POWERS
    },
}


def test_every_function_is_tested_here_or_against_neat_python():
    assert {name for name in NONLINEARITIES if not name.startswith("neat_")} <= {*EXACT, *NUMPY}


def awkward(dtype):
    """All sizes and both signs, the ends of each domain, and where exponentials overflow."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    near = np.geomspace(float(info.eps), 0.5, 200)
    s = [
        np.geomspace(float(info.smallest_subnormal), float(info.max) / 2, 2000),
        rng.uniform(0, [[1], [4], [100], [760]], (4, 2000)).ravel(),
        np.r_[1 - near, 1 + near, :9, 0.5, 89.2, 710.3, info.max, INF, NAN],
    ]
    return np.concatenate([*s, *map(np.negative, s)]).astype(dtype)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", NUMPY)
def test_values_are_within_five_ulp_of_numpy(name, dtype):
    s = awkward(dtype)
    with np.errstate(all="ignore"):
        expected = NUMPY[name][0](s.astype(float)).astype(dtype)
        got, finite = nonlinearity(name)(s), np.isfinite(expected)
        assert_array_equal(got[~finite], expected[~finite])
        assert (abs(got - expected) / np.spacing(abs(expected)))[finite].max() <= 5


@pytest.mark.parametrize("name", sorted({*NUMPY} - {*EXACT, "parity", "power(1e+300)"}))
def test_three_derivatives_of_those(name):
    numpy, exact = NUMPY[name]
    s = np.array([-30.5, -3.3, -0.9, -0.01, 0.02, 0.6, 1.1, 2.5, 60.5])
    with np.errstate(invalid="ignore"):
        s = s[np.isfinite(numpy(s))]
    for order in 1, 2, 3:
        with mp.workdps(60):
            expected = [float(mp.diff(exact, float(v), order)) for v in s]
        assert_allclose(nonlinearity(name + "'" * order)(s), expected, rtol=1e-12, atol=1e-50)


def test_slopes_at_zero_are_finite():
    slopes = {"power(1)": 1, "power(2)'": 2, "power(1.5)'": 0, "abs'": 0, "clip(0, 1)": 0}
    for name in "power(0.5)", "power(-2)", "power(0)", "log_abs", "abs", "step", "parity", *slopes:
        assert nonlinearity(name).slope(0.0) == slopes.get(name, 0)


def test_a_power_has_one_name_which_survives_files_and_pickles(tmp_path):
    cube = nonlinearity("power(-3.0)")
    assert cube is nonlinearity("power(-3)") is pickle.loads(pickle.dumps(cube))
    net = build("x", "y", ("x", "h", cube), ("h", "y", f"power({1 / 3})"))
    fg.save(net, tmp_path / "net.json")
    assert fg.forward(fg.load(tmp_path / "net.json"), [4]).outputs == pytest.approx(0.25)
    for name in "power(nan)", "power(p)", "power", "power(1, 2)":
        with pytest.raises(fg.NetworkError, match=r"power\("):
            nonlinearity(name)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", EXACT)
def test_values_are_within_four_ulp(name, dtype):
    exact, low, high = EXACT[name]
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    sizes = [
        np.geomspace(float(info.smallest_subnormal) * 9, 1e4, 300),
        np.linspace(0.01, 760, 200),
    ]
    s = np.concatenate([*sizes, rng.uniform(0, 4, 200)])
    s = (s if name in POSITIVE else np.concatenate([s, -s])).astype(dtype)
    with mp.workdps(40), np.errstate(over="ignore"):
        expected = np.array([float(exact(mp.mpf(float(v)))) for v in s]).astype(dtype)
    got, finite = nonlinearity(name)(s), np.isfinite(expected)
    assert_array_equal(got[~finite], expected[~finite])
    assert (abs(got[finite] - expected[finite]) <= 4 * np.spacing(abs(expected[finite]))).all()
    edges = nonlinearity(name)(np.array([-INF, INF, NAN], dtype))
    assert_allclose(edges, [low, high, NAN], rtol=2 * info.eps)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_sine_and_cosine_near_their_zeros_and_far_from_the_origin(dtype):
    quarters = np.r_[1:200, 29 * 2 ** np.arange(16), 204551, 409102, 636619:636623]
    s = np.concatenate([quarters * HALF_PI, np.geomspace(1e3, 1e30, 200)]).astype(dtype)
    s, sine = np.random.default_rng(0).permutation([*s, *-s]), NONLINEARITIES["sin"]
    for got, exact in (sine(s), mp.sin), (sine.slope(s), mp.cos):
        with mp.workdps(80):
            expected = np.array([float(exact(mp.mpf(float(v)))) for v in s]).astype(dtype)
        assert (abs(got - expected) <= 4 * np.spacing(abs(expected))).all()
        assert abs(got).max() == 1
    assert_allclose(sine.differentiated().differentiated().slope(s), -sine.slope(s), rtol=1e-6)


@pytest.mark.parametrize("name", EXACT)
def test_slopes_in_the_engine_and_out(name):
    s = np.geomspace(0.01, 30, 40)
    s = s if name in POSITIVE else np.concatenate([s, -s])
    with mp.workdps(40):
        expected = [float(mp.diff(EXACT[name][0], float(v))) for v in s]
    assert_allclose(nonlinearity(name).slope(s), expected, rtol=1e-14, atol=1e-15)
    net = build("x", "y", ("x", "s", 1), ("s", "y", name))
    linear = fg.Cost(lambda o, d: o, lambda o, d: np.ones_like(o))
    g = fg.gradient(net, s, s, cost=linear, inputs=True)
    assert_allclose(g.inputs.ravel(), expected, rtol=1e-14, atol=1e-15)


@pytest.mark.parametrize(
    "function",
    [
        fg.Nonlinearity("compiled", math.erf, lambda s: 2 / math.sqrt(math.pi) * np.exp(-s * s)),
        fg.Nonlinearity("called back", lambda s: mp.erf(s), lambda s: 2 * mp.npdf(s, 0, 0.5**0.5)),
    ],
)
@pytest.mark.parametrize("delay", [0, 1])
def test_the_users_own_function_runs_on_the_engine(function, delay):
    assert_allclose(function([-1, 0.3]), scipy.special.erf([-1, 0.3]))
    net = fg.topologies.fully_recurrent(1, 2, 1, function, delay=delay)
    x = np.linspace(-1, 1, 5)
    assert fg.check_gradient(net, x, x).error < 1e-6
    assert_allclose(
        fg.compile(net, "float32").forward(x).outputs, fg.forward(net, x).outputs, atol=1e-5
    )


@pytest.mark.parametrize("cube", [np.poly1d([1, 0, 0, 0]), np.polynomial.Polynomial([0, 0, 0, 1])])
def test_a_numpy_polynomial_is_a_function_too(cube):
    net = build("x", "y", ("x", "s", 2.0), ("s", "y", fg.Nonlinearity("p", cube, cube.deriv())))
    g = fg.gradient(net, [1], [7])
    assert (g.cost, g["x", "s"]) == (1, 24)


def test_a_tank_that_starts_empty_has_a_gradient():
    links = ("u", "level", 0.5), ("level", "old", "z"), ("old", "level", 0.99)
    net = build("u", ["level"], *links, ("old", "root", "sqrt"), ("root", "level", -0.1))
    u, d = [0, 0, 1, 2, 1, 0], np.ones(6)
    vector, weights, costs = fg.gradient(net, u, d).vector, net.weights, []
    for step in np.vstack([np.eye(3), -np.eye(3)]):
        net.weights = weights + 1e-6 * step
        costs.append(((fg.forward(net, u).outputs[:, 0] - d) ** 2).sum())
    assert_allclose(vector, np.subtract(costs[:3], costs[3:]) / 2e-6, rtol=1e-7)


def test_softmax_points_to_the_cost():
    with pytest.raises(fg.NetworkError, match="cost='softmax'"):
        fg.layered([2, 3], output="softmax")


def test_check_gradient_catches_a_wrong_derivative():
    wrong = fg.Nonlinearity("wrong", math.sin, lambda s: 1.001 * math.cos(s))
    with pytest.raises(fg.errors.GradientError, match=r"branch 'x1' -> \('h1', 'sum'\)"):
        fg.check_gradient(fg.layered([1, 2, 1], wrong), [0.5], [1])


def test_a_function_that_raises_gives_an_error_not_a_number():
    def picky(s):
        if s < 0:
            raise ValueError
        return s

    net = build("x", "y", ("x", "y", fg.Nonlinearity("picky", picky, picky)))
    with pytest.raises(
        fg.errors.NumericalError, match=r"'y' is nan for pattern 1, after picky\(-2.0\)"
    ):
        fg.forward(net, [1, -2])
