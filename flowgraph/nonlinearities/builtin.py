"""Nonlinearities that are known by name, and so can be saved and exported."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from dataclasses import dataclass
from typing import Any

from flowgraph.errors import NetworkError
from flowgraph.nonlinearities.base import Nonlinearity
from flowgraph.simd import dual
from flowgraph.simd import elementary as el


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
    slope = function.derivative
    return Builtin(f"{function.name}'", slope, el.Formula(dual.derivative(slope)))


NONLINEARITIES: dict[str, Builtin] = {}


def define(name: str, function: Any, *, slope: Any = None, slope_at_output: Any = None) -> None:
    """Add a nonlinearity, with its slope as a formula of s or else of y = S(s)."""
    NONLINEARITIES[name] = Builtin(
        name,
        el.Formula(function),
        el.Formula(slope or (lambda s: slope_at_output(function(s)))),
        slope_at_output and el.Formula(slope_at_output),
    )


_powers: dict[float, Builtin] = {}


def power(p: float) -> Builtin:
    """sᵖ, under a name such as "power(1.5)" or "power(-3)"."""
    if not math.isfinite(p := float(p) + 0.0):
        raise NetworkError(f"power({p}) needs a finite exponent")
    name = f"power({str(p).removesuffix('.0')})"
    formulas = (el.Formula(functools.partial(part, p=p)) for part in (el.power, _power_slope))
    return _powers.setdefault(p, Builtin(name, *formulas))


def _power_slope(s: Any, p: float) -> Any:
    """As for sqrt, a slope that would be infinite at 0 is taken as 0."""
    if p == 0:
        return s.constant(0.0)
    if s is not s.plain():
        return s.through(lambda v: _power_slope(v, p), lambda v: p * _power_slope(v, p - 1))
    slope = p * el.power(s, p - 1)
    return s.equals(0.0).where(0.0, slope) if p < 1 else slope


def exponent(name: str) -> float | None:
    """The p in "power(p)", or None for any other name."""
    with contextlib.suppress(ValueError):
        if match := re.fullmatch(r"power\((.*)\)", name):
            return float(match[1])
    return None


def nonlinearity(function: str | Nonlinearity) -> Nonlinearity:
    """Look up a nonlinearity by name. A `Nonlinearity` is returned as it is.

    >>> nonlinearity("logistic")([-1000, 0, 1000])
    array([0. , 0.5, 1. ])
    >>> nonlinearity("power(1.5)").slope([0, 4])
    array([0., 3.])
    """
    if isinstance(function, Nonlinearity):
        return function
    if isinstance(function, str) and function in NONLINEARITIES:
        return NONLINEARITIES[function]
    if isinstance(function, str) and (p := exponent(function)) is not None:
        return power(p)
    if isinstance(function, str) and function.endswith("'") and function.count("'") <= 4:
        return nonlinearity(function[:-1]).differentiated()
    if isinstance(function, str) and function == "softmax":
        raise NetworkError(
            "'softmax' is not a function of one unit: leave the outputs linear and train with "
            "cost='softmax', and for probabilities then use units.add_softmax"
        )
    general = [name for name in NONLINEARITIES if not name.startswith("neat_")]
    raise NetworkError(
        f"unknown nonlinearity {function!r}: use one of {', '.join(general)}, "
        "power(p) for a number p, or Nonlinearity(name, function, derivative)"
    )
