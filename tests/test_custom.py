"""The user's own functions give what Python gives, and never crash the process."""

import copy
import functools
import gc
import math
import pickle
import sys
import weakref
from math import tanh

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose
from oracle import build

import flowgraph as fg
from flowgraph.errors import NumericalError
from flowgraph.running.snapshot import shared_plans
from flowgraph.simd import jit

TABLE, KNOTS = np.linspace(0, 1, 11) ** 2, [-3.0, -1.0, 0.0, 0.5, 2.0]
SETTINGS = {"gain": 1.0}
beta = 1.0


def own(function):
    return fg.Nonlinearity("mine", function, function)


def run(function, s, dtype="float64"):
    return fg.compile(build("x", "y", ("x", "y", function)), dtype).forward(s).outputs.ravel()


def scaled(s):
    return beta * SETTINGS["gain"] * s


def scaled_in_python(s):
    return scaled(float(str(s)))


def newton(s):
    root = 1.0
    for _ in range(100):
        root = max(1, (root + (1 + s * s) / root) / 2)
    return root


def halved(s):
    while abs(s) > 1:
        s /= 2
    return s


def guarded(s):
    try:
        return math.log(s)
    except ValueError:
        return -7.0


def picky(s):
    if s > 100:
        raise ValueError("too large")
    return s


def endless(s):
    return endless(s) + 1 if s > 100 else s


COMPILED = [
    math.erf,
    np.tanh,
    scipy.special.expit,
    abs,
    newton,
    picky,
    functools.partial(lambda a, s: a * tanh(s), 3),
    lambda s: 2,
    lambda s: s > 0,
    lambda s: (s > 0) + (s > 1) + ((s > -2) & (s < -1)) * 0.5,
    lambda s: s if s > 0 else math.expm1(s) if s > -2 else -1,
    lambda s: max(-1, min(s, 1)) + np.clip(s, -2, 0.5) + np.where(s < 0, 0, s) + np.maximum(s, 1),
    lambda s: s**3 + 2**s + abs(s) ** 1.5 + math.pow(abs(s), s) + np.float64(2) * s,
    lambda s: s % 0.7 + s // -0.3 + round(s) + math.floor(s) + int(s) + np.sign(s),
    lambda s: math.atan2(s, 2) + math.hypot(s, 1) + math.gamma(1 + abs(s)) + math.log10(1 + s * s),
    lambda s: math.asinh(s) + math.copysign(1, s) + math.fmod(s, 2) + math.cbrt(s) + float(s),
    lambda s: TABLE[int(2 * s)] + KNOTS[min(int(abs(s)), len(KNOTS) - 1)],
    lambda s: np.logaddexp(0, s) + np.heaviside(s, 0.5) + math.isnan(s) + np.isfinite(s),
    lambda s: np.interp(s, KNOTS, TABLE[:5]),
    lambda s: s if np.isscalar(s) else 0,
    lambda s: sum(s**k / math.factorial(k) for k in range(5)),
]
CALLED_BACK = [
    halved,
    guarded,
    endless,
    scipy.special.i0e,
    np.poly1d([1, 0, 2]),
    lambda s: int(10 * s) ** 30 % 7,
    lambda s: eval("math.sin(s)"),
    lambda s: len(repr(float(s))),
    lambda s: math.log(abs(s) + 1, 3),
    lambda s: {0: 1.0}.get(s, 2.0),
    lambda s: s if s < 1e3 else s.conjugate(),
]


@pytest.mark.parametrize("function", COMPILED + CALLED_BACK)
def test_values_are_pythons(function):
    s = np.r_[np.random.default_rng(0).uniform(-5, 5, 200), -5:6:0.5][:-1]
    expected, mine = [function(value) for value in s.tolist()], own(function)
    assert (mine.function.address in jit.called_back) == any(function is f for f in CALLED_BACK)
    assert_allclose(mine(s), np.array(expected, float), rtol=1e-13, atol=1e-14)
    assert_allclose(run(mine, s), mine(s), rtol=0)
    assert_allclose(run(mine, [0.25], "float32"), mine([0.25]), rtol=1e-6)


def test_compiled_functions_overflow_as_numpys_do():
    assert own(scipy.special.gamma)(-0.0) == -math.inf
    assert own(lambda s: 1 / (1 + math.exp(-s)))(-1e3) == 0


@pytest.mark.parametrize("s", [300.0, 1e7, 1e300])
@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda s: TABLE[int(10 * s)], "IndexError|OverflowError"),
        (lambda s: KNOTS[-int(s)], "IndexError"),
        (lambda s: np.take(TABLE, int(s)), "IndexError|OverflowError|TypeError"),
        (lambda s: 1 / int(s < 100), "ZeroDivisionError"),
        (lambda s: 1 // int(s < 100), "ZeroDivisionError"),
        (lambda s: int(s) ** 400, "OverflowError"),
        (lambda s: math.sqrt(100 - s), "ValueError"),
        (picky, "too large"),
        (endless, "RecursionError"),
        (lambda s: s if s < 100 else sys.exit(), "SystemExit"),
        (lambda s: s if s < 100 else None, "returned None"),
        (lambda s: s if s < 100 else "1", "returned '1'"),
        (lambda s: s if s < 100 else s * 1j, "not one real number"),
        (lambda s: s if s < 100 else [s, s], "not one real number"),
    ],
)
def test_a_failure_names_the_nonlinearity(function, cause, s):
    mine = own(function)
    assert np.isfinite(run(mine, [0.5])).all()
    with pytest.raises(NumericalError, match=rf"mine\(.*({cause})"):
        mine([0.5, s])
    with pytest.raises(NumericalError, match=r"mine\("):
        run(mine, [0.5, s])


def test_a_failure_of_the_derivative_names_it_too():
    mine = fg.Nonlinearity("mine", math.sin, lambda s: TABLE[int(10 * s)])
    with pytest.raises(NumericalError, match=r"mine'\(.*IndexError"):
        fg.gradient(build("x", "y", ("x", "s", 1), ("s", "y", mine)), [0.5, 1e7], [0, 0])


def test_a_failure_is_not_lost_in_the_next_function():
    net = build("x", "y", ("x", "h", own(picky)), ("h", "y", own(lambda s: 1 if s > 0 else 0)))
    with pytest.raises(NumericalError, match="'h' is nan"):
        fg.forward(net, [300])


def test_code_from_numba_has_its_bounds_checked():
    numba = pytest.importorskip("numba")
    look_up = numba.njit(lambda s: TABLE[int(10 * s)])
    for function in look_up, lambda s: look_up(s):
        assert run(own(function), [0.5]) == 0.25
        assert own(function).function.address not in jit.called_back
        with pytest.raises(NumericalError, match=r"mine\("):
            run(own(function), [1e7])


@pytest.mark.parametrize("function", [scaled, scaled_in_python])
def test_each_nonlinearity_keeps_the_globals_that_it_was_made_with(function, monkeypatch):
    first = own(function)
    assert run(first, [1]) == 1 and first == own(function) == copy.deepcopy(first)
    monkeypatch.setitem(globals(), "beta", 2.0)
    second = own(function)
    monkeypatch.setitem(SETTINGS, "gain", 5.0)
    made = first, second, own(function), pickle.loads(pickle.dumps(second))
    assert [run(mine, [1]) for mine in made] == [1, 2, 10, 2]


def test_closures_tables_and_attributes_too():
    class Holder:
        def times(self, s):
            return self.factor * s

    table, holder, made = np.zeros(1), Holder(), []

    def function(s):
        return k * table[int(s)]

    for k in 1, 2, 3:
        table[0] = holder.factor = k
        made += own(function), own(holder.times)
    assert [run(mine, [0.5]) for mine in made] == [1, 0.5, 4, 1, 9, 1.5]


def test_a_helper_may_be_defined_later(monkeypatch):
    mine = own(lambda s: later(s))  # noqa: F821
    monkeypatch.setitem(globals(), "later", abs)
    assert run(mine, [-2]) == 2


@pytest.mark.parametrize("inner", [math.sin, scipy.special.i0e])
def test_a_sweep_compiles_no_kernels_and_keeps_no_code(inner):
    codes, called_back = [], len(jit.called_back)
    for k in range(5):
        mine = own(lambda s, k=k: k * inner(s))
        assert run(mine, [1]) == pytest.approx(k * inner(1))
        codes.append((weakref.ref(mine.function), jit.address.cache_info().misses))
    del mine
    shared_plans.cache_clear()
    gc.collect()
    assert {(code(), misses) for code, misses in codes} == {(None, codes[0][1])}
    assert len(jit.called_back) <= called_back
