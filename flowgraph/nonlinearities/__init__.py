"""Nonlinearities, each written once beside its derivative.

The built-in formulas are traced into vector code (see `flowgraph.simd.trace`), so `s` and
`y` below stand for one number per lane.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowgraph.errors import NetworkError
from flowgraph.simd import dual
from flowgraph.simd import elementary as el

__all__ = ["Nonlinearity", "nonlinearity"]


@dataclass(frozen=True, repr=False)
class Nonlinearity:
    """A differentiable function S, for a nonlinear branch.

    Parameters
    ----------
    name : str
        Shown in summaries and figures.
    function, derivative : callable
        S(s) and S'(s), each from one float to one float. They must be pure. The engine compiles
        them with numba; one that numba cannot compile is called back in Python, which is slower.
        For second derivatives, give `derivative` as a `Nonlinearity` too.

    Examples
    --------
    >>> fourth = Nonlinearity("fourth", lambda s: s**4, lambda s: 4 * s**3)
    >>> fourth([1, 2]), fourth.slope([1, 2])
    (array([ 1., 16.]), array([ 4., 32.]))
    """

    name: str
    function: Callable[[Any], Any]
    derivative: Callable[[Any], Any]

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and callable(self.function)):
            raise NetworkError("write Nonlinearity(name, function, derivative), with a text name")
        if not callable(self.derivative):
            raise NetworkError(f"the derivative of {self.name!r} must be a function of s")
        for role in "function", "derivative":
            # Code is cached by its function, and numpy's polynomials, for one, cannot be a key.
            if not isinstance(getattr(self, role), Hashable):
                object.__setattr__(self, role, functools.partial(getattr(self, role)))

    def __repr__(self) -> str:
        return f"<Nonlinearity {self.name}>"

    def __call__(self, s: ArrayLike) -> np.ndarray:
        """S(s) for each element, by the code that the engine runs."""
        from flowgraph.simd.mapping import evaluate

        return evaluate(self.function, s)

    def slope(self, s: ArrayLike) -> np.ndarray:
        """S'(s) for each element."""
        from flowgraph.simd.mapping import evaluate

        return evaluate(self.differentiated().function, s)

    def differentiated(self) -> Nonlinearity:
        """S' as a nonlinearity."""
        if isinstance(self.derivative, Nonlinearity):
            return self.derivative
        return Nonlinearity(f"{self.name}'", self.derivative, unknown)


def unknown(s: float) -> float:
    """Stands for a derivative that was not given."""
    return math.nan


@dataclass(frozen=True, repr=False, eq=False)
class Builtin(Nonlinearity):
    """A nonlinearity given by formulas. With `slope_at_output`, the engine need not keep s.

    There is one object for each name, so it compares and hashes by identity, which is quick.
    """

    slope_at_output: el.Formula | None = None

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return nonlinearity, (self.name,)

    def differentiated(self) -> Nonlinearity:
        return _differentiated(self)


@functools.cache
def _differentiated(function: Builtin) -> Builtin:
    name, slope = f"{function.name}'", function.derivative
    return Builtin(name, slope, el.Formula(f"{name}_slope", dual.derivative(slope)))


NONLINEARITIES: dict[str, Builtin] = {}


def _define(name: str, function: Any, *, slope: Any = None, slope_at_output: Any = None) -> None:
    NONLINEARITIES[name] = Builtin(
        name,
        el.Formula(name, function),
        el.Formula(f"{name}_slope", slope or (lambda s: slope_at_output(function(s)))),
        slope_at_output and el.Formula(f"{name}_slope_at_output", slope_at_output),
    )


def _step(y: Any, below: float) -> Any:
    return (y > 0).where(1.0, (y <= 0).where(below, y))


_define("identity", lambda s: s, slope_at_output=lambda y: y.constant(1.0))
_define("logistic", el.logistic, slope_at_output=lambda y: y * (1 - y))
_define("tanh", el.tanh, slope_at_output=lambda y: (-y).fma(y, 1.0))
_define("arctan", el.arctan, slope=lambda s: 1 / s.fma(s, 1.0))
_define(
    "scaled_arctan",
    lambda s: el.arctan(s) * (2 / math.pi),
    slope=lambda s: (2 / math.pi) / s.fma(s, 1.0),
)
_define("relu", lambda s: s.at_least(0.0), slope_at_output=lambda y: _step(y, 0.0))
_define(
    "leaky_relu", lambda s: (s < 0).where(0.01 * s, s), slope_at_output=lambda y: _step(y, 0.01)
)
_define("softplus", el.softplus, slope=el.logistic)
_define("gaussian", el.gaussian, slope=lambda s: -2 * s.clip(-1e3, 1e3) * el.gaussian(s))
_define("sin", el.sin, slope=el.cos)
_define("exp", el.exp, slope_at_output=lambda y: y)
_define("log", el.log, slope=lambda s: (s < 0).where(math.nan, 1 / s))
_define("square", lambda s: s * s, slope=lambda s: 2 * s)
_define("cube", lambda s: s * s * s, slope=lambda s: 3 * s * s)
# At 0 the slope is taken as 0, so that a tank which starts empty has a finite gradient.
_define(
    "sqrt", lambda s: s.intrinsic("sqrt"), slope_at_output=lambda y: y.equals(0.0).where(0, 0.5 / y)
)
_define("reciprocal", lambda s: 1 / s, slope_at_output=lambda y: -y * y)
_GENERAL = tuple(NONLINEARITIES)

# neat-python's activations. They keep its scales, its clipping and even its roundings, such as
# exp(s) - 1, because an evolved network may pass the result on to a reciprocal or a logarithm.
SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _five_times(s: Any) -> Any:
    return (5 * s).clip(-60.0, 60.0)


def _flat_beyond(limit: float, slope: Any) -> Any:
    return lambda s: (abs(s) > limit).where(0.0, slope(s))


def _sign(s: Any) -> Any:
    return (abs(s) > 0).where(s.constant(1.0).with_sign_of(s), s)


def _neat_sigmoid(s: Any) -> Any:
    return 1 / (1 + el.exp(-_five_times(s)))


def _neat_gauss(s: Any) -> Any:
    return el.exp(-5 * (s * s).at_most(3.4 * 3.4))


_define("neat_sigmoid", _neat_sigmoid, slope_at_output=lambda y: 5 * y * (1 - y))
_define("neat_tanh", lambda s: el.tanh(2.5 * s), slope_at_output=lambda y: 2.5 * (-y).fma(y, 1.0))
_define(
    "neat_sin",
    lambda s: el.sin(_five_times(s)),
    slope=_flat_beyond(12, lambda s: 5 * el.cos(5 * s)),
)
_define("neat_gauss", _neat_gauss, slope=_flat_beyond(3.4, lambda s: -10 * s * _neat_gauss(s)))
_define(
    "neat_softplus",
    lambda s: 0.2 * el.log(1 + el.exp(_five_times(s))),
    slope=_flat_beyond(12, _neat_sigmoid),
)
_define(
    "neat_lelu", lambda s: (s < 0).where(0.005 * s, s), slope_at_output=lambda y: _step(y, 0.005)
)
_define(
    "neat_elu",
    lambda s: (s > 0).where(s, el.exp(s) - 1),
    slope_at_output=lambda y: (y > 0).where(1.0, y + 1),
)
_define(
    "neat_selu",
    lambda s: (s > 0).where(SELU_SCALE * s, SELU_SCALE * SELU_ALPHA * (el.exp(s) - 1)),
    slope_at_output=lambda y: (y > 0).where(SELU_SCALE, y + SELU_SCALE * SELU_ALPHA),
)
_define("neat_clamped", lambda s: s.clip(-1.0, 1.0), slope_at_output=lambda y: _step(1 - abs(y), 0))
_define("neat_inv", lambda s: s.equals(0.0).where(0.0, 1 / s), slope_at_output=lambda y: -y * y)
_define(
    "neat_log", lambda s: el.log(s.at_least(1e-7)), slope=lambda s: (s < 1e-7).where(0.0, 1 / s)
)
_define("neat_exp", lambda s: el.exp(s.clip(-60.0, 60.0)), slope=_flat_beyond(60, el.exp))
_define("neat_abs", abs, slope=_sign)
_define(
    "neat_hat", lambda s: (1 - abs(s)).at_least(0.0), slope=_flat_beyond(1, lambda s: -_sign(s))
)
_define("neat_cube", lambda s: s * s * s, slope=lambda s: 3 * s * s)


def nonlinearity(function: str | Nonlinearity) -> Nonlinearity:
    """Look up a nonlinearity by name. A `Nonlinearity` is returned as it is.

    >>> nonlinearity("logistic")([-1000, 0, 1000])
    array([0. , 0.5, 1. ])
    """
    if isinstance(function, Nonlinearity):
        return function
    if isinstance(function, str) and function in NONLINEARITIES:
        return NONLINEARITIES[function]
    if isinstance(function, str) and function.endswith("'") and function.count("'") <= 4:
        return nonlinearity(function[:-1]).differentiated()
    if isinstance(function, str) and function == "softmax":
        raise NetworkError(
            "'softmax' is not a function of one unit: leave the outputs linear and train with "
            "cost='softmax', and for probabilities then use units.add_softmax"
        )
    raise NetworkError(
        f"unknown nonlinearity {function!r}: use one of {', '.join(_GENERAL)}, "
        "or Nonlinearity(name, function, derivative)"
    )


Functions = Mapping[str, Nonlinearity] | Iterable[Nonlinearity]
"""The user's own nonlinearities, for a file that names them."""


def by_name(functions: Functions) -> dict[str, Nonlinearity]:
    """Supplied nonlinearities, under their keys or else under their own names."""
    if isinstance(functions, Mapping):
        return {name: nonlinearity(function) for name, function in functions.items()}
    if not isinstance(functions, Iterable):
        raise NetworkError(f"functions={functions!r}: give a list of them, or a dict by name")
    return {function.name: function for function in map(nonlinearity, functions)}
