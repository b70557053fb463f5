"""The standard nonlinearities, each written once beside its derivative.

The formulas are traced into vector code (see `flowgraph.simd.trace`), so `s` and `y` stand for
one number per lane. Higher derivatives come from the slopes (see `flowgraph.simd.dual`).
"""

import math
from typing import Any

from flowgraph.nonlinearities.builtin import define
from flowgraph.simd import elementary as el

LOG_OF_ZERO = -1e30
"""What `log_abs` gives for 0. Times an exponent of 0 that is still 0, as -∞ would not be."""


def two_slopes(y: Any, below: float) -> Any:
    """1 above 0, and `below` elsewhere."""
    return (y > 0).where(1.0, (y <= 0).where(below, y))


def sign(s: Any) -> Any:
    return (s > 0).where(1.0, (s < 0).where(-1.0, 0 * s))


def _flat(y: Any) -> Any:
    return y.constant(0.0)


def _arcsin_slope(s: Any) -> Any:
    return 1 / el.sqrt((1 - s) * (1 + s))


def _arcsinh_slope(s: Any) -> Any:
    return 1 / (abs(s) > 1e9).where(abs(s), el.sqrt(s.fma(s, 1.0)))


def _parity(s: Any) -> Any:
    rest = abs(s) - 2 * (abs(s) * 0.5).intrinsic("floor")
    return rest.equals(0.0).where(1.0, rest.equals(1.0).where(-1.0, s.constant(math.nan)))


define("identity", lambda s: s, slope_at_output=lambda y: y.constant(1.0))
define("logistic", el.logistic, slope_at_output=lambda y: y * (1 - y))
define("tanh", el.tanh, slope_at_output=lambda y: (-y).fma(y, 1.0))
define("arctan", el.arctan, slope=lambda s: 1 / s.fma(s, 1.0))
define(
    "scaled_arctan",
    lambda s: el.arctan(s) * (2 / math.pi),
    slope=lambda s: (2 / math.pi) / s.fma(s, 1.0),
)
define("relu", lambda s: s.at_least(0.0), slope_at_output=lambda y: two_slopes(y, 0.0))
define(
    "leaky_relu",
    lambda s: (s < 0).where(0.01 * s, s),
    slope_at_output=lambda y: two_slopes(y, 0.01),
)
define("softplus", el.softplus, slope=el.logistic)
define("gaussian", el.gaussian, slope=lambda s: -2 * s.clip(-1e3, 1e3) * el.gaussian(s))
define("sin", el.sin, slope=el.cos)
define("exp", el.exp, slope_at_output=lambda y: y)
define("log", el.log, slope=lambda s: (s < 0).where(math.nan, 1 / s))
define("square", lambda s: s * s, slope=lambda s: 2 * s)
define("cube", lambda s: s * s * s, slope=lambda s: 3 * s * s)
# At 0 the slope is taken as 0, so that a tank which starts empty has a finite gradient.
define("sqrt", el.sqrt, slope_at_output=lambda y: y.equals(0.0).where(0, 0.5 / y))
define("reciprocal", lambda s: 1 / s, slope_at_output=lambda y: -y * y)

define("cos", el.cos, slope=lambda s: -el.sin(s))
define("tan", el.tan, slope_at_output=lambda y: y.fma(y, 1.0))
define("arcsin", el.arcsin, slope=_arcsin_slope)
define("arccos", el.arccos, slope=lambda s: -_arcsin_slope(s))
define("sinh", el.sinh, slope=el.cosh)
define("cosh", el.cosh, slope=el.sinh)
define("arcsinh", el.arcsinh, slope=_arcsinh_slope)
define("arccosh", el.arccosh, slope=lambda s: 1 / (el.sqrt(s - 1) * el.sqrt(s + 1)))
define("arctanh", el.arctanh, slope=lambda s: (abs(s) > 1).where(math.nan, 1 / ((1 - s) * (1 + s))))
define("expm1", el.expm1, slope=el.exp)
define("log1p", el.log1p, slope=lambda s: (s < -1).where(math.nan, 1 / (1 + s)))

define("abs", abs, slope=sign)
define("sign", sign, slope_at_output=_flat)
define("floor", lambda s: s.constant(s.plain().intrinsic("floor")), slope_at_output=_flat)
define("step", lambda s: (s > 0).where(s.constant(1.0), 0.0), slope_at_output=_flat)

# For an exponent that is a signal: |x|ᵖ is exp(p·log_abs(x)), and (-1)ᵖ is parity(p).
define(
    "log_abs",
    lambda s: s.equals(0.0).where(LOG_OF_ZERO, el.log(abs(s))),
    slope=lambda s: s.equals(0.0).where(0.0, 1 / s),
)
define("parity", lambda s: s.constant(_parity(s.plain())), slope_at_output=_flat)
